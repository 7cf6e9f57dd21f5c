#include "tools/cli/overwriting.h"

#include <filesystem>

#include "base/tensor_files/model_folder.h"

namespace tape::cli {
namespace {

/// The best checkpoint is written just before the other, so it may be an epoch ahead.
bool is_of_the_same_run(const TrainingPlace& best, const TrainingPlace& resumed) {
  return best.seed == resumed.seed &&
         (best.best_loss == resumed.best_loss ||
          (best.epoch == resumed.epoch + 1 && best.best_loss < resumed.best_loss));
}

/// Whether a run that goes on from a checkpoint goes on with this output too.
bool is_beside_checkpoint(const ReservedOutputs::Output& output) {
  return (output.flag == "--log" || output.flag == "--save-adapter") && !place_in(output.path);
}

void check_holds_no_work(const ReservedOutputs::Output& output, const TrainingPlace* resumed) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(output.path, error) ||
      std::filesystem::is_empty(output.path, error) ||
      (resumed != nullptr && (output.flag == "--checkpoint" || is_beside_checkpoint(output)))) {
    return;
  }
  const std::optional<TrainingPlace> place = place_in(output.path);
  if (place && resumed != nullptr && is_of_the_same_run(*place, *resumed)) {
    return;
  }
  // What training would replace may be a model's weights, with no place in any data.
  const bool is_for_training =
      output.flag == "--checkpoint" || output.flag == "--best" || is_beside_checkpoint(output);
  if (place || is_for_training) {
    fail(ErrorCode::BadInput, "{} {} {}; {}--overwrite replaces it", output.flag, output.path,
         place ? fmt::format("is a checkpoint of {} epochs", place->epoch) : "exists",
         place && is_for_training && resumed == nullptr ? "--resume goes on from --checkpoint, and " : "");
  }
}

}  // namespace

std::unique_ptr<ReservedOutputs> reserve_outputs(const Options& options, const TrainingPlace* resumed) {
  std::vector<ReservedOutputs::Output> outputs = {
      {"--output", options.output}, {"--checkpoint", options.checkpoint}, {"--best", options.best},
      {"--report", options.report}, {"--reproducer", options.reproducer}, {"--dump", options.dump},
      {"--log", options.log}};
  if (!options.saved_adapter.empty()) {
    // If this fails, the check that the files can be written says why.
    std::error_code ignored;
    std::filesystem::create_directory(options.saved_adapter, ignored);
    for (const char* file : {kAdapterFile, kAdapterConfigFile}) {
      outputs.push_back({"--save-adapter", std::filesystem::path(options.saved_adapter) / file});
    }
  }
  std::erase_if(outputs, [](const ReservedOutputs::Output& output) { return output.path.empty(); });
  for (const ReservedOutputs::Output& output : outputs) {
    if (!options.overwrite) {
      check_holds_no_work(output, resumed);
    }
  }
  return std::make_unique<ReservedOutputs>(std::move(outputs));
}

}  // namespace tape::cli

// Any kernel, as tile programs. A task is some tiles of rows. Long rows are cut into pieces instead, with a
// round of tasks for each pass.
#include "ops/cpu/kernel_regions.h"
#include "ops/cpu/tile_machine.h"

namespace tape::cpu {
namespace {

/// Enough work to pay for waking a thread, and for filling the uniform values.
constexpr Index kTaskElements = 16 * kTileLanes;

class RowTasks {
 public:
  explicit RowTasks(TileProgram program) : program_(std::move(program)) {
    const Index tile_elements = program_.tile_rows * std::clamp<Index>(program_.columns, 1, kTaskElements);
    pitch_ = program_.transposed_pitch.value_or(program_.rows);
    lines_ = program_.transposed_pitch ? kTransposedTile : 1;
    width_ = program_.tile_rows * divide_rounding_up(kTaskElements, tile_elements) / lines_;
  }

  const TileProgram& program() const { return program_; }
  Index count() const {
    return program_.rows == 0 ? 0 : divide_rounding_up(program_.rows / pitch_, lines_) * across();
  }

  void run(const RunContext& context, Index task, std::byte* scratch) const {
    const Index line = task / across() * lines_;
    const Index at = task % across() * width_;
    const Rectangle rows{line * pitch_ + at, std::min(width_, pitch_ - at),
                         std::min(lines_, program_.rows / pitch_ - line), pitch_};
    TileMachine(program_, context, scratch, rows.count() * std::clamp<Index>(program_.columns, 1, kTileLanes))
        .run_rows(rows);
  }

 private:
  Index across() const { return divide_rounding_up(pitch_, width_); }

  TileProgram program_;
  Index pitch_;
  Index lines_;
  Index width_;
};

class TileRoutine final : public Routine {
 public:
  explicit TileRoutine(std::vector<TileProgram> programs) {
    for (TileProgram& program : programs) {
      scratch_bytes_ = std::max(scratch_bytes_, TileMachine::scratch_bytes(program));
      is_small_ = is_small_ && program.rows * program.columns * std::ssize(programs) < kTaskElements;
      starts_.push_back(starts_.back() + regions_.emplace_back(std::move(program)).count());
    }
  }

  Bytes workspace(int threads) const override { return scratch_bytes_ * threads; }

  void run(const RunContext& context) const override {
    const auto run_task = [&](Index task, int thread) {
      const Index region = std::ranges::upper_bound(starts_, task) - starts_.begin() - 1;
      regions_[region].run(context, task - starts_[region], context.scratch + thread * scratch_bytes_);
    };
    if (!is_small_) {
      return context.run_tasks(starts_.back(), run_task);
    }
    for (Index task = 0; task < starts_.back(); ++task) {
      run_task(task, 0);
    }
  }

 private:
  std::vector<RowTasks> regions_;
  /// Each region's first task, and then their count.
  std::vector<Index> starts_ = {0};
  Bytes scratch_bytes_ = 0;
  bool is_small_ = true;
};

class LongRowRoutine final : public Routine {
 public:
  explicit LongRowRoutine(TileProgram program)
      : program_(std::move(program)),
        scratch_bytes_(TileMachine::scratch_bytes(program_)),
        totals_bytes_(TileMachine::totals_bytes(program_)) {}

  Bytes workspace(int threads) const override {
    return scratch_bytes_ * threads + totals_bytes_ * together(threads);
  }

  void run(const RunContext& context) const override {
    const int threads = context.pool.threads();
    for (Index first = 0; first < row_tiles(); first += together(threads)) {
      for (std::size_t pass = 0; pass < program_.passes.size(); ++pass) {
        const bool has_work = !program_.passes[pass].elements.empty();
        const Index pieces = has_work ? program_.pieces : pass + 1 == program_.passes.size() ? 1 : 0;
        const Index tiles = std::min(together(threads), row_tiles() - first);
        context.run_tasks(tiles * pieces, [&](Index task, int thread) {
          const Index row = (first + task % tiles) * program_.tile_rows;
          TileMachine(program_, context, context.scratch + thread * scratch_bytes_, kTileLanes)
              .run_piece({row, std::min(program_.tile_rows, program_.rows - row)}, pass, task / tiles,
                         context.scratch + threads * scratch_bytes_ + task % tiles * totals_bytes_);
        });
      }
    }
  }

 private:
  Index row_tiles() const { return divide_rounding_up(program_.rows, program_.tile_rows); }
  /// Few tiles of rows go through the passes together, so that a later pass finds them in the cache.
  Index together(int threads) const { return divide_rounding_up(Index{4} * threads, program_.pieces); }

  TileProgram program_;
  Bytes scratch_bytes_;
  Bytes totals_bytes_;
};

}  // namespace

Proposal propose_tiles(const Request& request) {
  const auto* kernel = std::get_if<Kernel>(&request.operation);
  if (kernel == nullptr) {
    return Declined();
  }
  std::vector<TileProgram> programs;
  for (const Kernel& region :
       request.vectors != nullptr ? regions_of(*kernel, request.block.symbols) : std::vector{*kernel}) {
    programs.emplace_back(region, request.block, request.math);
  }
  return programs[0].pieces > 1 ? proposed<LongRowRoutine>(std::move(programs[0]))
                                : proposed<TileRoutine>(std::move(programs));
}

}  // namespace tape::cpu

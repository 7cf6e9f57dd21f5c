#include "tools/cli/checkpoint.h"

#include <charconv>

#include "base/tensor_files/safetensors.h"

namespace tape::cli {
namespace {

constexpr std::uint64_t kCheckpointVersion = 1;

template <typename Number>
Number number_in(const Metadata& metadata, const std::string& key) {
  const std::string text = metadata.contains(key) ? metadata.at(key) : "";
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::BadInput,
         "this is not a training checkpoint: it has no number '{}'; --weights starts from plain weights",
         key);
  }
  return value;
}

TrainingPlace place_of(const Metadata& metadata) {
  if (const auto version = number_in<std::uint64_t>(metadata, "tape.checkpoint");
      version > kCheckpointVersion) {
    fail(ErrorCode::BadInput, "the checkpoint has version {}, and this Tape reads up to {}", version,
         kCheckpointVersion);
  }
  const auto count = [&](const char* key) { return number_in<std::int64_t>(metadata, key); };
  const TrainingPlace place{number_in<std::uint64_t>(metadata, "tape.seed"), count("tape.samples"),
                            count("tape.epoch"), count("tape.position"),
                            number_in<double>(metadata, "tape.best_loss")};
  if (place.epoch < 0 || place.position < 0 || place.position >= place.samples) {
    fail(ErrorCode::BadInput, "the checkpoint's place in the data is out of range");
  }
  return place;
}

}  // namespace

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  const TrainingPlace& place = checkpoint.place;
  TensorArchive archive = checkpoint.archive;
  archive.metadata.insert({{"tape.checkpoint", std::to_string(kCheckpointVersion)},
                           {"tape.seed", std::to_string(place.seed)},
                           {"tape.samples", std::to_string(place.samples)},
                           {"tape.epoch", std::to_string(place.epoch)},
                           {"tape.position", std::to_string(place.position)},
                           {"tape.best_loss", fmt::format("{}", place.best_loss)}});
  write_file(path, [&](const ByteSink& sink) { encode_safetensors(archive, sink); });
}

Checkpoint read_checkpoint(const std::string& path) {
  TensorArchive archive = read_safetensors(path);
  const TrainingPlace place = with_context(path, [&] { return place_of(archive.metadata); });
  return {std::move(archive), place};
}

std::optional<TrainingPlace> place_in(const std::string& path) {
  try {
    const Metadata metadata = decode_safetensors(read_file(path)).metadata;
    return metadata.contains("tape.checkpoint") ? std::optional(place_of(metadata)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void check_resumable(const Checkpoint& checkpoint, const Tape& tape) {
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.storage == BufferClass::State && !checkpoint.archive.tensors.contains(buffer.name)) {
      fail(ErrorCode::BadInput, "the checkpoint lacks '{}', so it is of another model", buffer.name);
    }
  }
}

}  // namespace tape::cli

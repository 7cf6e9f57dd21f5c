// Training checkpoints: safetensors files of all weights and state, with the place in the data as metadata.
#pragma once

#include "base/tensor_files/safetensors.h"
#include "schema/tape.h"

namespace tape::cli {

struct TrainingPlace {
  /// These two decide the order of the samples.
  std::uint64_t seed = 0;
  std::int64_t samples = 0;
  /// Whole epochs done, and samples done of the next.
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  /// The lowest loss that an evaluation has given.
  double best_loss = std::numeric_limits<double>::infinity();
};

struct Checkpoint {
  TensorArchive archive;
  TrainingPlace place;
};

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);

Checkpoint read_checkpoint(const std::string& path);
/// Nothing if the file is not a checkpoint.
std::optional<TrainingPlace> place_in(const std::string& path);

/// Throws unless it has every tensor that the tape's functions change.
void check_resumable(const Checkpoint& checkpoint, const Tape& tape);

}  // namespace tape::cli

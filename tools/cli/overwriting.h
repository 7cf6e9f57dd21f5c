// Keeps a command from writing over a file that it reads, or over a checkpoint that it is not resuming.
#pragma once

#include "base/file.h"
#include "tools/cli/checkpoint.h"
#include "tools/cli/commands.h"

namespace tape::cli {

/// While the result lives, reading any file that an output flag names is an error. `resumed` is the place of
/// the checkpoint that training goes on from, which has been read.
std::unique_ptr<ReservedOutputs> reserve_outputs(const Options& options,
                                                 const TrainingPlace* resumed = nullptr);

}  // namespace tape::cli

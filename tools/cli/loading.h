// Turns flags into the devices, tapes and tensors that commands work on.
#pragma once

#include "tools/cli/inputs.h"
#include "verify/sample_inputs.h"
#include "verify/source_check.h"

namespace tape::cli {

DeviceOptions device_options(const Options& options);
/// Says which device `auto` chose.
std::unique_ptr<Device> chosen_device(const Options& options);

/// Reads and validates the tape at options.path, and replaces the defaults that -i names.
Tape load_tape(const Options& options);
void replace_defaults(Tape& tape, const Options& options);
Source load_source(const Options& options, const Dimensions& bounds);

void register_kernels(Engine& engine, const Options& options);

struct Weights {
  TensorArchive archive;
  WeightMatching matching = {};
};

/// What --weights names, if anything.
Weights load_weights(const Options& options);
Dimensions dimensions_of(const Options& options);
/// Each symbol as --dim sets it, or else at its bound, or 1 if that is too generous to be meant as a size.
SymbolValues inspected_sizes(const Tape& tape, const Options& options);

}  // namespace tape::cli

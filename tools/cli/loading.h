// Turns flags into the devices, tapes and tensors that commands work on.
#pragma once

#include "tools/cli/inputs.h"
#include "verify/sample_inputs.h"
#include "verify/source_check.h"

namespace tape::cli {

DeviceOptions device_options(const Options& options);
/// Says which device `auto` chose.
std::unique_ptr<Device> chosen_device(const Options& options);

/// Whether options.path is named as a source is, which load_tape() then compiles.
bool names_a_source(const Options& options);
/// Throws if there is a flag that only compiling could obey.
void refuse_source_flags(const Options& options);

/// Reads the tape at options.path, or compiles that source with --weights. It validates the tape, and
/// replaces the defaults that -i names.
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
/// The same, unless load_tape() has put them in the tape.
Weights weights_beside_tape(const Options& options);
Dimensions dimensions_of(const Options& options);
/// Each symbol as --dim sets it, or else at its bound, or 1 if that is too generous to be meant as a size.
SymbolValues inspected_sizes(const Tape& tape, const Options& options);

}  // namespace tape::cli

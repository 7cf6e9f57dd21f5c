// Turns flags into the devices, tapes and tensors that commands work on.
#pragma once

#include "compiler/compile.h"
#include "tools/cli/commands.h"
#include "tools/verify/sample_inputs.h"

namespace tape::cli {

DeviceOptions device_options(const Options& options);
/// Says which device `auto` chose.
std::unique_ptr<Device> chosen_device(const Options& options);

/// Reads and validates the tape at options.path.
Tape load_tape(const Options& options);
compiler::Model load_source(const Options& options, const Dimensions& bounds);
compiler::CompileOptions compile_options(const Options& options);

void register_kernels(Engine& engine, const Options& options);

NamedTensors load_weights(const Options& options);
Dimensions dimensions_of(const Options& options);

/// Reads each [NAME=]FILE. A file's named tensors go to the inputs of those names. A lone tensor without
/// a name goes to the input named like the file, or else to the first that is still free.
NamedTensors load_inputs(const Strings& arguments, const Tape& tape, const Function& function);

}  // namespace tape::cli

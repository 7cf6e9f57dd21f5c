// One call of a function, whole in one safetensors file: the tape, the inputs, the weights and the state.
#pragma once

#include "base/tensor_files/safetensors.h"
#include "vm/running/program.h"

namespace tape {

struct RecordedCall {
  Tape tape;
  std::string function;
  NamedTensors tensors;
};

/// The call that a launch would now make.
RecordedCall record_call(Engine& engine, Program& program, FunctionId function);

void write_call(const std::string& path, const RecordedCall& call);
/// Nothing if the archive is not a recorded call.
std::optional<RecordedCall> call_in(TensorArchive archive);

}  // namespace tape

// From a front end's model to a tape: simplify, decompose, fuse, assign buffers.
#pragma once

#include "compiler/passes/pipeline.h"
#include "ops/weights.h"

namespace tape::compiler {

struct CompileOptions {
  bool fuse = true;
  /// First values for the variables of these names, in place of the model's.
  NamedTensors weights = {};
  /// Whether the tape holds the data of its parameters. If not, the host must supply it.
  bool embed_weights = true;
  std::vector<Pass> passes = standard_passes();
  WeightMatching matching = {};
  /// That of the weights' file. The tape keeps what it says of a table.
  std::map<std::string, std::string> weights_metadata = {};
  /// The rules of quantize_model(), such as "int4,lm_head.*=none".
  std::string quantize = {};
};

Tape compile(const Model& traced, const CompileOptions& options = {});

}  // namespace tape::compiler

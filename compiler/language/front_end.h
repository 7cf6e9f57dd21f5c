// The .tl front end: from source text to a model.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

struct SourceOptions {
  /// Values for `const` declarations, as the language writes them. Each must name one.
  std::map<std::string, std::string> settings = {};
  /// A JSON object whose keys set the constants of those names. Other keys are passed over.
  std::string config = {};
  /// Upper bounds for `dim` declarations.
  std::map<std::string, std::int64_t> bounds = {};
  /// Values that replace the inputs of these names.
  NamedTensors constant_inputs = {};
};

/// `name` appears in errors and on the tape, and imports are found beside it.
Model trace_source(const std::string& name, std::string text, const SourceOptions& options = {});
/// The file is a .tl source or an ONNX model.
Model trace_file(const std::string& path, const SourceOptions& options = {});
/// Likewise, for one that has been read.
Model trace_file(const std::string& path, const SharedBytes& file, const SourceOptions& options);

}  // namespace tape::compiler

// The .tl front end: from source text to a model.
#pragma once

#include "compiler/frontends/tl/source_options.h"
#include "compiler/graph/graph.h"

namespace tape::compiler {

/// `name` appears in errors and on the tape, and imports are found beside it.
Model trace_source(const std::string& name, std::string text, const SourceOptions& options = {});
/// The file is a .tl source or an ONNX model.
Model trace_file(const std::string& path, const SourceOptions& options = {});
/// Likewise, for one that has been read.
Model trace_file(const std::string& path, const SharedBytes& file, const SourceOptions& options);

}  // namespace tape::compiler

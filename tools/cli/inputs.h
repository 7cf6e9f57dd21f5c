// Binds the files that -i names to a function's inputs.
#pragma once

#include "tools/cli/table_layout.h"

namespace tape::cli {

/// Any tensor file, or a tensor of ONNX's if the name ends in .pb.
TensorArchive read_input_file(const std::string& path);

/// The archive's only tensor, or the one called `name`.
const HostTensor& tensor_named(const TensorArchive& archive, const std::string& name,
                               const std::string& path);

/// Reads each [NAME=]FILE. A table gives the inputs that `layout` covers. A file's named tensors go to the
/// inputs of those names. A lone tensor without a name goes to the input named like the file, or else to the
/// first that is free.
NamedTensors load_inputs(const Strings& arguments, const Tape& tape, const Function& function,
                         TableLayout& layout, bool learns = false);

/// A named constant that is no weight, such as an ONNX input that has an initializer, is a default. This
/// gives what the same arguments have for those, which load_inputs() passes over.
NamedTensors load_defaults(const Strings& arguments, const Tape& tape);

}  // namespace tape::cli

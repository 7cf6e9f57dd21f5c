// Binds the files that -i names to a function's inputs.
#pragma once

#include "tools/cli/table_layout.h"

namespace tape::cli {

/// Any tensor file, or a tensor of ONNX's if the name ends in .pb. It says which rows of a table it leaves
/// out.
TensorFile open_input(const std::string& path, const CsvOptions& options);

/// "row 3 of 'x' (counting from 1, below any header)", for the first row that has a NaN, or with
/// `or_infinity` anything that is not finite; or nothing. An input with a row for each of `among` is searched
/// only in those.
std::string first_row_with_nan(const NamedTensors& inputs, bool or_infinity = false,
                               const std::vector<bool>& among = {});

/// The tensor called `name` in a file, or a value that is written out.
HostTensor load_constant(const std::string& name, const std::string& value, const CsvOptions& options);

/// Reads each [NAME=]FILE or NAME=VALUE. A table gives the inputs that `layout` covers. A file's named
/// tensors go to the inputs of those names. A lone tensor without a name goes to the input named like the
/// file, or else to the first that is free.
NamedTensors load_inputs(const Strings& arguments, const Tape& tape, const Function& function,
                         TableLayout& layout, bool learns = false);

/// A named constant that is no weight, such as an ONNX input that has an initializer, is a default. This
/// gives what the arguments of -i have for those, which load_inputs() passes over.
NamedTensors load_defaults(const Options& options, const Tape& tape);

}  // namespace tape::cli

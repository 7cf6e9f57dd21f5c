// The meaning of each of PyTorch's ATen ops, as a .tl function in rules/. Python's tapevm.from_torch writes
// an exported graph as a source that has `import aten`, and calls one rule for each node.
//
// `aten_add` is the rule for those overloads of `add` whose arguments are all among its parameters, and
// `aten_max__dim` for `max.dim` alone. Parameters have ATen's names, except `x` for `self` and `input`,
// `axis` for `dim` and `keepdims` for `keepdim`. `out_dtype` and `out_shape` are given what PyTorch worked
// out for the result, or lists for several. A rule returns its result, or a list of them, and need not round
// it to its type. The rules see the prelude, and the ONNX rules with their helpers.
#pragma once

#include "compiler/frontends/tl/interpreter.h"

namespace tape::compiler {

/// What `import aten` gives. Its fields are the rules without their prefix, and these:
/// - node(file, line, label, function, expected) calls a function as one node of the graph, from that place
/// in
///   PyTorch's source. `expected` is the [dtype, shape] of its result, or a list of those.
/// - require(size, message) has each run check that the size is not negative.
/// - size(count) turns a tensor of one integer into a size.
Object aten_module(Interpreter& interpreter);

/// A line for each rule: its name and then its parameters, with `?` after each that is optional.
std::string aten_signatures();

}  // namespace tape::compiler

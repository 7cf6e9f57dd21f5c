// Chooses the weights to keep packed, and gives the model that computes with them.
#pragma once

#include "compiler/graph/graph.h"

namespace tape::compiler {

/// Each chosen variable becomes a packed matrix, which the functions dequantise. It is one that nothing
/// assigns, and that either is packed in `weights` or is the operand of a product and is named by `rules`.
///
/// `rules` are separated by commas. Each is SCHEME or PATTERN=SCHEME, where a pattern has a shell's wildcards
/// and the scheme "none" leaves a weight as it is. The last that matches counts.
Model quantize_model(Model model, std::string_view rules, const NamedTensors& weights);

}  // namespace tape::compiler

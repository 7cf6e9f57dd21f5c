// ggml's types of tensor. A block type becomes a packed matrix with the same codes and scales.
#pragma once

#include <functional>

#include "base/quantised/gguf_file.h"

namespace tape {

/// Given a row of the result, or an element if it has one axis: the file's.
using RowOrder = std::function<std::int64_t(std::int64_t)>;

/// Blocks that do not form a matrix are decoded to f32. Throws for a type that Tape lacks.
HostTensor tensor_from_gguf(const GgufTensor& stored, const RowOrder& order = {});

}  // namespace tape

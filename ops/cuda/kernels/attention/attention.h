// Attention that needs no gradient: for one query over a cache, and for many queries over few keys.
#pragma once

#include "ops/cuda/kernels/part.h"

namespace tape::cuda {

/// Nothing for any other composite.
std::optional<Part> attention_part(const Composite& composite, const Block& block, const Target& target);

}  // namespace tape::cuda

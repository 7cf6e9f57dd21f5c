// Attention for a single query, as in decoding, in one launch.
#pragma once

#include "ops/cuda/launcher.h"

namespace tape::cuda {

bool is_decode_attention(const Composite& composite, const Block& block);

std::unique_ptr<Launcher> decode_attention(const Composite& composite, const Block& block, Context& context);

/// `size` is that of a head.
std::string decode_attention_source(DType type, std::int64_t size);

}  // namespace tape::cuda

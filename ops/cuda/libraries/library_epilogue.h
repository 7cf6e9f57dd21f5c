// Recognises the epilogues that cuBLASLt can apply itself.
#pragma once

#include "ops/device.h"

namespace tape::cuda {

/// result = relu(product + residual + bias), where each part is optional. All are dense, of the
/// product's type; the bias has one element for each column.
struct LibraryEpilogue {
  View result;
  std::optional<View> bias = {};
  std::optional<View> residual = {};
  bool relu = false;
};

std::optional<LibraryEpilogue> match_epilogue(const Matmul& matmul, const Block& block);

}  // namespace tape::cuda

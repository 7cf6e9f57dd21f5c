// The product of a vector and a matrix, with its epilogue, as one kernel. Such a product does so little work
// that a GPU spends as long on a second launch.
#pragma once

#include "ops/device.h"

namespace tape {

/// The prologue is left out. Nothing if the matmul has another form, or is better left to a library.
std::optional<Kernel> vector_product(const Matmul& matmul, const Block& block);

}  // namespace tape

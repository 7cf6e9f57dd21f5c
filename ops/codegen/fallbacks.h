// Plainer commands with the same meaning, for a back end that does not run the original whole.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The prologue, the bare product and the epilogue, or the command itself if it has no parts.
Commands parts_of(const Command& command);

/// The bare product as a reduction. It takes any strides and sizes.
Kernel product_as_kernel(const Matmul& matmul, DType type);

}  // namespace tape

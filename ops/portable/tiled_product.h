// A matrix product for a GPU that has no library for it. Each group of threads makes one square tile of the
// product, from slices of the operands that it stages in shared memory.
#pragma once

#include "ops/portable/portable_dialect.h"

namespace tape::portable {

/// The bare product, for any strides. Sizes are parameters, so few variants are compiled. Nothing if it is
/// better run as a reduction, or needs 64-bit indices. A group shares at most 16 KiB.
std::optional<PrintedKernel> print_tiled_product(const Matmul& matmul, const Block& block,
                                                 const GpuLimits& limits, const PortableDialect& dialect);

}  // namespace tape::portable

// Concatenation, padding and assignment to a slice reach the tape as masks and subscripts that are computed
// from a point's position. This cuts a kernel's outer axes into boxes in which they are constant or strided,
// so that what remains of each is a plain copy.
#pragma once

#include "ops/device.h"

namespace tape::cpu {

/// Kernels that together do the work of `kernel`, in any order. It is just that one if there is no gain.
std::vector<Kernel> regions_of(const Kernel& kernel, const SymbolValues& symbols);

}  // namespace tape::cpu

// Printing is the largest part of planning a new shape, and a model's layers repeat the same few kernels.
#pragma once

#include "ops/codegen/kernel_printer.h"

namespace tape::cuda {

/// As print_kernel in CUDA's dialect. Each thread remembers its latest kernels, and prints none that differs
/// from one of those only in which buffers it names.
PrintedLaunches print_or_recall(Kernel kernel, const Block& block, const KernelSchedule& schedule);

}  // namespace tape::cuda

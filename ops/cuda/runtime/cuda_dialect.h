// The CUDA C++ dialect of the kernel printer.
#pragma once

#include "ops/codegen/kernel_printer.h"

namespace tape::cuda {

inline constexpr const char* kEntryName = "tape_kernel";

const Dialect& dialect();

/// The kernel as a device function and an entry point that calls it. It is compiled after prelude().
/// Every parameter of the entry point is 8 bytes.
std::string source_of(const PrintedKernel& kernel);

std::string_view prelude();

}  // namespace tape::cuda

// The OpenCL C dialect of the kernel printer.
#pragma once

#include "ops/portable/portable_dialect.h"

namespace tape::opencl {

const portable::PortableDialect& dialect(bool unrolls);

/// A kernel without its name: a line of attributes, and then the parameters and the body. A Number is a long,
/// and any other parameter is a buffer and a long offset in bytes.
std::string definition_of(const PrintedKernel& kernel);

std::string entry_name(std::size_t index);
/// A whole program, in which each definition is the kernel entry_name(its index).
std::string program_of(const std::vector<std::string>& definitions);

}  // namespace tape::opencl

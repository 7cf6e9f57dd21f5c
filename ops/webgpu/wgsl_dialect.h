// The WGSL dialect of the kernel printer. It needs no optional feature: it has no f64, and builds the other
// types that WGSL lacks from 32-bit words.
#pragma once

#include "ops/portable/portable_dialect.h"

namespace tape::webgpu {

inline constexpr const char* kEntryName = "tape_kernel";

const portable::PortableDialect& dialect(bool unrolls);

/// How a parameter that is memory reaches the shader.
enum class Access : std::uint8_t {
  ReadOnly,
  Writable,
  /// It lies in one writable binding with others, at the word that its number gives.
  Packed,
};

/// Binding 0 is a uniform array of vec4u: 0 and the count of groups, and then a number for each parameter.
/// The parameters that are memory follow in order, leaving out those that are packed, which share the last.
/// Groups are counted along x and then y. `accesses` has an entry for every parameter.
std::string source_of(const PrintedKernel& kernel, const std::vector<Access>& accesses);

}  // namespace tape::webgpu

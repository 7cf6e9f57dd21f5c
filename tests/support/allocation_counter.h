// Counts calls to operator new, and this program's own calls to malloc, which is what Eigen uses.
// A GPU driver's calls to malloc are not counted.
#pragma once

#include <cstdint>
#include <optional>

namespace tape::test {

/// Nothing under a sanitizer, which has its own allocator.
std::optional<std::int64_t> heap_allocations();

}  // namespace tape::test

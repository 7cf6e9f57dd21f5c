// Counts the process's calls to malloc and its relatives, which operator new and Eigen both use.
#pragma once

#include <cstdint>
#include <optional>

namespace tape::test {

/// Nothing under a sanitizer, which has its own allocator.
std::optional<std::int64_t> heap_allocations();

}  // namespace tape::test

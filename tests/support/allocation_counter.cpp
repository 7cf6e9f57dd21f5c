#include "tests/support/allocation_counter.h"

#include <atomic>
#include <cstddef>

#ifdef TAPE_SANITIZED

std::optional<std::int64_t> tape::test::heap_allocations() { return std::nullopt; }

#else

namespace {
std::atomic<std::int64_t> allocations = 0;
}  // namespace

// NOLINTBEGIN
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

[[gnu::visibility("default")]] void* malloc(std::size_t size) { return ++allocations, __libc_malloc(size); }
[[gnu::visibility("default")]] void* calloc(std::size_t count, std::size_t size) {
  return ++allocations, __libc_calloc(count, size);
}
[[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++allocations, __libc_memalign(alignment, size);
}
}
// NOLINTEND

std::optional<std::int64_t> tape::test::heap_allocations() { return allocations; }

#endif

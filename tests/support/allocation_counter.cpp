#include "tests/support/allocation_counter.h"

#include <atomic>
#include <cstddef>
#include <new>

#ifdef TAPE_SANITIZED

std::optional<std::int64_t> tape::test::heap_allocations() { return std::nullopt; }

#else

// NOLINTBEGIN
extern "C" {
extern char __executable_start;
extern char etext;
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void free(void*) noexcept;
}

namespace {

std::atomic<std::int64_t> allocations = 0;

void* counted(void* memory, const void* caller) {
  allocations += caller >= &__executable_start && caller < &etext ? 1 : 0;
  return memory;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" void* malloc(std::size_t size) noexcept {
  return counted(__libc_malloc(size), __builtin_return_address(0));
}
extern "C" void* calloc(std::size_t count, std::size_t size) noexcept {
  return counted(__libc_calloc(count, size), __builtin_return_address(0));
}
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return counted(__libc_memalign(alignment, size), __builtin_return_address(0));
}
void* operator new(std::size_t size) {
  void* memory = counted(__libc_malloc(size), &__executable_start);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { free(memory); }
void operator delete(void* memory, std::size_t) noexcept { free(memory); }
#pragma GCC visibility pop
// NOLINTEND

std::optional<std::int64_t> tape::test::heap_allocations() { return allocations; }

#endif

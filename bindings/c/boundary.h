// What both C libraries do at their edge: check arguments, turn exceptions into statuses, and keep handles.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "base/error.h"
#include "base/host_tensor.h"
#include "tape/tape.h"

namespace tape::api {

static_assert(TAPE_BOOL == static_cast<int>(DType::Bool) &&
              TAPE_INTERNAL_ERROR == static_cast<int>(ErrorCode::Internal) + 1);

struct BadHandle : std::runtime_error {
  explicit BadHandle(std::string_view kind)
      : runtime_error(fmt::format("the {} is null, has been destroyed, or is not one", kind)) {}
};

/// This thread's last message. It has a fixed size, so that setting it cannot fail.
inline thread_local std::array<char, 8192> last_message = {};

inline tape_status failed(tape_status status, std::string_view message) {
  last_message[message.copy(last_message.data(), last_message.size() - 1)] = 0;
  return status;
}

template <typename Work>
tape_status guarded(Work&& work) noexcept {
  try {
    work();
    return TAPE_OK;
  } catch (const BadHandle& error) {
    return failed(TAPE_BAD_HANDLE, error.what());
  } catch (const Error& error) {
    return failed(static_cast<tape_status>(error.code()) + 1, error.what());
  } catch (const std::bad_alloc&) {
    return failed(TAPE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return failed(TAPE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(TAPE_INTERNAL_ERROR, "a callback threw an exception");
  }
}

/// Whether this thread is in a function of the host's that an engine has called. The engine's turn is then
/// taken.
inline thread_local bool is_in_callback = false;

template <typename Function, typename... Arguments>
void call_back(Function function, Arguments... arguments) {
  const auto leave = [](bool* flag) { *flag = false; };
  const std::unique_ptr<bool, decltype(leave)> inside(&(is_in_callback = true), leave);
  function(arguments...);
}

inline std::function<void(const std::string&)> printer_from(tape_reporter printer, void* context) {
  if (printer == nullptr) {
    return {};
  }
  return [=](const std::string& line) { call_back(printer, context, line.c_str()); };
}

template <typename Pointer>
Pointer required(Pointer pointer, const char* what) {
  if (pointer == nullptr) {
    fail(ErrorCode::BadInput, "the argument '{}' is null", what);
  }
  return pointer;
}

/// Clears results before anything can fail.
template <typename... Results>
void clear(Results*... results) {
  ((results != nullptr ? void(*results = {}) : void()), ...);
}

template <typename Item>
std::span<Item> items_of(Item* first, std::size_t count, const char* what) {
  if (count > std::size_t{1} << 56U) {
    fail(ErrorCode::BadInput, "the size {} of '{}' is out of range", count, what);
  }
  return {count == 0 ? first : required(first, what), count};
}

inline std::span<const std::byte> bytes_at(const void* data, std::size_t bytes) {
  return items_of(static_cast<const std::byte*>(data), bytes, "data");
}

inline DType dtype_from(tape_dtype dtype) {
  if (dtype < 0 || dtype >= kDTypeCount) {
    fail(ErrorCode::BadInput, "{} is not a tape_dtype", dtype);
  }
  return static_cast<DType>(dtype);
}

inline Shape shape_from(const std::int64_t* sizes, std::size_t rank) {
  if (rank > kMaxRank) {
    fail(ErrorCode::BadInput, "rank {} is above the limit of {}", rank, kMaxRank);
  }
  const std::span<const std::int64_t> items = items_of(sizes, rank, "shape");
  Shape shape(items.begin(), items.end());
  count_of(shape);
  return shape;
}

/// An older caller's struct may be shorter than ours; the fields that it lacks are 0.
template <typename Options>
Options options_from(const Options* given) {
  Options options{};
  if (given != nullptr && (given->struct_size < sizeof given->struct_size ||
                           given->struct_size > sizeof options || given->struct_size % 8 != 0)) {
    fail(ErrorCode::BadInput, "the options' struct_size is {}, and this Tape's is {}", given->struct_size,
         sizeof options);
  }
  if (given != nullptr) {
    std::memcpy(&options, given, given->struct_size);
  }
  return options;
}

/// A handle is a number that is never used again, so a stale one, or one of another kind, is always
/// recognised.
inline std::atomic<std::uintptr_t> last_handle = 0x7a9e0000;

template <typename Owner>
class Handles {
 public:
  /// It is never destroyed, so that calls made while the process exits still find it.
  static Handles& all() {
    static auto* const kAll = new Handles();
    return *kAll;
  }

  template <typename Handle>
  Handle add(std::shared_ptr<Owner> owner) {
    const std::lock_guard lock(mutex_);
    const auto handle = std::bit_cast<Handle>(last_handle += 16);
    owners_.emplace(handle, std::move(owner));
    return handle;
  }

  std::shared_ptr<Owner> find(const void* handle, std::string_view kind) const {
    const std::shared_lock lock(mutex_);
    const auto found = owners_.find(handle);
    return found != owners_.end() ? found->second : throw BadHandle(kind);
  }

  /// The caller holds the owner, so nothing is destroyed under the lock.
  void erase(const void* handle) {
    const std::lock_guard lock(mutex_);
    owners_.erase(handle);
  }

 private:
  mutable std::shared_mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<Owner>> owners_;
};

}  // namespace tape::api

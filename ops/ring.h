// What a host and a resident function share. Request n and its reply lie in slot n % capacity of two arrays.
// Each 64-bit word there holds 32 bits of the message under the tag n + 1, so a word that has arrived shows
// it, and no flag or fence follows the data. ring.cuh has the device's side of this.
#pragma once

#include <cstring>

#include "ops/user_kernels.h"

namespace tape {

using RingWord = std::atomic<std::uint64_t>;

/// Each side writes its own line of the cache.
struct RingControl {
  /// The host asks the resident to park before its next request, or also to give up the current one.
  enum Order : std::uint32_t { Serve, Park, Abandon };

  alignas(128) std::atomic<std::uint32_t> order = Serve;
  alignas(128) std::atomic<std::uint64_t> answered = 0;
  /// Set by the host when it launches the resident, which clears it as the last thing that it does.
  alignas(128) std::atomic<std::uint32_t> running = 0;
};

/// The inputs, or the outputs, as one block of memory in which each is aligned to 16 bytes.
struct RingMessage {
  struct Field {
    BufferId buffer;
    Bytes offset;
    Bytes bytes;
  };

  std::vector<Field> fields;
  /// Of 32 bits each. There is at least one.
  std::int64_t words = 1;
};

/// Pinned memory. A reply has one more word than its message, which comes last and is 1 after a fault.
struct RingQueues {
  RingControl* control = nullptr;
  RingWord* requests = nullptr;
  RingWord* replies = nullptr;
  /// By slot.
  FaultRecord* faults = nullptr;
  std::int64_t capacity = 0;
};

inline std::uint32_t ring_tag(std::uint64_t number) { return static_cast<std::uint32_t>(number + 1); }

inline void put_word(RingWord& word, std::uint32_t tag, std::uint32_t data) {
  word.store(std::uint64_t{tag} << 32U | data, std::memory_order_release);
}

/// The first word goes last, since it is the one that is watched.
inline void put_words(RingWord* slot, std::uint32_t tag, std::span<const std::uint32_t> data) {
  for (std::size_t index = data.size(); index-- > 0;) {
    put_word(slot[index], tag, data[index]);
  }
}

/// False if any word has not arrived.
inline bool take_words(const RingWord* slot, std::uint32_t tag, std::span<std::uint32_t> data) {
  for (std::size_t index = 0; index < data.size(); ++index) {
    const std::uint64_t word = slot[index].load(std::memory_order_acquire);
    if (word >> 32U != tag) {
      return false;
    }
    data[index] = static_cast<std::uint32_t>(word);
  }
  return true;
}

struct RingFunction {
  /// Its sizes are constants. Its commands may hold branches and loops, and hold no composites. The immediate
  /// of a Check is among the block's locations.
  Block block;
  RingMessage request;
  RingMessage reply;
  RingQueues queues;
  /// With no request for this long, the resident parks.
  std::chrono::microseconds idle;
};

struct ResidentInfo {
  /// On the CPU only the target is set.
  ModuleInfo code;
  std::string entry = {};
  int groups = 0;
  Bytes shared_bytes = 0;
};

/// A function that answers a ring's requests in order, from when it is launched until it parks. It may
/// outlive its device, and must be parked before it is destroyed.
class Resident {
 public:
  virtual ~Resident() = default;
  virtual const ResidentInfo& info() const = 0;

  /// `places` gives the weights and state by BufferId. While it is parked, they are whole, and may be
  /// changed.
  virtual void launch(std::span<const Placement> places) = 0;
  /// Waits until it has parked. Throws if the device has failed.
  virtual void wait() = 0;
  /// Throws likewise, and does not wait. Any thread may call it.
  virtual void check_health() {}
  /// Follows the order to abandon, for a resident that does not watch it within a request. Any thread may
  /// call it.
  virtual void abandon() {}
  /// The error that the reply in this slot reports.
  virtual std::exception_ptr fault_in(std::int64_t slot) = 0;
};

}  // namespace tape

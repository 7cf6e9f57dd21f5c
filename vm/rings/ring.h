// A function that stays resident on its device, and answers requests in order. One thread may send while
// another receives; more of either take turns. Sending and receiving make no call to a driver unless it has
// parked.
#pragma once

#include <mutex>

#include "ops/ring.h"
#include "vm/rings/latencies.h"
#include "vm/running/program.h"

namespace tape {

struct RingOptions {
  /// Requests that may have been sent and not yet received.
  std::int64_t capacity = 64;
  std::chrono::microseconds idle = std::chrono::milliseconds(100);
};

/// None means no limit.
using Patience = std::optional<std::chrono::microseconds>;

class Ring {
 public:
  /// `turn` is held by whoever uses the engine, and by the caller of this constructor. The ring takes it to
  /// wake. Throws, naming the command, if the function cannot be a ring.
  Ring(Engine& engine, std::shared_ptr<std::mutex> turn, const Program& program, FunctionId function,
       const SymbolValues& symbols, const RingOptions& options);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  /// Each message is its tensors' bytes, one after another. These give false if their patience ends first. A
  /// request that faults has no reply, and receive() throws in its place.
  bool send(std::span<const std::byte> request, Patience patience);
  bool receive(std::span<std::byte> reply, Patience patience);

  /// Answers no more requests, and cuts short one that does not soon end. Later calls fail, but for the
  /// replies that are ready.
  void abandon();

  // The caller of these four holds the turn.

  /// Answers what has been sent, unless it is paused, and parks, so that the engine's tensors can be used.
  void settle();
  void pause();
  void resume();
  /// After this the engine may be destroyed.
  void stop();

  struct Counters {
    std::uint64_t sent;
    std::uint64_t answered;
    std::uint64_t received;
    std::uint64_t refused;
    std::uint64_t wakes;
    bool paused;
    bool parked;
    /// False once it has stopped, or its device has failed.
    bool valid;
  };

  Counters counters() const;
  /// From the start of send() to the end of receive().
  const Latencies& latencies() const { return latencies_; }
  const ResidentInfo& info() const { return info_; }
  /// The engine's names for the state that it writes.
  std::vector<std::string> written_state() const;
  /// Their shapes are static.
  const std::vector<Buffer>& inputs() const { return inputs_; }
  const std::vector<Buffer>& outputs() const { return outputs_; }
  Bytes request_bytes() const { return packed_bytes(request_); }
  Bytes reply_bytes() const { return packed_bytes(reply_); }
  std::int64_t capacity() const { return queues_.capacity; }

 private:
  using Clock = std::chrono::steady_clock;

  static Bytes packed_bytes(const RingMessage& message);
  void make_queues(std::int64_t capacity);
  template <typename Ready>
  bool wait_until(Patience patience, const Ready& ready);
  bool should_wake() const;
  void wake_if_free();
  void wake();
  void park();

  Engine& engine_;
  std::shared_ptr<std::mutex> turn_;
  std::shared_ptr<const LoadedTape> loaded_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  std::vector<BufferId> written_state_;
  RingMessage request_;
  RingMessage reply_;
  std::shared_ptr<void> memory_;
  RingQueues queues_;
  ResidentInfo info_;
  /// Whether the resident is a thread, which a spinning caller might keep from running.
  bool shares_the_cores_ = false;
  /// The turn guards these three.
  std::vector<BufferId> persistent_;
  std::vector<Placement> places_;
  bool engine_was_used_ = true;

  std::shared_ptr<Resident> resident_;

  std::mutex sending_;
  std::mutex receiving_;
  std::vector<std::uint32_t> outgoing_;
  std::vector<std::uint32_t> incoming_;
  /// By slot.
  std::vector<Clock::time_point> sent_at_;
  Latencies latencies_;
  std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<std::uint64_t> received_ = 0;
  std::atomic<std::uint64_t> refused_ = 0;
  std::atomic<std::uint64_t> wakes_ = 0;
  std::atomic<bool> paused_ = false;
  std::atomic<bool> ended_ = false;
};

}  // namespace tape

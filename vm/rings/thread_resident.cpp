#include "vm/rings/thread_resident.h"

#include <utility>

#include "vm/running/prepared_function.h"

namespace tape {
namespace {

class ThreadResident final : public Resident {
 public:
  ThreadResident(std::unique_ptr<Device> device, const Tape& tape, FunctionId function,
                 const RingFunction& ring)
      : engine_(std::move(device)),
        prepared_(engine_, tape, function, ring.block.symbols),
        request_(ring.request),
        reply_(ring.reply),
        queues_(ring.queues),
        idle_(ring.idle),
        inputs_(engine_.device().allocate(4 * request_.words)),
        outputs_(engine_.device().allocate(4 * reply_.words)) {
    faults_.resize(queues_.capacity);
    info_.code.target = engine_.device().info().architecture;
    std::ranges::fill(words_of(*outputs_), 0);
  }

  const ResidentInfo& info() const override { return info_; }

  void launch(std::span<const Placement> places) override {
    wait();
    std::map<BufferId, Placement> messages;
    for (const auto& [message, memory] : {std::pair(&request_, inputs_.get()), {&reply_, outputs_.get()}}) {
      for (const RingMessage::Field& field : message->fields) {
        messages[field.buffer] = {memory, field.offset};
      }
    }
    std::vector<Placement> external;
    for (const BufferId id : prepared_.external_buffers()) {
      external.push_back(messages.contains(id) ? messages.at(id) : places[id]);
    }
    prepared_.place(external, std::vector<Placement>(prepared_.packings().size()),
                    *engine_.arena(prepared_.arena_bytes()));
    prepared_.bind();
    thread_ = std::thread([this] { serve(); });
  }

  void wait() override {
    if (thread_.joinable()) {
      thread_.join();
    }
  }

  void abandon() override { engine_.cancel(); }

  std::exception_ptr fault_in(std::int64_t slot) override { return std::exchange(faults_[slot], nullptr); }

 private:
  static std::span<std::uint32_t> words_of(Memory& memory) {
    return {static_cast<std::uint32_t*>(memory.address()), static_cast<std::size_t>(memory.size() / 4)};
  }

  /// False if it is time to park.
  bool take_request(std::uint64_t number) {
    constexpr int kLooksBeforeYielding = 32;
    const RingWord* slot = queues_.requests + number % queues_.capacity * request_.words;
    const auto since = std::chrono::steady_clock::now();
    for (std::int64_t looks = 1; queues_.control->order == RingControl::Serve; ++looks) {
      if (take_words(slot, ring_tag(number), words_of(*inputs_))) {
        return true;
      }
      if (looks % kLooksBeforeYielding == 0) {
        if (std::chrono::steady_clock::now() - since > idle_) {
          break;
        }
        std::this_thread::yield();
      }
    }
    return false;
  }

  void serve() {
    RingControl& control = *queues_.control;
    for (std::uint64_t number = control.answered; take_request(number); control.answered = ++number) {
      const std::uint64_t slot = number % queues_.capacity;
      std::uint32_t faulted = 0;
      try {
        prepared_.launch();
        engine_.synchronize();
      } catch (...) {
        faults_[slot] = std::current_exception();
        faulted = 1;
      }
      RingWord* reply = queues_.replies + slot * (reply_.words + 1);
      put_word(reply[reply_.words], ring_tag(number), faulted);
      put_words(reply, ring_tag(number), words_of(*outputs_));
    }
    control.running = 0;
  }

  Engine engine_;
  PreparedFunction prepared_;
  RingMessage request_;
  RingMessage reply_;
  RingQueues queues_;
  std::chrono::microseconds idle_;
  std::shared_ptr<Memory> inputs_;
  std::shared_ptr<Memory> outputs_;
  /// By slot.
  std::vector<std::exception_ptr> faults_;
  ResidentInfo info_;
  std::thread thread_;
};

}  // namespace

std::shared_ptr<Resident> thread_resident(std::unique_ptr<Device> device, const Tape& tape,
                                          FunctionId function, const RingFunction& ring) {
  return std::make_shared<ThreadResident>(std::move(device), tape, function, ring);
}

}  // namespace tape

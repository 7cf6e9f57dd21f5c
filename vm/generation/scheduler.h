// Continuous batching. Each step takes one matrix of tokens through the model: one for each request that is
// decoding, and pieces of prompts in the rows that are left. Requests start in the order in which they came.
//
// When pages run out, the newest running request gives its own up, and waits at the head of the queue. It
// later recomputes what is no longer cached. The oldest always fits, so every request ends.
#pragma once

#include <mutex>
#include <set>

#include "vm/generation/sequence.h"

namespace tape {

class Scheduler {
 public:
  /// Nothing else may write the program's state while this lives.
  Scheduler(Engine& engine, std::shared_ptr<Program> program, const SchedulerOptions& options = {});

  struct Counters {
    std::int64_t waiting = 0;
    std::int64_t running = 0;
    std::int64_t used_pages = 0;
    std::int64_t cached_pages = 0;
    std::int64_t steps = 0;
    std::int64_t computed_tokens = 0;
    std::int64_t reused_tokens = 0;
    std::int64_t generated_tokens = 0;
    std::int64_t preemptions = 0;
  };

  // Any thread may call these four, even during a step.
  const ServingLimits& limits() const { return model_.limits(); }
  RequestId submit(GenerationRequest request);
  /// The next step ends the request, unless it has ended.
  void cancel(RequestId request);
  Counters counters() const;

  /// Uses the engine, and waits for it. Every request's last event, and only that, has a finish. If this
  /// throws, no request or event is lost, and a later step goes on.
  std::vector<GenerationEvent> step();

 private:
  using Sequences = std::list<Sequence>;

  void take_arrivals();
  void preempt_newest(bool is_sound);
  void make_room();
  void admit();
  void run_batch();
  void report();

  ServedModel model_;
  PagePool pool_;
  /// Both are in order of arrival, and all that run are older than all that wait.
  Sequences running_;
  Sequences waiting_;
  std::vector<GenerationEvent> events_;
  Counters counters_;

  /// Guards all that follows.
  mutable std::mutex mutex_;
  Sequences arrivals_;
  std::set<RequestId> cancellations_;
  RequestId last_request_ = 0;
  Counters reported_;
};

}  // namespace tape

#include <utility>

#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"
#include "vm/generation/scheduler.h"

using namespace tape;
using namespace tape::api;

namespace {

static_assert(TAPE_FINISH_CANCELLED == static_cast<int>(Finish::Cancelled));

/// Submitting and cancelling do not wait for the engine's turn, so they have a lock of their own.
struct SchedulerHandle {
  std::shared_ptr<Host> host;
  std::shared_mutex lifetime = {};
  /// Null once it is destroyed, which takes both the turn and `lifetime`.
  std::unique_ptr<Scheduler> scheduler = {};
};

template <typename Work>
tape_status beside_steps(tape_scheduler scheduler, const Work& work) {
  return guarded([&] {
    const std::shared_ptr<SchedulerHandle> held =
        Handles<SchedulerHandle>::all().find(scheduler, "scheduler");
    const std::shared_lock lock(held->lifetime);
    work(held->scheduler ? *held->scheduler : throw BadHandle("scheduler"));
  });
}

template <typename Work>
tape_status in_schedulers_turn(const char* call, tape_scheduler scheduler, const Work& work) {
  return guarded([&] {
    const std::shared_ptr<SchedulerHandle> held =
        Handles<SchedulerHandle>::all().find(scheduler, "scheduler");
    const std::unique_lock lock = held->host->take_turn();
    if (!held->scheduler) {
      throw BadHandle("scheduler");
    }
    held->host->trace(call);
    held->host->settle_rings();
    work(*held->host, *held->scheduler);
  });
}

GenerationRequest request_from(const tape_request& given) {
  const auto tokens = [](const std::int32_t* first, std::size_t count, const char* what) {
    const std::span items = items_of(first, count, what);
    return std::vector(items.begin(), items.end());
  };
  const auto narrowed = [](double value) { return static_cast<float>(value); };
  GenerationRequest request{tokens(given.prompt, given.prompt_count, "prompt"),
                            given.max_tokens,
                            {narrowed(given.temperature), given.top_k,
                             given.top_p == 0 ? 1 : narrowed(given.top_p), narrowed(given.min_p), given.seed},
                            {given.repetition_penalty == 0 ? 1 : narrowed(given.repetition_penalty),
                             narrowed(given.presence_penalty), narrowed(given.frequency_penalty)},
                            tokens(given.stop_tokens, given.stop_count, "stop_tokens"),
                            given.ignore_eos != 0,
                            given.top_logprobs};
  for (const tape_token_bias& each : items_of(given.biases, given.bias_count, "biases")) {
    request.penalties.biases.emplace_back(each.token, each.bias);
  }
  return request;
}

}  // namespace

void Host::destroy_scheduler() {
  const std::shared_ptr<SchedulerHandle> held = Handles<SchedulerHandle>::all().find(scheduler, "scheduler");
  const std::lock_guard lock(held->lifetime);
  held->scheduler.reset();
  Handles<SchedulerHandle>::all().erase(std::exchange(scheduler, nullptr));
}

tape_status tape_scheduler_create(tape_program program, const tape_scheduler_options* options,
                                  tape_scheduler* scheduler) {
  clear(scheduler);
  return on_child(
      __func__, program, &Host::programs, "program", [&](Host& host, const std::shared_ptr<Program>& loaded) {
        required(scheduler, "scheduler");
        const tape_scheduler_options given = options_from(options);
        if (host.scheduler != nullptr) {
          fail(ErrorCode::BadInput, "this engine has a scheduler already; destroy it, or use a fork");
        }
        const auto held = std::make_shared<SchedulerHandle>();
        held->host = host.shared_from_this();
        held->scheduler = std::make_unique<Scheduler>(
            *host.engine, loaded, SchedulerOptions{given.cache_tokens, given.step_tokens, given.max_running});
        *scheduler = host.scheduler = Handles<SchedulerHandle>::all().add<tape_scheduler>(held);
      });
}

tape_status tape_scheduler_destroy(tape_scheduler scheduler) {
  return in_schedulers_turn(__func__, scheduler, [](Host& host, Scheduler& /*own*/) {
    host.engine->drain();
    host.destroy_scheduler();
    host.engine->names().forget_unused();
  });
}

tape_status tape_scheduler_submit(tape_scheduler scheduler, const tape_request* request, uint64_t* id) {
  clear(id);
  return beside_steps(scheduler, [&](Scheduler& own) {
    required(id, "id");
    *id = own.submit(request_from(options_from(required(request, "request"))));
  });
}

tape_status tape_scheduler_cancel(tape_scheduler scheduler, uint64_t id) {
  return beside_steps(scheduler, [&](Scheduler& own) { own.cancel(id); });
}

tape_status tape_scheduler_step(tape_scheduler scheduler, const tape_event_info* const** events,
                                size_t* count) {
  clear(events, count);
  return in_schedulers_turn(__func__, scheduler, [&](Host& host, Scheduler& own) {
    required(events, "events");
    required(count, "count");
    const Deadline deadline(*host.engine, host.time_limit_seconds);
    std::vector<GenerationEvent> made = own.step();
    Descriptions& descriptions = Descriptions::fresh();
    std::vector<const tape_event_info*> all;
    for (const GenerationEvent& event : *descriptions.keep(std::move(made))) {
      const DrawnToken& drawn = event.drawn;
      all.push_back(descriptions.keep(tape_event_info{
          event.request, drawn.token, drawn.logprob, static_cast<std::int32_t>(event.finish),
          event.reused_tokens, drawn.top_tokens.data(), drawn.top_logprobs.data(), drawn.top_tokens.size()}));
    }
    *events = descriptions.keep(all)->data();
    *count = all.size();
  });
}

tape_status tape_scheduler_describe(tape_scheduler scheduler, const tape_scheduler_info** info) {
  clear(info);
  return beside_steps(scheduler, [&](const Scheduler& own) {
    const ServingLimits& limits = own.limits();
    const Scheduler::Counters counters = own.counters();
    *required(info, "info") = Descriptions::fresh().keep(tape_scheduler_info{
        limits.context, limits.vocabulary, limits.top_logprobs, limits.step_tokens, limits.running,
        limits.page_size, limits.pages, counters.used_pages, counters.cached_pages, counters.waiting,
        counters.running, counters.steps, counters.computed_tokens, counters.reused_tokens,
        counters.generated_tokens, counters.preemptions});
  });
}

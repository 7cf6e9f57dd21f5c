#include "schedulers.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "calls.h"
#include "tape/tape.hpp"

namespace tapevm {
namespace {

using Tokens = std::vector<std::int32_t>;

std::uint64_t submit(tape::Scheduler& scheduler, const Tokens& prompt, std::int64_t max_tokens,
                     std::uint64_t seed, double temperature, std::int64_t top_k, double top_p, double min_p,
                     double repetition, double presence, double frequency,
                     const std::map<std::int32_t, float>& biases, const Tokens& stops, bool ignore_eos,
                     std::int64_t top_logprobs) {
  std::vector<tape_token_bias> listed;
  for (const auto& [token, bias] : biases) {
    listed.push_back({token, bias});
  }
  return scheduler.submit(prompt, {0, nullptr, 0, max_tokens, seed, temperature, top_k, top_p, min_p,
                                   repetition, presence, frequency, listed.data(), listed.size(),
                                   stops.data(), stops.size(), ignore_eos ? 1 : 0, top_logprobs});
}

auto step(tape::Scheduler& scheduler) {
  using Top = std::vector<std::pair<std::int32_t, float>>;
  std::vector<std::tuple<std::uint64_t, std::int32_t, float, std::int32_t, std::int64_t, Top>> events;
  for (const tape_event_info* event : scheduler.step()) {
    Top top;
    for (std::size_t index = 0; index < event->top_count; ++index) {
      top.emplace_back(event->top_tokens[index], event->top_logprobs[index]);
    }
    events.emplace_back(event->request, event->token, event->logprob, event->finish, event->reused_tokens,
                        top);
  }
  return events;
}

auto info(const tape::Scheduler& scheduler) {
  const tape_scheduler_info all = scheduler.info();
  return std::tuple(all.context, all.vocabulary, all.max_top_logprobs, all.step_tokens, all.max_running,
                    all.page_size, all.pages, all.used_pages, all.cached_pages, all.waiting, all.running,
                    all.steps, all.computed_tokens, all.reused_tokens, all.generated_tokens, all.preemptions);
}

}  // namespace

void add_schedulers(nanobind::module_& module) {
  const nanobind::call_guard<Released> released;
  nanobind::class_<tape::Scheduler>(module, "Scheduler")
      .def("__init__",
           [](tape::Scheduler* self, tape::Program& program, std::int64_t cache_tokens,
              std::int64_t step_tokens, std::int64_t max_running) {
             const Released starting;
             new (self) tape::Scheduler(program.schedule({0, cache_tokens, step_tokens, max_running}));
           })
      .def("submit", submit, released)
      .def("cancel", &tape::Scheduler::cancel, released)
      .def("step", step, released)
      .def("info", info, released)
      .def(
          "destroy", [](tape::Scheduler& self) { tape_scheduler_destroy(self.handle()); }, released);
}

}  // namespace tapevm

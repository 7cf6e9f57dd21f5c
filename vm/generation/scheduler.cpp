#include "vm/generation/scheduler.h"

#include <algorithm>
#include <utility>

namespace tape {

Scheduler::Scheduler(Engine& engine, std::shared_ptr<Program> program, const SchedulerOptions& options)
    : model_(engine, std::move(program), options), pool_(limits().pages, limits().page_size) {}

RequestId Scheduler::submit(GenerationRequest request) {
  check_request(request, limits());
  const std::lock_guard lock(mutex_);
  arrivals_.emplace_back(last_request_ + 1, std::move(request), limits());
  ++reported_.waiting;
  return ++last_request_;
}

void Scheduler::cancel(RequestId request) {
  const std::lock_guard lock(mutex_);
  if (request <= last_request_) {
    cancellations_.insert(request);
  }
}

Scheduler::Counters Scheduler::counters() const {
  const std::lock_guard lock(mutex_);
  return reported_;
}

void Scheduler::report() {
  const std::lock_guard lock(mutex_);
  reported_ = counters_;
  reported_.waiting = std::ssize(waiting_) + std::ssize(arrivals_);
  reported_.running = std::ssize(running_);
  reported_.used_pages = limits().pages - pool_.available();
  reported_.cached_pages = pool_.cached();
}

void Scheduler::take_arrivals() {
  std::set<RequestId> cancelled;
  {
    const std::lock_guard lock(mutex_);
    waiting_.splice(waiting_.end(), arrivals_);
    cancelled.swap(cancellations_);
  }
  if (cancelled.empty()) {
    return;
  }
  for (Sequences* sequences : {&running_, &waiting_}) {
    for (Sequence& sequence : *sequences) {
      if (cancelled.contains(sequence.id())) {
        sequence.give_up_pages(pool_);
        events_.push_back(sequence.cancellation());
      }
    }
    sequences->remove_if([&](const Sequence& sequence) { return cancelled.contains(sequence.id()); });
  }
}

void Scheduler::preempt_newest(bool is_sound) {
  running_.back().give_up_pages(pool_, is_sound);
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++counters_.preemptions;
}

void Scheduler::make_room() {
  const auto missing_pages = [&] {
    std::int64_t count = 0;
    std::ranges::for_each(running_, [&](const Sequence& each) { count += each.missing_pages(); });
    return count;
  };
  while (missing_pages() > pool_.available()) {
    preempt_newest(true);
  }
  std::ranges::for_each(running_, [&](Sequence& each) { each.take_missing_pages(pool_); });
}

/// A request starts only if this step has a row for it, so it finds the pages of all earlier prompts but the
/// last.
void Scheduler::admit() {
  std::int64_t rows = 0;
  std::ranges::for_each(running_, [&](const Sequence& each) { rows += each.pending(); });
  while (!waiting_.empty() && rows < limits().step_tokens && std::ssize(running_) < limits().running) {
    Sequence& next = waiting_.front();
    const PagePool::Prefix prefix = next.find_in(pool_);
    const auto in_use =
        std::ranges::count_if(prefix.whole_pages, [&](PageId page) { return !pool_.is_available(page); });
    // Without a spare page for each that runs, the new one would soon be preempted.
    if (next.missing_pages() - in_use + std::ssize(running_) > pool_.available()) {
      return;
    }
    running_.splice(running_.end(), waiting_, waiting_.begin());
    // Even if the partial page has just been given out again, nothing has written it yet.
    const PageId copy = next.start_from(prefix, pool_);
    if (prefix.partial_page != kSparePage && prefix.partial_page != copy) {
      model_.copy_page(prefix.partial_page, copy);
    }
    counters_.reused_tokens += prefix.tokens;
    rows += next.pending();
  }
}

/// Since a request starts only when there are rows to spare, only the newest can be cut short.
void Scheduler::run_batch() {
  std::vector<SequencePiece> pieces;
  std::vector<DrawRequest> draws;
  std::int64_t rows = 0;
  for (const Sequence& sequence : running_) {
    const std::int64_t count = std::min(sequence.pending(), limits().step_tokens - rows);
    pieces.push_back(sequence.next_piece(count));
    rows += count;
    if (count == sequence.pending()) {
      draws.push_back(sequence.draw_request(rows - 1));
    }
  }
  model_.forward(pieces);
  std::vector<DrawnToken> drawn = model_.draw(draws);

  auto next_drawn = drawn.begin();
  for (auto sequence = running_.begin(); const SequencePiece& piece : pieces) {
    sequence->advance(std::ssize(piece.tokens), pool_);
    if (sequence->pending() == 0 &&
        events_.emplace_back(sequence->append(std::move(*next_drawn++))).finish != Finish::NotYet) {
      sequence->give_up_pages(pool_);
      sequence = running_.erase(sequence);
    } else {
      ++sequence;
    }
  }
  ++counters_.steps;
  counters_.computed_tokens += rows;
  counters_.generated_tokens += std::ssize(drawn);
}

std::vector<GenerationEvent> Scheduler::step() {
  take_arrivals();
  try {
    make_room();
    admit();
    if (!running_.empty()) {
      run_batch();
    }
  } catch (...) {
    // A copy of a page may not have been made, so only full pages are trusted.
    while (!running_.empty()) {
      preempt_newest(false);
    }
    report();
    throw;
  }
  report();
  return std::exchange(events_, {});
}

}  // namespace tape

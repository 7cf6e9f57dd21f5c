#include "calls.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

namespace tapevm {
namespace {

struct Calls {
  std::mutex mutex;
  std::condition_variable ended;
  /// One for each call that is under way. It is null for a call that cannot be cancelled.
  std::multiset<volatile std::uint8_t*> cancel_flags;
  /// The thread that is ending the interpreter, if one is.
  std::thread::id survivor;
};

/// It is never destroyed, and a forked child, which has none of the other threads, starts afresh.
Calls*& calls() {
  static Calls* all = [] {
    pthread_atfork(nullptr, nullptr, [] { calls() = new Calls; });
    return new Calls;
  }();
  return all;
}

bool is_stranded() {
  return calls()->survivor != std::thread::id() && calls()->survivor != std::this_thread::get_id();
}

void leave(volatile std::uint8_t* cancel_flag) {
  calls()->cancel_flags.erase(calls()->cancel_flags.find(cancel_flag));
  calls()->ended.notify_all();
}

/// `lock` is held.
void stay_if_stranded(std::unique_lock<std::mutex>& lock, volatile std::uint8_t* cancel_flag) {
  if (!is_stranded()) {
    return;
  }
  leave(cancel_flag);
  lock.unlock();
  while (true) {
    pause();
  }
}

std::atomic<volatile std::uint8_t*> flag_to_set = nullptr;
struct sigaction pythons_action;

void on_interrupt(int signal) {
  if (volatile std::uint8_t* flag = flag_to_set.exchange(nullptr)) {
    *flag = 1;
  }
  PyErr_SetInterruptEx(signal);
}

}  // namespace

Released::Released(volatile std::uint8_t* cancel_flag) : cancel_flag_(cancel_flag) {
  std::unique_lock lock(calls()->mutex);
  calls()->cancel_flags.insert(cancel_flag_);
  state_ = PyEval_SaveThread();
  stay_if_stranded(lock, cancel_flag_);
}

Released::~Released() {
  std::unique_lock lock(calls()->mutex);
  stay_if_stranded(lock, cancel_flag_);
  lock.unlock();
  PyEval_RestoreThread(state_);
  lock.lock();
  leave(cancel_flag_);
}

void end_calls() {
  const nanobind::gil_scoped_release released;
  std::unique_lock lock(calls()->mutex);
  calls()->survivor = std::this_thread::get_id();
  // One engine's runs take turns, and each clears the flag that ends it.
  while (!calls()->cancel_flags.empty()) {
    for (volatile std::uint8_t* flag : calls()->cancel_flags) {
      if (flag != nullptr) {
        *flag = 1;
      }
    }
    calls()->ended.wait(lock);
  }
}

CancelOnInterrupt::CancelOnInterrupt(volatile std::uint8_t* cancel_flag) : cancel_flag_(cancel_flag) {
  flag_to_set = cancel_flag;
  struct sigaction action {};
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, &pythons_action);
}

CancelOnInterrupt::~CancelOnInterrupt() {
  sigaction(SIGINT, &pythons_action, nullptr);
  // A signal that came as the run ended must not cancel the next.
  if (flag_to_set.exchange(nullptr) == nullptr) {
    *cancel_flag_ = 0;
  }
}

}  // namespace tapevm

#include "base/process.h"

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace tape {
namespace {

std::atomic<unsigned> fork_generation = 0;

}  // namespace

ProcessMark::ProcessMark() : generation_(fork_generation) {
  static std::once_flag registered;
  std::call_once(registered, [] { pthread_atfork(nullptr, nullptr, [] { ++fork_generation; }); });
}

bool ProcessMark::was_forked() const { return generation_ != fork_generation; }

}  // namespace tape

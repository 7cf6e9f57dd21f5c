#include "ops/portable/process_exit.h"

#include <atomic>
#include <cstdlib>

namespace tape::portable {
namespace {

std::atomic<bool> exiting = false;

}  // namespace

void watch_for_exit() {
  std::atexit([] { exiting = true; });
}

bool is_exiting() { return exiting; }

}  // namespace tape::portable

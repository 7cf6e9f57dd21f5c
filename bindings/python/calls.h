// What surrounds a call from Python into Tape: the GIL, Ctrl-C, and the end of the interpreter.
#pragma once

#include <nanobind/nanobind.h>

#include <csignal>
#include <cstdint>

namespace tapevm {

/// Releases the GIL while it lives. Once the interpreter is ending, a daemon thread never gets it back:
/// Python would end that thread from inside this destructor, which aborts the process.
class Released {
 public:
  /// With a `cancel_flag`, the end of the interpreter cancels the call.
  explicit Released(volatile std::uint8_t* cancel_flag = nullptr);
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released();

 private:
  volatile std::uint8_t* cancel_flag_;
  PyThreadState* state_ = nullptr;
};

/// For atexit. It cancels the runs of other threads, and waits until none of them is inside Tape.
void end_calls();

/// While this lives, SIGINT sets the flag before it goes on to Python's handler. It is for the main thread.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(volatile std::uint8_t* cancel_flag);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();

 private:
  volatile std::uint8_t* cancel_flag_;
};

}  // namespace tapevm

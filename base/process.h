// Tells whether an object was made before a fork(), which copies its memory and none of its threads.
#pragma once

namespace tape {

class ProcessMark {
 public:
  ProcessMark();
  /// Whether this process is a child of the one that made the mark. It makes no system call.
  bool was_forked() const;

 private:
  unsigned generation_;
};

}  // namespace tape

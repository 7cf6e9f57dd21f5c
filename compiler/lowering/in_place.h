// Makes commands write new values straight over the old, reordering them where that is needed.
#pragma once

#include <set>

#include "schema/tape.h"

namespace tape::compiler {

struct Overwrites {
  /// For each state, or value that a loop carries: the temporary that it must equal at the end.
  std::map<BufferId, BufferId> updates;
  /// For each buffer that its command changes and does not write whole: the one that it starts as a copy of.
  std::map<BufferId, BufferId> seeds;
  /// The caller reads these afterwards.
  std::set<BufferId> outputs;
};

/// No command may write what is updated yet, and each buffer has one writer. A copy is made only if the old
/// value is needed after the new one exists, or at another position.
Commands update_in_place(Commands commands, const Overwrites& overwrites, const std::vector<Buffer>& buffers);

/// Copies as many elements as `like` has.
Command copy_command(BufferId to, BufferId from, const Buffer& like, LocationId location);

}  // namespace tape::compiler

// Makes commands write new state straight over the old, reordering them where that is needed.
#pragma once

#include "schema/tape.h"

namespace tape::compiler {

/// `value` is a temporary that one kernel writes whole, and that `state` must equal at the end.
struct StateUpdate {
  BufferId state;
  BufferId value;
};

/// No command may write state yet, and each buffer has one writer. An update is left as a final copy
/// only if the old value is needed after the new one exists, or at another position.
Commands update_in_place(Commands commands, const std::vector<StateUpdate>& updates,
                         const std::vector<Buffer>& buffers);

}  // namespace tape::compiler

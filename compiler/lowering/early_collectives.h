// Lets a bucket of gradients travel while the rest of the backward pass runs.
#pragma once

#include "schema/tape.h"

namespace tape::compiler {

/// Moves each collective, and the kernels that only feed it, up to the last command that it must follow.
/// Collectives keep their order.
Commands with_early_collectives(Commands commands, const std::vector<Buffer>& buffers);

}  // namespace tape::compiler

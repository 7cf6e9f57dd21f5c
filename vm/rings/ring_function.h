// A function in the form that a resident takes: every size a constant, and every composite its fallback.
#pragma once

#include "ops/ring.h"
#include "vm/running/expansion.h"

namespace tape {

/// Throws, naming the command, if one cannot be a step of a ring.
Expansion ring_steps(const Engine& engine, const Tape& tape, FunctionId function,
                     const SymbolValues& symbols);

/// The buffers' shapes must be static.
RingMessage message_of(const std::vector<BufferId>& ids, const std::vector<Buffer>& buffers);

}  // namespace tape

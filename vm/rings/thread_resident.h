// The CPU's resident: a thread that runs the prepared function on an engine of its own.
#pragma once

#include "ops/ring.h"
#include "vm/running/engine.h"

namespace tape {

/// `ring` gives the messages and the queues. `device` is a sibling of the CPU device that holds the tensors.
std::shared_ptr<Resident> thread_resident(std::unique_ptr<Device> device, const Tape& tape,
                                          FunctionId function, const RingFunction& ring);

}  // namespace tape

// A collective that passes through host memory, for a device that has none of its own.
#pragma once

#include "ops/collectives/communicator.h"
#include "ops/device.h"

namespace tape {

/// `block` holds that one command.
std::unique_ptr<Executable> host_collective(const Block& block, Device& device,
                                            std::shared_ptr<Communicator> ranks);

}  // namespace tape

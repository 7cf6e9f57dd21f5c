// Lowers a function that computes sizes. It is cut into stages that have none, with Binds between them.
//
// Each node goes in the first stage in which its inputs and symbols are known. That gives the fewest waits
// for the device, and leaves the least to prepare again when a size changes.
#pragma once

#include "compiler/lowering/lowering.h"

namespace tape::compiler {

using PartLowering = std::function<Commands(GraphFunction, const FunctionBuffers&)>;

/// `lower_part` is given each stage, and each body of a branch or a loop that changes shapes.
Commands lower_in_stages(const GraphFunction& function, const FunctionBuffers& frame,
                         std::vector<Buffer>& buffers, const PartLowering& lower_part);

}  // namespace tape::compiler

// Hands a matmul the element-wise kernel that alone reads its product.
#pragma once

#include "schema/tape.h"

namespace tape::compiler {

/// Buffers below `first_own` belong to the caller of these commands.
Commands attach_epilogues(Commands commands, const std::vector<Buffer>& buffers, BufferId first_own);

/// A product that several commands read is written where its last reader, if that is element-wise or has long
/// rows, puts its result.
void overwrite_products(Commands& commands, const std::vector<Buffer>& buffers, BufferId first_own);

}  // namespace tape::compiler

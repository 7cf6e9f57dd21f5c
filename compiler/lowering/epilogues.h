// Hands a matmul the element-wise kernel that alone reads its product.
#pragma once

#include "schema/tape.h"

namespace tape::compiler {

Commands attach_epilogues(Commands commands, const std::vector<Buffer>& buffers);

}  // namespace tape::compiler

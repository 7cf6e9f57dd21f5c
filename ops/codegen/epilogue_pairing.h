// Finds the kernel that could run as a command's epilogue. The compiler and the back ends both ask this.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The output that an epilogue would read: a matmul's product, or a composite's first. Null for other
/// commands.
const View* first_result_of(const Operation& operation);

/// The first command that must follow command `index`, if it is near and is a kernel that reads that output.
/// Command `index` can move down to it. Those that `gone` marks are passed over.
std::optional<std::size_t> consumer_of(std::span<const Command> commands, std::size_t index,
                                       const std::vector<bool>& gone = {});

}  // namespace tape

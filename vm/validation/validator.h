// Checks the rules of tape.fbs. A tape that passes validate(), and whose commands pass check_sizes()
// for some values of its symbols, cannot make a back end reach outside its buffers under those values.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The most commands that a function may have once its calls are expanded.
inline constexpr std::size_t kMaxExpandedCommands = 1U << 20U;

/// Everything that does not depend on the values of symbols. Throws ErrorCode::BadTape.
void validate(const Tape& tape);

/// The rules for one kernel or composite, given a tape whose buffers and locations are valid.
void validate_kernel(const Kernel& kernel, const Tape& tape);

void validate_composite(const Composite& composite, const Tape& tape);

/// The command's own extents and views; not those of nested commands. Throws ErrorCode::BadTape.
void check_sizes(const Command& command, const Tape& tape, const SymbolValues& symbols);

}  // namespace tape

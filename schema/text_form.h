// A tape as editable text. Parsing what was printed gives the same tape. docs/tape-format.md has the grammar.
#pragma once

#include "schema/tape.h"

namespace tape {

std::string print_tape(const Tape& tape);

/// Errors give `file`, the line and the column. The result has not been validated.
Tape parse_tape(std::string_view text, const std::string& file = "<text>");

}  // namespace tape

// A tensor that is written out as text, as on a command line: 5, true, or [[1, 2], [3, 4.5]].
#pragma once

#include "base/host_tensor.h"

namespace tape {

/// Whether the text is a number, or starts as a list does.
bool looks_like_literal(std::string_view text);

/// It is i64 if every element is an integer or a truth value, and otherwise f64. Throws unless the lists nest
/// evenly.
HostTensor parse_literal(std::string_view text);

}  // namespace tape

// Turns the bytes of a text file into UTF-8.
#pragma once

#include "base/host_tensor.h"

namespace tape {

/// The text without its byte-order mark. The mark gives the encoding. Without one it is `encoding`, as iconv
/// names it, or UTF-8 if that is empty. Text that is already UTF-8 is checked, and not copied. `cure` ends
/// the message for bytes that are not valid.
SharedBytes decode_text(const SharedBytes& file, const std::string& encoding, std::string_view cure);

}  // namespace tape

// Unpacks gzip data.
#pragma once

#include <string>
#include <string_view>

namespace tape {

inline constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";

/// All of its members, joined. Throws if it is damaged or cut off.
std::string gunzipped(std::string_view file);

}  // namespace tape

// The standard library's .tl files, embedded at build time.
#pragma once

#include <string_view>

namespace tape::compiler {

/// The text of `name`.tl, or nothing if the library has no such file.
std::string_view library_source(std::string_view name);

}  // namespace tape::compiler

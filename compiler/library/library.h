// The standard library's .tl files, embedded at build time.
#pragma once

#include <array>
#include <string_view>

namespace tape::compiler {

/// The files that every program sees, in the order in which they run.
inline constexpr std::array kPreludeFiles = {"prelude", "indexing",      "selection", "layers",
                                             "images",  "interpolation", "numerics"};
/// The files that a program imports by name.
inline constexpr std::array kLibraryModules = {"nn", "optim", "linalg", "fft"};

/// The text of `name`.tl, or nothing if the library has no such file.
std::string_view library_source(std::string_view name);

}  // namespace tape::compiler

// The texts of the files in rules/, which are part of the library.
#pragma once

#include <span>
#include <string_view>
#include <utility>

namespace tape::compiler {

/// Each file's name and text.
std::span<const std::pair<std::string_view, std::string_view>> aten_rule_files();

}  // namespace tape::compiler

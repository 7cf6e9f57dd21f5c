// Lists of NAME=VALUE, as flags and options give them. Errors start with `what`.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tape {

using Dimensions = std::map<std::string, std::int64_t>;

std::map<std::string, std::string> parse_assignments(const std::vector<std::string>& items,
                                                     std::string_view what);
Dimensions parse_dimensions(const std::vector<std::string>& items, std::string_view what);

}  // namespace tape

#include "base/assignments.h"

#include <charconv>

#include "base/error.h"

namespace tape {

std::map<std::string, std::string> parse_assignments(const std::vector<std::string>& items,
                                                     std::string_view what) {
  std::map<std::string, std::string> values;
  for (const std::string& item : items) {
    const std::size_t mark = item.find('=');
    if (mark == 0 || mark == std::string::npos) {
      fail(ErrorCode::BadInput, "{} takes NAME=VALUE, not '{}'", what, item);
    }
    values[item.substr(0, mark)] = item.substr(mark + 1);
  }
  return values;
}

Dimensions parse_dimensions(const std::vector<std::string>& items, std::string_view what) {
  Dimensions dimensions;
  for (const auto& [name, text] : parse_assignments(items, what)) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), dimensions[name]);
    if (error != std::errc() || end != text.data() + text.size() || dimensions[name] < 0) {
      fail(ErrorCode::BadInput, "{} needs a whole number for {}, not '{}'", what, name, text);
    }
  }
  return dimensions;
}

}  // namespace tape

#include "base/error.h"

#include <algorithm>
#include <numeric>

namespace tape {
namespace {

/// Insertions, deletions, replacements and swaps of neighbours each count as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> older(to.size() + 1);
  std::vector<std::size_t> previous(to.size() + 1);
  std::vector<std::size_t> current(to.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replace = previous[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      current[j] = std::min({replace, previous[j] + 1, current[j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        current[j] = std::min(current[j], older[j - 2] + 1);
      }
    }
  }
  return current.back();
}

}  // namespace

void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

std::string to_string(const Location& location) {
  if (location.line == 0) {
    return location.file;
  }
  return fmt::format("{}:{}:{}", location.file, location.line, location.column);
}

std::string suggestion(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestName = 200;
  const std::string* nearest = nullptr;
  std::size_t least = name.size() <= kLongestName ? (name.size() + 1) / 3 + 1 : 0;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > name.size() + least || least == 0) {
      continue;
    }
    const std::size_t distance = edit_distance(name, candidate);
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : fmt::format("; did you mean '{}'?", *nearest);
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || code == 0x7f || character == '"' || character == '\\') {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += character;
    }
  }
  return result + '"';
}

}  // namespace tape

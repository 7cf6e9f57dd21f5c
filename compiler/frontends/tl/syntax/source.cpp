#include "compiler/frontends/tl/syntax/source.h"

#include <algorithm>

namespace tape::compiler {
namespace {

/// How much of a long line is shown on each side of the caret.
constexpr std::size_t kContext = 120;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80U; }

std::string_view line_before(const Place& place) {
  const std::string_view before = std::string_view(place.source->text).substr(0, place.offset);
  return before.substr(before.rfind('\n') + 1);
}

}  // namespace

Location Place::location() const {
  return {source->name, line,
          static_cast<std::uint32_t>(std::ranges::count_if(line_before(*this), starts_character) + 1), ""};
}

void fail_at(const Place& place, std::string_view message, std::string_view notes) {
  std::string_view before = line_before(place);
  before = before.substr(before.size() - std::min(before.size(), kContext));
  std::string_view after = std::string_view(place.source->text).substr(place.offset, kContext);
  after = after.substr(0, after.find_first_of("\r\n"));
  std::string line = std::string(before) + std::string(after);
  std::ranges::replace_if(
      line, [](unsigned char byte) { return byte < ' '; }, ' ');
  const std::string margin(std::ranges::count_if(before, starts_character), ' ');
  const Location location = place.location();
  throw Error(ErrorCode::BadSource,
              fmt::format("{}: {}\n    {}\n    {}^{}", to_string(location), message, line, margin, notes),
              location);
}

}  // namespace tape::compiler

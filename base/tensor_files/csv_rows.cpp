#include "base/tensor_files/csv_rows.h"

#include <algorithm>

#include "base/error.h"

namespace tape {
namespace {

bool ends_line(char character) { return character == '\n' || character == '\r'; }

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  while (text.starts_with(' ') || text.starts_with('\t') || text.starts_with(kNoBreakSpace)) {
    text.remove_prefix(text.starts_with(kNoBreakSpace) ? 2 : 1);
  }
  while (text.ends_with(' ') || text.ends_with('\t') || text.ends_with(kNoBreakSpace)) {
    text.remove_suffix(text.ends_with(kNoBreakSpace) ? 2 : 1);
  }
  return text;
}

}  // namespace

std::string_view after_line(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  // Python's csv module ends lines in the first way on Windows, unless it is told not to.
  for (const std::string_view end : {"\r\r\n", "\r\n", "\r", "\n"}) {
    if (text.starts_with(end)) {
      return text.substr(end.size());
    }
  }
  return text;
}

std::size_t CsvRows::end_of_cell(std::size_t from) const {
  while (from < rest_.size() && rest_[from] != separator_ && !ends_line(rest_[from])) {
    ++from;
  }
  return from;
}

std::string_view CsvRows::take(std::size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

std::string_view CsvRows::take_quoted(std::size_t opening) {
  std::size_t closing = rest_.find('"', opening + 1);
  while (closing != std::string_view::npos && rest_.substr(closing).starts_with("\"\"")) {
    closing = rest_.find('"', closing + 2);
  }
  if (closing == std::string_view::npos) {
    fail(ErrorCode::BadInput, "row {}: a quoted cell never ends", number_);
  }
  const std::string_view inside = rest_.substr(opening + 1, closing - opening - 1);
  const std::string_view whole = take(end_of_cell(closing));
  if (!trimmed(whole.substr(closing + 1)).empty()) {
    // The quotes are part of the text. Had they spanned lines, they would have swallowed rows.
    if (std::ranges::any_of(inside, ends_line)) {
      fail(ErrorCode::BadInput, "row {}: a quoted cell never ends", number_);
    }
    return trimmed(whole);
  }
  if (inside.find('"') == std::string_view::npos) {
    return trimmed(inside);
  }
  std::string& text = unescaped_.emplace_back();
  for (std::size_t at = 0; at < inside.size(); at += inside[at] == '"' ? 2 : 1) {
    text += inside[at];
  }
  return trimmed(text);
}

bool CsvRows::next() {
  cells_.clear();
  unescaped_.clear();
  width_ = 0;
  if (rest_.empty()) {
    return false;
  }
  ++number_;
  while (true) {
    if (separator_ == ' ') {
      // Spaces line columns up, so a run of them is one separator.
      take(std::min(rest_.find_first_not_of(' '), rest_.size()));
    }
    const std::size_t end = end_of_cell(0);
    const std::string_view bare = trimmed(rest_.substr(0, end));
    was_quoted_ = bare.starts_with('"');
    cells_.push_back(was_quoted_ ? take_quoted(bare.data() - rest_.data()) : bare);
    take(was_quoted_ ? 0 : end);
    width_ = cells_.back().empty() ? width_ : cells_.size();
    if (!rest_.starts_with(separator_)) {
      rest_ = after_line(rest_);
      return true;
    }
    take(1);
  }
}

bool CsvRows::next_filled() {
  while (next()) {
    if (!is_empty()) {
      return true;
    }
  }
  return false;
}

char likely_separator(std::string_view text, std::string_view candidates) {
  constexpr std::size_t kSampleBytes = 1U << 18U;
  std::vector<std::size_t> lines(candidates.size());
  std::string unquoted;
  for (bool in_quotes = false; const char character : text.substr(0, kSampleBytes)) {
    in_quotes = in_quotes != (character == '"');
    unquoted += in_quotes ? '"' : character;
  }
  for (std::string_view rest = unquoted; !rest.empty(); rest = after_line(rest)) {
    // A tab at either end of a line may be only padding.
    const std::string_view line = trimmed(rest.substr(0, rest.find_first_of("\r\n")));
    for (std::size_t kind = 0; kind < candidates.size(); ++kind) {
      lines[kind] += line.find(candidates[kind]) == std::string_view::npos ? 0 : 1;
    }
  }
  const auto most = std::ranges::max_element(lines);
  return *most == 0 ? '\0' : candidates[most - lines.begin()];
}

}  // namespace tape

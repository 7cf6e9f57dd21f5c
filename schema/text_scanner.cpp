#include "schema/text_scanner.h"

#include <algorithm>

#include "schema/text_form.h"

namespace tape {
namespace {

bool in_word(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         (character >= '0' && character <= '9') || character == '_' || character == '.';
}

std::optional<unsigned char> hex_byte(std::string_view digits) {
  unsigned char value = 0;
  if (digits.size() != 2 ||
      std::from_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr != digits.data() + 2) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

TextScanner::TextScanner(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {
  if (text_.starts_with("\xef\xbb\xbf")) {
    text_.remove_prefix(3);
  }
  take();
}

std::size_t TextScanner::token_length() const {
  const std::string_view rest = text_.substr(start_);
  if (rest.starts_with('"')) {
    const std::size_t end = rest.find_first_of("\"\n", 1);
    if (end == std::string_view::npos || rest[end] != '"') {
      fail("this string does not end on its line");
    }
    return end + 1;
  }
  if (rest.empty() || !in_word(rest[0])) {
    return rest.starts_with("->") ? 2 : std::min<std::size_t>(rest.size(), 1);
  }
  const bool number = rest[0] >= '0' && rest[0] <= '9';
  std::size_t length = 1;
  while (length < rest.size() && (in_word(rest[length]) || (number && rest[length - 1] == 'e' &&
                                                            (rest[length] == '-' || rest[length] == '+')))) {
    ++length;
  }
  return length;
}

std::string_view TextScanner::take() {
  const std::string_view taken = token_;
  start_ += token_.size();
  while ((start_ = std::min(text_.find_first_not_of(" \t\r\n", start_), text_.size())) < text_.size() &&
         text_[start_] == '#') {
    start_ = text_.find_first_of("\r\n", start_);
  }
  token_ = text_.substr(start_, token_length());
  return taken;
}

bool TextScanner::accept(std::string_view token) {
  const bool found = token_ == token;
  if (found) {
    take();
  }
  return found;
}

void TextScanner::expect(std::string_view token) {
  if (!accept(token)) {
    unexpected(fmt::format("'{}'", token));
  }
}

std::string TextScanner::string() {
  if (!at_string()) {
    unexpected("a string");
  }
  std::string text;
  for (std::size_t at = 1; at + 1 < token_.size(); ++at) {
    if (token_[at] != '\\') {
      text += token_[at];
      continue;
    }
    const std::optional<unsigned char> code = hex_byte(token_.substr(at + 2, 2));
    if (token_[at + 1] != 'x' || !code) {
      fail("the only escape is \\x and two hex digits");
    }
    text += static_cast<char>(*code);
    at += 3;
  }
  take();
  return text;
}

void TextScanner::hex(std::span<std::byte> bytes) {
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    const std::optional<unsigned char> code = hex_byte(token_.substr(1 + 2 * index, 2));
    if (!code) {
      unexpected("hex digits");
    }
    bytes[index] = std::byte{*code};
  }
  take();
}

void TextScanner::fail(std::string_view message) const {
  const std::string_view before = text_.substr(0, start_);
  const Location location{file_, static_cast<std::uint32_t>(std::ranges::count(before, '\n') + 1),
                          static_cast<std::uint32_t>(start_ - (before.rfind('\n') + 1) + 1), ""};
  throw Error(ErrorCode::BadTape, fmt::format("{}: {}", to_string(location), message), location);
}

void TextScanner::unexpected(std::string_view wanted) const {
  fail(fmt::format("expected {}, found {}", wanted,
                   at_end() ? "the end of the file" : quote(token_.substr(0, 40))));
}

}  // namespace tape

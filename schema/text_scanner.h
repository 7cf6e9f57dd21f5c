// Splits the text form into words, numbers, strings and marks. `#` starts a comment.
#pragma once

#include <charconv>
#include <optional>
#include <span>

#include "base/error.h"

namespace tape {

class TextScanner {
 public:
  TextScanner(std::string_view text, std::string file);

  bool at_end() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);

  bool at_string() const { return token_.starts_with('"'); }
  bool at_number() const { return !at_end() && token_[0] >= '0' && token_[0] <= '9'; }
  std::string string();
  /// Reads a string of hex digits that exactly fills `bytes`.
  void hex(std::span<std::byte> bytes);

  template <typename Number>
  Number number() {
    std::string text = accept("-") ? "-" : "";
    text += token_;
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      unexpected("a number in range");
    }
    take();
    return value;
  }

  /// These throw an error at the token that comes next.
  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void unexpected(std::string_view wanted) const;

 private:
  std::size_t token_length() const;

  std::string_view text_;
  std::string file_;
  std::string_view token_;
  std::size_t start_ = 0;
};

}  // namespace tape

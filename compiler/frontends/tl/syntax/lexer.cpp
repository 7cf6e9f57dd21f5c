#include "compiler/frontends/tl/syntax/lexer.h"

#include <algorithm>
#include <array>

namespace tape::compiler {
namespace {

using TokenKind = Token::Kind;

constexpr std::array<std::string_view, 16> kKeywords = {"and", "as",  "assert", "const",  "else", "export",
                                                        "fn",  "for", "if",     "import", "in",   "module",
                                                        "not", "or",  "return", "while"};
constexpr std::array<std::string_view, 14> kLongMarks = {
    "...", "->", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/="};
constexpr std::string_view kShortMarks = "()[]{},.:;=+-*/%@<>&|^~";
constexpr std::size_t kMaxSourceBytes = 64U << 20U;

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool in_name(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         character == '_' || is_digit(character);
}

class Lexer {
 public:
  explicit Lexer(const Source& source) : text_(source.text), here_{&source, 0, 1} {}

  std::vector<Token> run() {
    if (text_.size() > kMaxSourceBytes) {
      fail_at(here_, fmt::format("a source file has at most {} bytes", kMaxSourceBytes));
    }
    while (here_.offset < text_.size()) {
      here_.offset += static_cast<std::uint32_t>(scan(text_.substr(here_.offset)));
    }
    if (!open_.empty()) {
      fail_at(open_.back(), fmt::format("this '{}' is never closed", text_[open_.back().offset]));
    }
    add(TokenKind::End, "");
    return std::move(tokens_);
  }

 private:
  std::size_t add(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), here_});
    return text.size();
  }

  /// Gives the number of bytes that it has dealt with.
  std::size_t scan(std::string_view rest) {
    const char first = rest[0];
    if (first == '\n') {
      if (open_.empty() || text_[open_.back().offset] == '{') {
        add(TokenKind::LineEnd, "\n");
      }
      ++here_.line;
      return 1;
    }
    if (first == ' ' || first == '\t' || first == '\r') {
      return 1;
    }
    if (first == '#') {
      return std::min(rest.find('\n'), rest.size());
    }
    if (is_digit(first) || (first == '.' && rest.size() > 1 && is_digit(rest[1]))) {
      return number(rest);
    }
    if (in_name(first)) {
      const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, in_name));
      return add(std::ranges::count(kKeywords, name) > 0 ? TokenKind::Keyword : TokenKind::Name, name);
    }
    return first == '"' || first == '\'' ? string(rest) : mark(rest);
  }

  std::size_t number(std::string_view rest) {
    std::size_t length = 1;
    while (length < rest.size() && (in_name(rest[length]) || rest[length] == '.' ||
                                    ((rest[length] == '-' || rest[length] == '+') &&
                                     (rest[length - 1] == 'e' || rest[length - 1] == 'E')))) {
      ++length;
    }
    return add(TokenKind::Number, rest.substr(0, length));
  }

  std::size_t string(std::string_view rest) {
    std::string text;
    for (std::size_t at = 1; at < rest.size() && rest[at] != '\n'; ++at) {
      if (rest[at] == rest[0]) {
        add(TokenKind::String, text);
        return at + 1;
      }
      const bool escaped = rest[at] == '\\' && at + 1 < rest.size() && rest[at + 1] != '\n';
      at += escaped ? 1 : 0;
      text += escaped && rest[at] == 'n' ? '\n' : rest[at];
    }
    fail_at(here_, "this string does not end on its line");
  }

  std::size_t mark(std::string_view rest) {
    const auto* found =
        std::ranges::find_if(kLongMarks, [&](std::string_view each) { return rest.starts_with(each); });
    if (found != kLongMarks.end()) {
      return add(TokenKind::Mark, *found);
    }
    const std::size_t kind = kShortMarks.find(rest[0]);
    if (kind == std::string_view::npos) {
      fail_at(
          here_,
          rest[0] > ' ' && rest[0] <= '~'
              ? fmt::format("'{}' has no meaning here", rest[0])
              : fmt::format(
                    "the byte {:#04x} has no meaning here; outside strings and comments a source is ASCII",
                    static_cast<unsigned char>(rest[0])));
    }
    constexpr std::size_t kBrackets = 6;
    if (kind < kBrackets && kind % 2 == 0) {
      open_.push_back(here_);
    } else if (kind < kBrackets) {
      if (open_.empty()) {
        fail_at(here_, fmt::format("this '{}' closes nothing", rest[0]));
      }
      if (text_[open_.back().offset] != kShortMarks[kind - 1]) {
        fail_at(open_.back(), fmt::format("this '{}' is not closed before the '{}' on line {}",
                                          text_[open_.back().offset], rest[0], here_.line));
      }
      open_.pop_back();
    }
    return add(rest[0] != ';' ? TokenKind::Mark : TokenKind::LineEnd, rest.substr(0, 1));
  }

  std::string_view text_;
  Place here_;
  std::vector<Place> open_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(const Source& source) { return Lexer(source).run(); }

}  // namespace tape::compiler

#include "tests/simulator/syntax.h"

#include <cctype>
#include <sstream>
#include <utility>

namespace tape::simulator {
namespace {

/// A word may hold `::`, and a negative number is one word. Line ends are tokens.
Tokens tokens_of(std::string_view text) {
  const auto in_word = [&](std::size_t at) {
    return std::isalnum(text[at]) != 0 ||
           std::string_view("_$%.-").find(text[at]) != std::string_view::npos || text.substr(at, 2) == "::" ||
           (at > 0 && text.substr(at - 1, 2) == "::");
  };
  Tokens tokens;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text.substr(at, 2) == "//") {
      end = text.find('\n', at);
      continue;
    }
    while (in_word(at) && end < text.size() && in_word(end)) {
      ++end;
    }
    if (text[at] == '\n' || std::isgraph(text[at]) != 0) {
      tokens.emplace_back(text.substr(at, end - at));
    }
  }
  return tokens;
}

bool ends_with_its_line(const Tokens& statement) {
  return !statement.empty() &&
         (statement[0] == ".version" || statement[0] == ".target" || statement[0] == ".address_size");
}

}  // namespace

std::vector<Tokens> statements_of(std::string_view ptx) {
  std::vector<Tokens> statements;
  Tokens open;
  for (std::string& token : tokens_of(ptx)) {
    const bool is_heading = std::ranges::count(open, ".entry") + std::ranges::count(open, ".func") > 0;
    if (token == "\n") {
      open.resize(ends_with_its_line(open) ? 0 : open.size());
      continue;
    }
    if (token == "{" && is_heading) {
      open.push_back(token);
    } else if (token != ";") {
      open.push_back(token);
      if (token != ":" && (open.size() > 1 || (token != "{" && token != "}"))) {
        continue;
      }
    }
    if (!open.empty()) {
      statements.push_back(std::exchange(open, {}));
    }
  }
  return statements;
}

Statement::Statement(const Tokens& tokens) {
  auto next = tokens.begin();
  if (*next == "@") {
    guard.negated = *++next == "!";
    next += guard.negated ? 1 : 0;
    guard.names = {*next++};
  }
  std::istringstream parts(*next++);
  std::getline(parts, opcode, '.');
  for (std::string part; std::getline(parts, part, '.');) {
    modifiers.push_back(part);
  }
  operands.resize(next == tokens.end() ? 0 : 1);
  for (int depth = 0; next != tokens.end(); ++next) {
    const char first = next->front();
    depth += (first == '{' || first == '(' ? 1 : 0) - (first == '}' || first == ')' ? 1 : 0);
    if (first == ',' && depth == 0) {
      operands.emplace_back();
    } else if (first == '+') {
      operands.back().offset += std::stoll(*++next, nullptr, 0);
    } else if (first == '!') {
      operands.back().negated = true;
    } else if (std::string_view("{}()[],|").find(first) == std::string_view::npos) {
      operands.back().names.push_back(*next);
    }
  }
}

}  // namespace tape::simulator

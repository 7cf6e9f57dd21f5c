// Splits .tl source into tokens. A line break ends a statement, except inside ( ) or [ ].
#pragma once

#include "compiler/frontends/tl/syntax/source.h"

namespace tape::compiler {

struct Token {
  enum class Kind : std::uint8_t { Name, Keyword, Number, String, Mark, LineEnd, End };
  Kind kind;
  /// A string's text has no quotes or escapes.
  std::string text;
  Place place;
};

/// The last token is End.
std::vector<Token> tokenize(const Source& source);

}  // namespace tape::compiler

// The syntax tree of a .tl file, and its parser. docs/language.md describes the language.
#pragma once

#include <memory>
#include <optional>

#include "compiler/frontends/tl/syntax/source.h"

namespace tape::compiler {

struct Definition;

struct Expression {
  enum class Kind : std::uint8_t {
    Absent,  // a part that was left out
    Number,  // text
    String,  // text
    Name,    // text
    Ellipsis,
    List,           // items; a tuple is a list too
    Comprehension,  // element, target, sequence, condition or Absent
    Unary,          // text, operand
    Binary,         // text, left, right
    Conditional,    // condition, if true, if false
    Attribute,      // text, object
    Index,          // object, indices...
    Slice,          // start, stop, step
    Call,           // callee, arguments...
    Keyword,        // text, value: a named argument
    Function,       // definition
  };

  Kind kind = Kind::Absent;
  Place place = {};
  std::string text = {};
  std::vector<Expression> parts = {};
  std::shared_ptr<const Definition> definition = {};
  int depth = 0;

  bool absent() const { return kind == Kind::Absent; }
};

struct Statement {
  enum class Kind : std::uint8_t {
    Evaluate,  // expression
    Assign,    // target, value
    Return,    // value or Absent
    If,        // condition; body, alternative
    While,     // condition; body. In this and the next, `name` is the flag that ends the loop, if it has one
    For,       // target, sequence; body
    Break,     // this and the next last only until their loop has been parsed
    Continue,
    Assert,  // condition, message or Absent
    Import,  // name, String or Name of the file, or a List of one expression that gives its path
    Const,   // name, default value
    Dim,     // name, lower bound or Absent, upper bound
    Export,  // Function
  };

  Kind kind = Kind::Evaluate;
  Place place = {};
  std::vector<Expression> parts = {};
  std::string name = {};
  std::vector<Statement> body = {};
  std::vector<Statement> alternative = {};
};

using Statements = std::vector<Statement>;

struct Parameter {
  std::string name;
  Place place;
  /// Whether it takes all further unnamed arguments, as a list.
  bool variadic = false;
  Expression type = {};
  Expression default_value = {};
};

/// A function, or a module, whose body runs once for each instance.
struct Definition {
  std::string name;
  Place place;
  bool is_module = false;
  std::vector<Parameter> parameters = {};
  std::vector<Parameter> results = {};
  Statements body = {};
};

/// The tree points into `source`.
Statements parse_source(const Source& source);

}  // namespace tape::compiler

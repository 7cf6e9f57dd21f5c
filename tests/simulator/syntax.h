// Splits PTX into statements.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace tape::simulator {

/// A register, a number or a symbol. One in braces or parentheses, or with a `|`, has several.
struct Operand {
  std::vector<std::string> names;
  /// As in [name + offset].
  std::int64_t offset = 0;
  bool negated = false;
};

/// The tokens of one instruction, declaration, label or brace. A function's heading ends before its brace.
using Tokens = std::vector<std::string>;

std::vector<Tokens> statements_of(std::string_view ptx);

/// An instruction, such as `@!%p1 add.rn.f32 %f1, %f2, %f3`.
struct Statement {
  explicit Statement(const Tokens& tokens);

  bool has(std::string_view modifier) const { return std::ranges::count(modifiers, modifier) > 0; }

  Operand guard;
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Operand> operands;
};

}  // namespace tape::simulator

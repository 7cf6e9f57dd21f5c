// Seeded, valid random programs.
#pragma once

#include "base/assignments.h"

namespace tape::fuzz {

/// Defines the value v`number`, from earlier ones.
struct Definition {
  int number;
  /// As a signature gives it.
  std::string type;
  /// Statements of the language, or nothing for an input.
  std::string code = {};
  std::vector<int> uses = {};
  /// A line for the top level, if it needs one.
  std::string declaration = {};
};

struct RandomProgram {
  std::vector<Definition> definitions;
  std::vector<int> outputs;
  Dimensions dimensions;

  std::string source() const;
  /// Without what no output needs.
  RandomProgram pruned() const;
};

RandomProgram random_program(std::uint64_t seed);

}  // namespace tape::fuzz

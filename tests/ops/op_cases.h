// The table of op cases. One row drives the comparison of each back end with the reference, the check of
// its gradient by finite differences, and the compiling of its GPU kernels.
#pragma once

#include "tests/support/harness.h"

namespace tape::test {

enum class Types : std::uint8_t {
  Floats,      // each float type, with gradients
  NoGradient,  // each float type
  Integers,    // each integer type
  Large,       // f32 and bf16, with gradients
};

struct OpCase {
  std::string name;
  /// Of type T. The symbols n and m are 7 and 12.
  std::string inputs;
  std::string expression;
  Types types = Types::Floats;
  /// The longest sum behind one element of the result or of a gradient.
  std::int64_t sum_length = 1;
  /// The range of the inputs of type T. Any other integer input lies in [0, 5).
  double low = -2;
  double high = 2;

  bool has_gradient() const { return types == Types::Floats || types == Types::Large; }
  std::vector<DType> dtypes() const;
  /// Function 0 gives the expression as `result`. With a gradient, function 1 gives `loss`, a weighted sum
  /// of it, and `d_x` for each float input x.
  compiler::Model model(DType type) const;
  NamedTensors sample_inputs(const compiler::Model& model) const;
};

const std::vector<OpCase>& op_cases();
/// Some of those.
std::vector<OpCase> indexing_cases();
std::vector<OpCase> image_cases();
std::vector<OpCase> attention_cases();
std::vector<OpCase> control_cases();
const SymbolValues& op_case_symbols();

inline std::ostream& operator<<(std::ostream& out, const OpCase& row) { return out << row.expression; }

}  // namespace tape::test

// The text of a wgmma instruction, whose list of registers depends on its width.
#pragma once

#include <string>

#include "base/dtype.h"

namespace tape::cuda {

struct WgmmaForm {
  /// Of both operands. F32 stands for TF32.
  DType type;
  int columns;
  /// Whether the right operand's lines run along its columns, and not along the depth.
  bool n_major = false;
  bool left_in_registers = false;

  auto operator<=>(const WgmmaForm&) const = default;
};

/// Defines `template <int Adds = 1> multiply(sums, left, right)`: one instruction, which takes 32 bytes of
/// the depth. Unless it `Adds`, it replaces the sums. An operand is a descriptor, or four registers.
const std::string& wgmma_source(const WgmmaForm& form);

}  // namespace tape::cuda

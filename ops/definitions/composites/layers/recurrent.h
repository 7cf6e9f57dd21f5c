// One direction of a recurrent layer, and its gradient, with PyTorch's cells and order of gates. The inputs'
// share of the gates is a plain matmul, and so is the weight's gradient: both stay outside. All views are
// dense.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (projected [steps, batch, gates * size], weight [gates * size, size], bias [gates * size],
///  start [states, batch, size], [I64 lengths [batch]])
///   -> (outputs [steps, batch, size], end [states, batch, size], [hidden], [olds])
///
/// The first three inputs have one float type, and the states may have another. Each step forms the state's
/// share of the gates, hidden = state[0] @ weight.T + bias, and its cell gives the next state from that and
/// from `projected`. The output is the new state[0]. From its length on, a sequence keeps its state and gives
/// zeros. For the gradient, `hidden` is like `projected`, and `olds`, [states, steps, batch, size], has the
/// state before each step.
inline constexpr std::string_view kRecurrent = "recurrent";

/// (projected, weight, hidden, olds, the outputs' gradient, the end's, [lengths])
///   -> (the gradient of projected, of start, [of hidden])
inline constexpr std::string_view kRecurrentGradient = "recurrent_gradient";

enum class RecurrentCell : std::uint8_t { Tanh, Relu, Gru, Lstm };

struct RecurrentSettings {
  /// The attribute is "tanh", "relu", "gru" or "lstm".
  RecurrentCell cell = RecurrentCell::Tanh;
  /// Whether it starts at the last step.
  bool reverse = false;

  static RecurrentSettings of(const Attributes& attributes);
  static RecurrentSettings of(const Composite& composite) { return of(composite.attributes); }

  std::int64_t gates() const { return cell == RecurrentCell::Lstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1; }
  std::int64_t states() const { return cell == RecurrentCell::Lstm ? 2 : 1; }
};

/// Where the lengths are among the inputs, if they are given.
inline std::size_t lengths_input_of(std::string_view name) { return name == kRecurrent ? 4 : 6; }

}  // namespace tape

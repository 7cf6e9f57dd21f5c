#include "ops/definitions/composites/layers/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

/// One unit at one step: the two shares of up to four gates, and up to two states. The cell's gradient comes
/// from forward-mode differentiation, and so shares no formula with the compiler's.
constexpr std::size_t kHiddenShare = 4;
constexpr std::size_t kOldStates = 8;
using UnitInputs = std::array<double, 10>;

struct Dual {
  double value = 0;
  double slope = 0;

  Dual operator+(Dual other) const { return {value + other.value, slope + other.slope}; }
  Dual operator-(Dual other) const { return {value - other.value, slope - other.slope}; }
  Dual operator*(Dual other) const {
    return {value * other.value, slope * other.value + value * other.slope};
  }
  Dual tanh() const { return {std::tanh(value), slope * (1 - std::tanh(value) * std::tanh(value))}; }
  Dual relu() const { return value <= 0 ? Dual() : *this; }
  Dual sigmoid() const {
    const double result = 1 / (1 + std::exp(-value));
    return {result, slope * result * (1 - result)};
  }
};

/// The new states, with their slopes along input `varied`.
std::array<Dual, 2> next_states(RecurrentCell cell, const UnitInputs& inputs, std::size_t varied = 0) {
  const auto input = [&](std::size_t index) { return Dual{inputs[index], index == varied ? 1.0 : 0.0}; };
  const auto gate = [&](std::size_t number) { return input(number) + input(kHiddenShare + number); };
  if (cell == RecurrentCell::Lstm) {
    const Dual memory = gate(1).sigmoid() * input(kOldStates + 1) + gate(0).sigmoid() * gate(2).tanh();
    return {gate(3).sigmoid() * memory.tanh(), memory};
  }
  if (cell == RecurrentCell::Gru) {
    const Dual candidate = (input(2) + gate(0).sigmoid() * input(kHiddenShare + 2)).tanh();
    return {(Dual{1} - gate(1).sigmoid()) * candidate + gate(1).sigmoid() * input(kOldStates)};
  }
  return {cell == RecurrentCell::Tanh ? gate(0).tanh() : gate(0).relu()};
}

class RecurrentLoops {
 public:
  explicit RecurrentLoops(const CompositeCall& call)
      : call_(call),
        settings_(RecurrentSettings::of(call.node.attributes)),
        steps_(call.inputs[0].shape[0]),
        batch_(call.inputs[0].shape[1]),
        size_(call.inputs[1].shape[1]),
        rows_(size_ * settings_.gates()) {}

  void forward() const {
    const Dense<Cell>& state = call_.results[1];
    Cell* const hidden = call_.results[2].cells;
    Cell* const olds = call_.results[3].cells;
    std::copy_n(call_.inputs[3].cells, count_of(state.shape), state.cells);
    for_each_step(settings_.reverse, [&](std::int64_t item, std::int64_t sequence, bool going) {
      for (std::int64_t part = 0; part < settings_.states(); ++part) {
        std::copy_n(state_of(state, part, sequence), size_, olds + (part * steps_ * batch_ + item) * size_);
      }
      for (std::int64_t row = 0; row < rows_; ++row) {
        hidden[item * rows_ + row] = std::bit_cast<Cell>(real(call_.inputs[2].cells[row]) +
                                                         dot_cells(weights(row), olds + item * size_, size_));
      }
      for (std::int64_t unit = 0; going && unit < size_; ++unit) {
        const std::array<Dual, 2> next = next_states(settings_.cell, inputs_of(item, unit, hidden, olds));
        for (std::int64_t part = 0; part < settings_.states(); ++part) {
          state_of(state, part, sequence)[unit] = std::bit_cast<Cell>(next[part].value);
        }
        call_.results[0].cells[item * size_ + unit] = std::bit_cast<Cell>(next[0].value);
      }
    });
  }

  void backward() const {
    const Dense<Cell>& state = call_.results[1];
    std::copy_n(call_.inputs[5].cells, count_of(state.shape), state.cells);
    for_each_step(!settings_.reverse, [&](std::int64_t item, std::int64_t sequence, bool going) {
      for (std::int64_t unit = 0; going && unit < size_; ++unit) {
        step_back(item, sequence, unit);
      }
      for (std::int64_t row = 0; going && row < rows_; ++row) {
        add_scaled(state_of(state, 0, sequence), real(call_.results[2].cells[item * rows_ + row]),
                   weights(row), size_);
      }
    });
  }

 private:
  static double real(Cell cell) { return std::bit_cast<double>(cell); }
  const Cell* weights(std::int64_t row) const { return call_.inputs[1].cells + row * size_; }
  Cell* state_of(const Dense<Cell>& states, std::int64_t part, std::int64_t sequence) const {
    return states.cells + (part * batch_ + sequence) * size_;
  }

  /// An item is one step of one sequence.
  template <typename Visit>
  void for_each_step(bool backwards, const Visit& visit) const {
    const bool has_lengths = call_.inputs.size() > lengths_input_of(call_.node.name);
    for (std::int64_t sequence = 0; sequence < batch_; ++sequence) {
      for (std::int64_t count = 0; count < steps_; ++count) {
        const std::int64_t step = backwards ? steps_ - 1 - count : count;
        visit(step * batch_ + sequence, sequence,
              !has_lengths || step < static_cast<std::int64_t>(call_.inputs.back().cells[sequence]));
      }
    }
  }

  UnitInputs inputs_of(std::int64_t item, std::int64_t unit, const Cell* hidden, const Cell* olds) const {
    UnitInputs inputs{};
    for (std::int64_t gate = 0; gate < settings_.gates(); ++gate) {
      inputs[gate] = real(call_.inputs[0].cells[item * rows_ + gate * size_ + unit]);
      inputs[kHiddenShare + gate] = real(hidden[item * rows_ + gate * size_ + unit]);
    }
    for (std::int64_t part = 0; part < settings_.states(); ++part) {
      inputs[kOldStates + part] = real(olds[(part * steps_ * batch_ + item) * size_ + unit]);
    }
    return inputs;
  }

  void step_back(std::int64_t item, std::int64_t sequence, std::int64_t unit) const {
    const UnitInputs inputs = inputs_of(item, unit, call_.inputs[2].cells, call_.inputs[3].cells);
    const auto carried = [&](std::int64_t part) -> Cell& {
      return state_of(call_.results[1], part, sequence)[unit];
    };
    const double first = real(carried(0)) + real(call_.inputs[4].cells[item * size_ + unit]);
    const double second = settings_.states() == 2 ? real(carried(1)) : 0;
    const auto gradient = [&](std::size_t varied) {
      const std::array<Dual, 2> next = next_states(settings_.cell, inputs, varied);
      return std::bit_cast<Cell>(first * next[0].slope + second * next[1].slope);
    };
    for (std::int64_t gate = 0; gate < settings_.gates(); ++gate) {
      call_.results[0].cells[item * rows_ + gate * size_ + unit] = gradient(gate);
      call_.results[2].cells[item * rows_ + gate * size_ + unit] = gradient(kHiddenShare + gate);
    }
    for (std::int64_t part = 0; part < settings_.states(); ++part) {
      carried(part) = gradient(kOldStates + part);
    }
  }

  const CompositeCall& call_;
  RecurrentSettings settings_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t size_;
  std::int64_t rows_;
};

}  // namespace

std::vector<CompositeReference> recurrent_references() {
  return {{kRecurrent, [](const CompositeCall& call) { RecurrentLoops(call).forward(); }},
          {kRecurrentGradient, [](const CompositeCall& call) { RecurrentLoops(call).backward(); }}};
}

}  // namespace tape::compiler

#include "ops/definitions/composites/layers/recurrent.h"

#include <algorithm>
#include <array>

namespace tape {
namespace {

template <const std::string_view& kName>
OpResults recurrent_results(const TensorTypes& inputs, const Attributes& attributes) {
  const RecurrentSettings settings = RecurrentSettings::of(attributes);
  const std::size_t lengths = lengths_input_of(kName);
  check_input_count(inputs.size(), inputs.size() > lengths ? lengths + 1 : lengths);
  const DType type = inputs[0].type;
  const DType state_type = inputs[3].type;
  if (inputs[0].shape.size() != 3 || inputs[1].shape.size() != 2 || !is_float(type) ||
      !is_float(state_type)) {
    fail(ErrorCode::BadInput, "it needs a batch of sequences and a matrix, of floats, not {}",
         to_string(inputs));
  }
  const Size& steps = inputs[0].shape[0];
  const Size& batch = inputs[0].shape[1];
  const Size& size = inputs[1].shape[1];
  const Size rows = size * settings.gates();
  const TensorType gates{type, {steps, batch, rows}};
  const TensorType weight{type, {rows, size}};
  const TensorType state{state_type, {settings.states(), batch, size}};
  const TensorType outputs{state_type, {steps, batch, size}};
  const TensorType olds{state_type, {settings.states(), steps, batch, size}};
  TensorTypes wanted = kName == kRecurrent ? TensorTypes{gates, weight, {type, {rows}}, state}
                                           : TensorTypes{gates, weight, gates, olds, outputs, state};
  wanted.resize(inputs.size(), {DType::I64, {batch}});
  if (inputs != wanted) {
    fail(ErrorCode::BadInput, "it needs {}, not {}", to_string(wanted), to_string(inputs));
  }
  return {kName == kRecurrent ? TensorTypes{outputs, state, gates, olds} : TensorTypes{gates, state, gates}};
}

double recurrent_flops(const Composite& composite, const SymbolValues& symbols) {
  return 2 * static_cast<double>(product_of(composite.inputs[0].shape).evaluate(symbols)) *
         static_cast<double>(composite.inputs[1].shape[1].evaluate(symbols));
}

}  // namespace

RecurrentSettings RecurrentSettings::of(const Attributes& attributes) {
  constexpr std::array<std::string_view, 4> kCells = {"tanh", "relu", "gru", "lstm"};
  const auto* cell = std::ranges::find(kCells, attributes.text("cell"));
  if (cell == kCells.end()) {
    fail(ErrorCode::BadInput, "there is no cell {}", quote(attributes.text("cell")));
  }
  return {static_cast<RecurrentCell>(cell - kCells.begin()), attributes.flag("reverse")};
}

std::vector<OpDefinition> recurrent_definitions() {
  return {{.name = kRecurrent,
           .attributes = {"cell", "reverse"},
           .results = recurrent_results<kRecurrent>,
           .optional_results = 2,
           .flops = recurrent_flops},
          {.name = kRecurrentGradient,
           .attributes = {"cell", "reverse"},
           .results = recurrent_results<kRecurrentGradient>,
           .optional_results = 1,
           .flops = recurrent_flops}};
}

}  // namespace tape

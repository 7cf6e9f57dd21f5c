#include "ops/definitions/composites/layers/recurrent.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/unrolling.h"

namespace tape::compiler {
namespace {

Value sigmoid_of(Value value) { return map(Opcode::Sigmoid, {value}); }
Value tanh_of(Value value) { return map(Opcode::Tanh, {value}); }

Values unstacked(Value value) {
  Values items;
  for (std::int64_t index = 0; index < value.shape()[0].constant(); ++index) {
    items.push_back(item_of(value, index));
  }
  return items;
}

/// One step of a cell, in the compute type.
class CellStep {
 public:
  CellStep(RecurrentCell cell, Value projected, Value hidden, const Values& old)
      : cell_(cell),
        projected_(widened(projected)),
        hidden_(widened(hidden)),
        size_(old[0].shape()[1]),
        kept_(widened(old.back())) {}

  Values next() const {
    switch (cell_) {
      case RecurrentCell::Tanh: return {tanh_of(summed(0))};
      case RecurrentCell::Relu: return {map(Opcode::Relu, {summed(0)})};
      case RecurrentCell::Gru: return {(1 - gate(1)) * gru_candidate() + gate(1) * kept_};
      case RecurrentCell::Lstm: break;
    }
    const Value memory = gate(1) * kept_ + gate(0) * tanh_of(summed(2));
    return {gate(3) * tanh_of(memory), memory};
  }

  struct Backward {
    Value projected;
    Value hidden;
    /// What reaches the old state directly, and not through `hidden`.
    Values old;
  };

  Backward backward(const Values& incoming) const {
    const Value g = widened(incoming[0]);
    const Value none = zeros(g.graph(), g.tensor_type());
    const Values state = next();
    if (cell_ == RecurrentCell::Gru) {
      const Value candidate = gru_candidate();
      const Value through_candidate = g * (1 - gate(1)) * (1 - candidate * candidate);
      const Value reset = through_candidate * part(hidden_, 2) * slope(0);
      const Value update = g * (kept_ - candidate) * slope(1);
      return {concat({reset, update, through_candidate}, 1),
              concat({reset, update, through_candidate * gate(0)}, 1),
              {g * gate(1)}};
    }
    if (cell_ == RecurrentCell::Lstm) {
      const Value candidate = tanh_of(summed(2));
      const Value squashed = tanh_of(state[1]);
      const Value memory = widened(incoming[1]) + g * gate(3) * (1 - squashed * squashed);
      const Value gates = concat({memory * candidate * slope(0), memory * kept_ * slope(1),
                                  memory * gate(0) * (1 - candidate * candidate), g * squashed * slope(3)},
                                 1);
      return {gates, gates, {none, memory * gate(1)}};
    }
    const Value sums =
        cell_ == RecurrentCell::Tanh ? g * (1 - state[0] * state[0]) : where(less(none, state[0]), g, none);
    return {sums, sums, {none}};
  }

 private:
  Value part(Value gates, std::int64_t number) const { return narrow(gates, 1, size_ * number, size_); }
  Value summed(std::int64_t number) const { return part(projected_, number) + part(hidden_, number); }
  Value gate(std::int64_t number) const { return sigmoid_of(summed(number)); }
  Value slope(std::int64_t number) const { return gate(number) * (1 - gate(number)); }
  Value gru_candidate() const { return tanh_of(part(projected_, 2) + gate(0) * part(hidden_, 2)); }

  RecurrentCell cell_;
  Value projected_;
  Value hidden_;
  Size size_;
  /// The part of the old state that a gate lets through.
  Value kept_;
};

/// Chooses between what a sequence gives at a step, and what it gives once it has ended.
class SequenceEnds {
 public:
  SequenceEnds(const Node& node, const Values& inputs) {
    if (inputs.size() > lengths_input_of(node.name)) {
      lengths_ = unsqueeze(inputs.back(), -1);
    }
  }

  Value choose(Value step, Value going, Value ended) const {
    return lengths_ ? where(less(step, *lengths_), going, ended) : going;
  }
  Value or_zero(Value step, Value going) const { return choose(step, going, number(going, 0)); }

 private:
  std::optional<Value> lengths_;
};

Value step_numbers(Value sequence) { return iota(sequence.graph(), sequence.shape()[0]); }

Values decompose_recurrent(const Node& node, const Values& inputs) {
  const RecurrentSettings settings = RecurrentSettings::of(node.attributes);
  const SequenceEnds ends(node, inputs);
  const std::int64_t states = settings.states();
  const Values swept = sweep(
      unstacked(inputs[3]), {inputs[0], step_numbers(inputs[0])}, settings.reverse, [&](const Values& given) {
        const Values old(given.begin(), given.begin() + states);
        const Value step = given.back();
        const Value hidden = matmul(cast(old[0], inputs[1].type()), transpose(inputs[1])) + inputs[2];
        Values after = CellStep(settings.cell, given[states], hidden, old).next();
        const Value output = ends.or_zero(step, cast(after[0], old[0].type()));
        for (std::int64_t index = 0; index < states; ++index) {
          after[index] = ends.choose(step, cast(after[index], old[0].type()), old[index]);
        }
        after.insert(after.end(), {output, hidden});
        after.insert(after.end(), old.begin(), old.end());
        return after;
      });
  return {swept[states], stack({swept.begin(), swept.begin() + states}), swept[states + 1],
          stack({swept.end() - states, swept.end()})};
}

Values decompose_recurrent_gradient(const Node& node, const Values& inputs) {
  const RecurrentSettings settings = RecurrentSettings::of(node.attributes);
  const SequenceEnds ends(node, inputs);
  const std::int64_t states = settings.states();
  const DType type = inputs[0].type();
  Values sequences = unstacked(inputs[3]);
  sequences.insert(sequences.end(), {inputs[0], inputs[2], inputs[4], step_numbers(inputs[0])});
  const Values swept =
      sweep(unstacked(widened(inputs[5])), sequences, !settings.reverse, [&](const Values& given) {
        const auto items = given.begin() + 2 * states;
        const Value step = given.back();
        Values incoming(given.begin(), given.begin() + states);
        incoming[0] = incoming[0] + widened(items[2]);
        CellStep::Backward back =
            CellStep(settings.cell, items[0], items[1], {items - states, items}).backward(incoming);
        const Value hidden = ends.or_zero(step, cast(back.hidden, type));
        back.old[0] = back.old[0] + widened(matmul(hidden, inputs[1]));
        Values after;
        for (std::int64_t index = 0; index < states; ++index) {
          after.push_back(ends.choose(step, cast(back.old[index], given[index].type()), given[index]));
        }
        after.insert(after.end(), {ends.or_zero(step, cast(back.projected, type)), hidden});
        return after;
      });
  return {swept[states], stack({swept.begin(), swept.begin() + states}), swept[states + 1]};
}

std::optional<Gradients> recurrent_gradient(Value whole, const Gradients& incoming,
                                            const std::vector<bool>& wanted) {
  // Only a gradient of a gradient reaches what was saved for the first.
  if (incoming[2] || incoming[3]) {
    return std::nullopt;
  }
  const Node& node = whole.node();
  const Value olds = result_of(whole, 3);
  Values inputs = {whole.input(0), whole.input(1), result_of(whole, 2), olds};
  for (const std::size_t result : {0U, 1U}) {
    inputs.push_back(incoming[result] ? *incoming[result] : zeros(whole.graph(), node.results[result]));
  }
  if (wanted.size() > lengths_input_of(kRecurrent)) {
    inputs.push_back(whole.inputs().back());
  }
  const Values back = composite(kRecurrentGradient, inputs, node.attributes);
  // Every other cell only adds the two shares.
  const Value hidden = RecurrentSettings::of(node.attributes).cell == RecurrentCell::Gru ? back[2] : back[0];
  const auto as_rows = [](Value value) {
    return reshape(value, {value.shape()[0] * value.shape()[1], value.shape()[2]});
  };
  Gradients gradients = {back[0],
                         matmul(transpose(as_rows(hidden)), cast(as_rows(item_of(olds, 0)), hidden.type())),
                         reshape(sum(hidden, {0, 1}), whole.input(2).shape()), back[1]};
  gradients.resize(wanted.size());
  return gradients;
}

/// Takes (projected, weight, bias, start, [lengths]) of any float and integer types.
Values build_recurrent(std::string_view name, Values inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), inputs.size() == 5 ? 5 : 4);
  const DType type = promoted_float({inputs.begin(), inputs.begin() + 3});
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const bool keeps_type = index == 3 && is_float(inputs[index].type());
    inputs[index] = keeps_type ? inputs[index] : cast(inputs[index], index == 4 ? DType::I64 : type);
  }
  return composite(name, inputs, attributes);
}

bool has_one_step(Value whole) { return whole.input().shape()[0] == 1; }

}  // namespace

std::vector<CompositeRules> recurrent_rules() {
  return {
      {.name = kRecurrent,
       .decompose = decompose_recurrent,
       .gradient = recurrent_gradient,
       .build = build_recurrent,
       .is_inlined = has_one_step},
      {.name = kRecurrentGradient, .decompose = decompose_recurrent_gradient, .is_inlined = has_one_step}};
}

}  // namespace tape::compiler

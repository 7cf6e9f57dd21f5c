#include "ops/definitions/composites/layers/paged_attention.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {
namespace {

/// An online softmax, in a loop over slices of the keys that ends at the longest sequence. Memory is that of
/// one slice's scores. A slice that a token cannot see leaves its sums exactly as they were.
///
/// Values have the axes [tokens, key heads, heads for each, keys, size], with 1 where they do not vary.
class AttentionBySlices {
 public:
  AttentionBySlices(const Node& node, const Values& inputs)
      : settings_(PagedAttentionSettings::of(node.attributes)),
        inputs_(inputs),
        rows_{inputs[0].shape()[0], inputs[1].shape()[0],
              exact_quotient(inputs[0].shape()[1], inputs[1].shape()[0]).value_or(0), 1, 1},
        queries_(reshape(widened(inputs[0]), with_size(rows_, 4, inputs[0].shape()[2]))),
        positions_(for_each_token(inputs[5])) {}

  Value result() const {
    Graph& graph = queries_.graph();
    const Value last = reshape(reduce(Opcode::ReduceMaximum, positions_, {0}), {});
    const Value none = zeros(graph, {queries_.type(), rows_});
    // With a finite start, a token that has seen no key yet makes no NaN.
    const Value lowest = none + (none.type() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                           : std::numeric_limits<float>::lowest());
    const Values start = {less(number(last, -1), last), number(last, 0), lowest, none,
                          zeros(graph, {none.type(), with_size(rows_, 4, inputs_[2].shape()[2])})};
    const Values end = while_loop(start, [&](const Values& before) {
      const Value next = before[1] + kSlice;
      Values after = with_slice(before[1], before[2], before[3], before[4]);
      after.insert(after.begin(), {map(Opcode::LessEqual, {next, last}), next});
      return after;
    });
    return end[4] / end[3];
  }

 private:
  static constexpr std::int64_t kSlice = 64;

  static Value for_each_token(Value indices) {
    return reshape(cast(indices, DType::I64), {indices.shape()[0], 1, 1, 1, 1});
  }

  Value slots_of(Value keys) const {
    const Value table = inputs_[3];
    const Value page_size = dimension(keys.graph(), settings_.page_size);
    const Value entries = for_each_token(inputs_[4]) * dimension(keys.graph(), table.shape()[1]) +
                          map(Opcode::Divide, {keys, page_size});
    const Value pages = gather(reshape(table, {1, 1, 1, table.node().count(), 1}), entries, 3);
    return cast(pages, DType::I64) * page_size + map(Opcode::Remainder, {keys, page_size});
  }

  static Value rows_at(Value pool, Value slots) {
    const Sizes& shape = pool.shape();
    return widened(gather(reshape(pool, {1, shape[0], 1, shape[1], shape[2]}), slots, 3));
  }

  /// The running maximum, sum of weights and weighted sum of values, after the keys from `first` on.
  Values with_slice(Value first, Value top, Value total, Value mixed) const {
    const Value keys = first + iota_along(first.graph(), kSlice, 3, 5);
    Value visible = map(Opcode::LessEqual, {keys, positions_});
    if (settings_.window > 0) {
      visible = map(Opcode::And, {visible, less(positions_, keys + static_cast<double>(settings_.window))});
    }
    const Value slots = slots_of(keys);
    Value scores = sum(queries_ * rows_at(inputs_[1], slots), {4}) * settings_.scale;
    if (settings_.softcap > 0) {
      scores = map(Opcode::Tanh, {scores * (1 / settings_.softcap)}) * settings_.softcap;
    }
    scores = where(visible, scores, number(top, -std::numeric_limits<double>::infinity()));
    const Value new_top = map(Opcode::Maximum, {top, reduce(Opcode::ReduceMaximum, scores, {3})});
    const Value kept = where(equal(top, new_top), number(top, 1), map(Opcode::Exp, {top - new_top}));
    const Value weights = where(visible, map(Opcode::Exp, {scores - new_top}), number(top, 0));
    const Value terms = where(visible, weights * rows_at(inputs_[2], slots), number(top, 0));
    return {new_top, total * kept + sum(weights, {3}), mixed * kept + sum(terms, {3})};
  }

  PagedAttentionSettings settings_;
  const Values& inputs_;
  Sizes rows_;
  Value queries_;
  Value positions_;
};

Values decompose_paged_attention(const Node& node, const Values& inputs) {
  return {reshape(AttentionBySlices(node, inputs).result(), node.results[0].shape)};
}

Values build_paged_attention(std::string_view name, Values inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 6);
  const Size page_size = PagedAttentionSettings::of(attributes).page_size;
  if (inputs[1].rank() == 3 && inputs[3].rank() == 2) {
    const Sizes limits = {floor_divide(inputs[1].shape()[1], page_size.constant()), inputs[3].shape()[0],
                          inputs[3].shape()[1] * page_size};
    for (std::size_t index = 3; index < 6; ++index) {
      inputs[index] = cast(checked_index(inputs[index], limits[index - 3]), DType::I32);
    }
  }
  return composite(name, inputs, attributes);
}

}  // namespace

std::vector<CompositeRules> paged_attention_rules() {
  return {{.name = kPagedAttention, .decompose = decompose_paged_attention, .build = build_paged_attention}};
}

}  // namespace tape::compiler

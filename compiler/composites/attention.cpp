#include "ops/definitions/composites/layers/attention.h"

#include "compiler/composites/rules.h"

namespace tape::compiler {
namespace {

/// Works in [batch, key heads, rows, size], where the queries of the heads that share a key head are stacked.
class AttentionAsProducts {
 public:
  AttentionAsProducts(const Node& node, const Values& inputs)
      : settings_(AttentionSettings::of(node.attributes)),
        inputs_(inputs),
        scale_(settings_.scale),
        shape_(inputs[0].shape()),
        key_heads_(inputs[1].shape()[2]),
        slots_(inputs[1].shape()[1]),
        queries_(stacked(inputs[0])),
        keys_(transpose(widened(inputs[1]), 1, 2)),
        values_(transpose(widened(inputs[2]), 1, 2)) {}

  Values forward() const {
    const Value scores = masked_scores();
    const Value top = reduce(Opcode::ReduceMaximum, scores, {-1});
    const Value logsumexp = top + map(Opcode::Log, {sum(map(Opcode::Exp, {scores - top}), {-1})});
    return {unstacked(mixed(dropped(softmax(scores, -1, false)))),
            reshape(logsumexp, {shape_[0], shape_[2], shape_[1], 1})};
  }

  /// This uses neither the result nor the logsumexp, so that it can be differentiated by itself.
  Values gradients() const {
    const Value shares = softmax(masked_scores(), -1, false);
    const Value incoming = stacked(inputs_.back());
    const Value of_shares = dropped(matmul(incoming, transpose(valid(values_))));
    const Value of_scores = shares * (of_shares - sum(of_shares * shares, {-1})) * scale_;
    return {unstacked(matmul(of_scores, valid(keys_))),
            transpose(matmul(transpose(of_scores), queries_), 1, 2),
            transpose(matmul(transpose(dropped(shares)), incoming), 1, 2)};
  }

 private:
  Size rows() const { return *exact_quotient(shape_[2], key_heads_) * shape_[1]; }

  Value stacked(Value heads) const {
    return reshape(transpose(widened(heads), 1, 2), {shape_[0], key_heads_, rows(), heads.shape()[3]});
  }
  Value unstacked(Value value) const {
    return transpose(reshape(value, {shape_[0], shape_[2], shape_[1], value.shape()[3]}), 1, 2);
  }
  Value lengths(std::int64_t rank) const {
    return reshape(cast(inputs_[*settings_.lengths], DType::I64), with_size(Sizes(rank, 1), 0, shape_[0]));
  }

  /// What lies past a cache's length may be anything, and a share of 0 times an inf is NaN.
  Value valid(Value cache) const {
    return settings_.lengths
               ? where(less(iota_along(cache.graph(), slots_, 2, 4), lengths(4)), cache, number(cache, 0))
               : cache;
  }

  /// A lone query's products are reductions, which read a cache where it lies and in its own type.
  Value masked_scores() const {
    const Value products = shape_[1] == 1 ? sum(unsqueeze(queries_, 3) * unsqueeze(keys_, 2), {-1})
                                          : matmul(queries_, transpose(keys_));
    Value scores = reshape(products, {shape_[0], shape_[2], shape_[1], slots_}) * scale_;
    if (settings_.softcap > 0) {
      scores = map(Opcode::Tanh, {scores * (1 / settings_.softcap)}) * settings_.softcap;
    }
    scores = settings_.bias ? scores + widened(inputs_[*settings_.bias]) : scores;
    if (settings_.causal || settings_.lengths) {
      Graph& graph = scores.graph();
      const Value own = iota_along(graph, shape_[1], 2, 4) + 1;
      const Value seen = !settings_.lengths ? own
                         : settings_.causal ? lengths(4) + (own - dimension(graph, shape_[1]))
                                            : lengths(4);
      Value visible = less(iota(graph, slots_), seen);
      if (settings_.window > 0) {
        visible = map(Opcode::And,
                      {visible, less(seen, iota(graph, slots_) + dimension(graph, settings_.window) + 1)});
      }
      scores = where(visible, scores, number(scores, -std::numeric_limits<double>::infinity()));
    }
    return reshape(scores, {shape_[0], key_heads_, rows(), slots_});
  }

  Value dropped(Value shares) const {
    if (!settings_.noise) {
      return shares;
    }
    const Value noise = reshape(inputs_[*settings_.noise], {shape_[0], key_heads_, rows(), 1});
    Value bits = noise + cast(iota(noise.graph(), slots_), DType::U32) * number(noise, DropoutHash::kStep);
    for (const auto& [shift, factor] : DropoutHash::kRounds) {
      bits = map(Opcode::Xor, {bits, map(Opcode::ShiftRight, {bits, number(bits, shift)})}) *
             number(bits, factor);
    }
    return where(less(bits, number(bits, settings_.drop_below())), number(shares, 0),
                 shares * (1 / (1 - settings_.dropout)));
  }

  Value mixed(Value shares) const {
    if (shape_[1] != 1) {
      return matmul(shares, valid(values_));
    }
    Value terms = unsqueeze(shares, -1) * unsqueeze(values_, 2);
    if (settings_.lengths) {
      terms = where(less(iota_along(terms.graph(), slots_, 3, 5), lengths(5)), terms, number(terms, 0));
    }
    return reshape(sum(terms, {3}), with_size(shares.shape(), 3, values_.shape()[3]));
  }

  AttentionSettings settings_;
  const Values& inputs_;
  double scale_;
  Sizes shape_;
  Size key_heads_;
  Size slots_;
  Value queries_;
  Value keys_;
  Value values_;
};

Values decompose_attention(const Node& node, const Values& inputs) {
  const AttentionAsProducts products(node, inputs);
  return node.name == kAttentionGradient ? products.gradients() : products.forward();
}

/// Each query must see at least one key, and no more keys than there are.
Value checked_lengths(Value lengths, const Sizes& scores, bool causal) {
  if (!is_integer(lengths.type())) {
    fail(ErrorCode::BadInput, "the length must be an integer, not {}", describe(lengths));
  }
  const Size fewest = causal ? scores[2] : 1;
  const Value all = cast(lengths, DType::I64);
  const Value least = dimension(all.graph(), fewest);
  const Value checked = checked_index(all - least, scores[3] - fewest + 1) + least;
  return broadcast_to(cast(checked, DType::I32), {scores[0]});
}

Values build_attention(std::string_view name, Values inputs, const Attributes& attributes) {
  const AttentionSettings settings = AttentionSettings::of(attributes);
  check_input_count(inputs.size(), settings.inputs);
  const DType type = promoted_float({inputs[0], inputs[1], inputs[2]});
  check_attention_shapes(inputs[0].shape(), inputs[1].shape(), inputs[2].shape());
  const Sizes& shape = inputs[0].shape();
  const Sizes scores = {shape[0], shape[2], shape[1], inputs[1].shape()[1]};
  if (scores[3] == 0) {
    return {zeros(inputs[0].graph(), {type, with_size(shape, 3, inputs[2].shape()[3])})};
  }
  for (Value& input : std::span(inputs).first(3)) {
    input = cast(input, type);
  }
  if (settings.bias) {
    inputs[*settings.bias] = broadcast_to(cast(inputs[*settings.bias], type), scores);
  }
  if (settings.lengths) {
    inputs[*settings.lengths] = checked_lengths(inputs[*settings.lengths], scores, settings.causal);
  }
  return composite(name, inputs, settings.attributes());
}

std::optional<Gradients> attention_gradient(Value whole, const Gradients& incoming,
                                            const std::vector<bool>& wanted) {
  const AttentionSettings settings = AttentionSettings::of(whole.node().attributes);
  // The gradient op has none for the bias, and takes none from the logsumexp.
  if ((settings.bias && wanted[*settings.bias]) || !incoming[0] || incoming[1]) {
    return std::nullopt;
  }
  Values inputs = whole.inputs();
  inputs.insert(inputs.end(), {result_of(whole, 0), result_of(whole, 1), *incoming[0]});
  const Values results = composite(kAttentionGradient, inputs, whole.node().attributes);
  Gradients all(results.begin(), results.end());
  all.resize(wanted.size());
  return all;
}

}  // namespace

std::vector<CompositeRules> attention_rules() {
  return {{.name = kAttention,
           .decompose = decompose_attention,
           .gradient = attention_gradient,
           .build = build_attention,
           .narrowing = Narrowing::Always},
          {.name = kCappedAttention, .decompose = decompose_attention, .build = build_attention},
          {.name = kAttentionGradient, .decompose = decompose_attention}};
}

}  // namespace tape::compiler

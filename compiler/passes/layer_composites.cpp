#include "compiler/passes/layer_composites.h"

#include <algorithm>

#include "compiler/graph/builder.h"
#include "compiler/passes/ranks.h"
#include "ops/definitions/composites.h"

namespace tape::compiler {
namespace {

/// For each group, a convolution is result = patches @ weights.T, with a row for each pixel of the result.
class ConvolutionAsProduct {
 public:
  ConvolutionAsProduct(const Node& node, const Values& inputs)
      : settings_(ConvolutionSettings::of(node.numbers)) {
    const ConvolutionRoles roles = ConvolutionRoles::of(node.kind);
    const std::array shapes = {inputs[0].shape(), inputs[1].shape(), node.results[0].shape};
    images_ = shapes[roles.images];
    weights_ = shapes[roles.weights];
    result_ = shapes[roles.result];
  }

  Value forward(Value images, Value weights) const {
    return reshape(transpose(matmul(patches(images), transpose(filters(weights))), 0, 1), result_);
  }

  Value weight_gradient(Value gradient, Value images) const {
    return reshape(matmul(transpose(pixels(gradient)), patches(images)), weights_);
  }

  Value input_gradient(Value gradient, Value weights) const {
    const Value spread = reshape(
        matmul(pixels(widened(gradient)), filters(widened(weights))),
        {settings_.groups, result_[0], result_[1], result_[2], weights_[1], weights_[2], weights_[3]});
    const Value runs = reshape(permute(spread, {1, 2, 3, 0, 6, 4, 5}),
                               {result_[0], result_[1], result_[2], images_[3], weights_[1], weights_[2]});
    return slice(fold(fold(runs, padded()[2], along(1)), padded()[1], along(0)), margins(), Axes(4, 1),
                 images_);
  }

 private:
  Windows along(std::size_t axis) const {
    return {static_cast<std::int64_t>(axis) + 1, settings_.strides[axis], settings_.dilations[axis]};
  }
  Sizes margins() const { return {0, settings_.paddings[0], settings_.paddings[1], 0}; }
  Sizes padded() const {
    return {images_[0], images_[1] + margins()[1] * 2, images_[2] + margins()[2] * 2, images_[3]};
  }
  Size rows() const { return result_[0] * result_[1] * result_[2]; }
  Size depth() const { return weights_[1] * weights_[2] * weights_[3]; }
  Size group_outputs() const { return floor_divide(weights_[0], settings_.groups); }
  Value filters(Value weights) const {
    return reshape(weights, {settings_.groups, group_outputs(), depth()});
  }
  Value pixels(Value result) const {
    return transpose(reshape(result, {rows(), settings_.groups, group_outputs()}), 0, 1);
  }

  Value patches(Value images) const {
    const Value whole = pad(images, margins(), Axes(4, 1), padded(), Scalar::of(images.type(), 0));
    const Value runs = reshape(
        window(window(whole, weights_[1], along(0)), weights_[2], along(1)),
        {result_[0], result_[1], result_[2], settings_.groups, weights_[3], weights_[1], weights_[2]});
    return reshape(permute(runs, {3, 0, 1, 2, 5, 6, 4}), {settings_.groups, rows(), depth()});
  }

  ConvolutionSettings settings_;
  Sizes images_;
  Sizes weights_;
  Sizes result_;
};

/// Works in [batch, key heads, rows, size], where the queries of the heads that share a key head are stacked.
class AttentionAsProducts {
 public:
  AttentionAsProducts(const Node& node, const Values& inputs)
      : settings_(AttentionSettings::of(node.numbers)),
        inputs_(inputs),
        scale_(node.value.as<double>()),
        shape_(inputs[0].shape()),
        key_heads_(inputs[1].shape()[2]),
        slots_(inputs[1].shape()[1]),
        queries_(stacked(inputs[0])),
        keys_(transpose(widened(inputs[1]), 1, 2)),
        values_(transpose(widened(inputs[2]), 1, 2)) {}

  Values forward() const {
    const Value scores = masked_scores();
    const Value top = reduce(Opcode::ReduceMaximum, scores, {-1});
    const Value totals = top + map(Opcode::Log, {sum(map(Opcode::Exp, {scores - top}), {-1})});
    return {unstacked(mixed(softmax(scores, -1, false))),
            reshape(totals, {shape_[0], shape_[2], shape_[1], 1})};
  }

  /// This uses neither the result nor the totals, so that it can be differentiated by itself.
  Values gradients() const {
    const Value shares = softmax(masked_scores(), -1, false);
    const Value incoming = stacked(inputs_.back());
    const Value of_shares = matmul(incoming, transpose(values_));
    const Value of_scores = shares * (of_shares - sum(of_shares * shares, {-1})) * scale_;
    return {unstacked(matmul(of_scores, keys_)), transpose(matmul(transpose(of_scores), queries_), 1, 2),
            transpose(matmul(transpose(shares), incoming), 1, 2)};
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

  /// A lone query's products are reductions, which read a cache where it lies and in its own type.
  Value masked_scores() const {
    const Value products = shape_[1] == 1 ? sum(unsqueeze(queries_, 3) * unsqueeze(keys_, 2), {-1})
                                          : matmul(queries_, transpose(keys_));
    Value scores = reshape(products, {shape_[0], shape_[2], shape_[1], slots_}) * scale_;
    scores = settings_.bias ? scores + widened(inputs_[*settings_.bias]) : scores;
    if (settings_.causal || settings_.lengths) {
      Graph& graph = scores.graph();
      const Value own = iota_along(graph, shape_[1], 2, 4) + 1;
      const Value seen = !settings_.lengths ? own
                         : settings_.causal ? lengths(4) + (own - dimension(graph, shape_[1]))
                                            : lengths(4);
      scores = where(less(iota(graph, slots_), seen), scores,
                     number(scores, -std::numeric_limits<double>::infinity()));
    }
    return reshape(scores, {shape_[0], key_heads_, rows(), slots_});
  }

  Value mixed(Value shares) const {
    if (shape_[1] != 1) {
      return matmul(shares, values_);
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

Values layer_results(const Node& node, const Values& inputs) {
  switch (node.kind) {
    case CompositeKind::Attention: return AttentionAsProducts(node, inputs).forward();
    case CompositeKind::AttentionGradient: return AttentionAsProducts(node, inputs).gradients();
    case CompositeKind::ConvolutionInputGradient:
      return {ConvolutionAsProduct(node, inputs).input_gradient(inputs[0], inputs[1])};
    case CompositeKind::ConvolutionWeightGradient:
      return {ConvolutionAsProduct(node, inputs).weight_gradient(inputs[0], inputs[1])};
    case CompositeKind::AllReduce:
    case CompositeKind::Broadcast:
    case CompositeKind::AllGather: return collective_alone(node, inputs);
    case CompositeKind::Convolution: break;
  }
  return {ConvolutionAsProduct(node, inputs).forward(inputs[0], inputs[1])};
}

}  // namespace

Values decomposed_layer(const Node& node, const Values& inputs) {
  Values results = layer_results(node, inputs);
  std::ranges::transform(results, node.results, results.begin(),
                         [](Value result, const TensorType& wanted) { return cast(result, wanted.type); });
  return results;
}

}  // namespace tape::compiler

#include "ops/definitions/composites/layers/pooling.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/searching.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

/// Moves between images and their windows, which are [batch, rows, columns, channels, taps].
class PoolingWindows {
 public:
  explicit PoolingWindows(const Node& node) : settings_(PoolingSettings::of(node.attributes)) {}

  Value taken(Value images, Scalar fill) const {
    Value runs = pad(images, starts(), Axes(4, 1), padded(images.shape()), fill);
    for (const std::int64_t axis : {1, 2}) {
      const PoolingAxis& own = settings_.axes[axis - 1];
      Sizes shape = with_size(runs.shape(), axis, own.windows);
      shape.push_back(own.window);
      runs = runs.graph().add({.op = Op::Window,
                               .type = runs.type(),
                               .shape = shape,
                               .inputs = {runs.id()},
                               .numbers = {axis, own.stride, own.dilation}});
    }
    return reshape(runs, with_taps(settings_.result_shape(images.shape()), {settings_.taps()}));
  }

  /// The transpose of that. `taps` may broadcast to the windows of a result of `shape`.
  Value added_back(Value taps, const Sizes& shape) const {
    Value runs = reshape(broadcast_to(taps, with_taps(shape, {settings_.taps()})),
                         with_taps(shape, {settings_.axes[0].window, settings_.axes[1].window}));
    for (const std::int64_t axis : {2, 1}) {
      const PoolingAxis& own = settings_.axes[axis - 1];
      runs = runs.graph().add(
          {.op = Op::Fold,
           .type = runs.type(),
           .shape = with_size({runs.shape().begin(), runs.shape().end() - 1}, axis, padded(shape)[axis]),
           .inputs = {runs.id()},
           .numbers = {axis, own.stride, own.dilation}});
    }
    return slice(runs, starts(), Axes(4, 1), settings_.image_shape(shape));
  }

  /// What an average divides by. It broadcasts to the result.
  Value divisors(Graph& graph, DType type) const {
    Value product = literal(graph, Scalar::of(type, 1));
    for (const std::int64_t axis : {1, 2}) {
      const PoolingAxis& own = settings_.axes[axis - 1];
      const Size first = own.padding - own.counted_before;
      const Size end = own.padding + own.length + own.counted_after;
      if (known_at_most(first, 0) && known_at_most(reach(own), end)) {
        product = product * cast(dimension(graph, own.window), type);
        continue;
      }
      const Value start = iota_along(graph, own.windows, axis, 4) * static_cast<double>(own.stride);
      const auto taps_before = [&](const Size& limit) {
        const Value room = map(Opcode::Relu, {dimension(graph, limit + own.dilation - 1) - start});
        return map(Opcode::Minimum, {map(Opcode::Divide, {room, dimension(graph, own.dilation)}),
                                     dimension(graph, own.window)});
      };
      product = product * cast(taps_before(end) - taps_before(first), type);
    }
    return product;
  }

  const PoolingSettings& settings() const { return settings_; }

 private:
  static Sizes with_taps(Sizes shape, const Sizes& taps) {
    shape.insert(shape.end(), taps.begin(), taps.end());
    return shape;
  }
  static Size reach(const PoolingAxis& axis) {
    return (axis.windows - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
  }

  Sizes starts() const { return {0, settings_.axes[0].padding, settings_.axes[1].padding, 0}; }
  Sizes padded(const Sizes& other) const {
    const auto along = [](const PoolingAxis& axis) {
      return maximum(reach(axis), axis.padding + axis.length);
    };
    return {other[0], along(settings_.axes[0]), along(settings_.axes[1]), other[3]};
  }

  PoolingSettings settings_;
};

Values decompose_max_pool(const Node& node, const Values& inputs) {
  const Value runs =
      PoolingWindows(node).taken(inputs[0], identity_of(Opcode::ReduceMaximum, inputs[0].type()));
  return {without_last(reduce(Opcode::ReduceMaximum, runs, {-1})),
          without_last(arg_extreme(Opcode::ReduceMaximum, runs, -1))};
}

Values decompose_max_pool_gradient(const Node& node, const Values& inputs) {
  const PoolingWindows windows(node);
  const Value gradient = unsqueeze(inputs[0], -1);
  const Value taps = cast(last_iota(gradient, windows.settings().taps()), DType::I32);
  const Value is_chosen = equal(taps, cast(unsqueeze(inputs[1], -1), DType::I32));
  return {windows.added_back(where(is_chosen, gradient, number(gradient, 0)), inputs[0].shape())};
}

Values decompose_average_pool(const Node& node, const Values& inputs) {
  const PoolingWindows windows(node);
  const Value images = widened(inputs[0]);
  const Value sums = without_last(sum(windows.taken(images, Scalar::of(images.type(), 0)), {-1}));
  return {sums / windows.divisors(images.graph(), images.type())};
}

Values decompose_average_pool_gradient(const Node& node, const Values& inputs) {
  const PoolingWindows windows(node);
  const Value gradient = widened(inputs[0]);
  return {windows.added_back(unsqueeze(gradient / windows.divisors(gradient.graph(), gradient.type()), -1),
                             gradient.shape())};
}

/// As in PyTorch, the first of equal elements takes all of the gradient.
std::optional<Gradients> max_pool_gradient(Value whole, const Gradients& incoming,
                                           const std::vector<bool>& /*wanted*/) {
  return Gradients{
      composite(kMaxPoolGradient, {*incoming[0], result_of(whole, 1)}, whole.node().attributes)[0]};
}

/// Averaging is linear, so it and its gradient are each other's.
std::optional<Gradients> average_pool_gradient(Value whole, const Gradients& incoming,
                                               const std::vector<bool>& /*wanted*/) {
  const Node& node = whole.node();
  return Gradients{composite(node.name == kAveragePool ? kAveragePoolGradient : kAveragePool, {*incoming[0]},
                             node.attributes)[0]};
}

/// One window for each image is a plain reduction, which a whole block of threads can share.
bool has_one_window(Value whole) {
  const PoolingSettings settings = PoolingSettings::of(whole.node().attributes);
  return settings.axes[0].windows == 1 && settings.axes[1].windows == 1;
}

}  // namespace

std::vector<CompositeRules> pooling_rules() {
  return {{.name = kMaxPool,
           .decompose = decompose_max_pool,
           .gradient = max_pool_gradient,
           .is_inlined = has_one_window,
           .narrowing = Narrowing::WithInputs},
          {.name = kMaxPoolGradient, .decompose = decompose_max_pool_gradient, .is_inlined = has_one_window},
          {.name = kAveragePool,
           .decompose = decompose_average_pool,
           .gradient = average_pool_gradient,
           .is_inlined = has_one_window,
           .narrowing = Narrowing::WithInputs},
          {.name = kAveragePoolGradient,
           .decompose = decompose_average_pool_gradient,
           .gradient = average_pool_gradient,
           .is_inlined = has_one_window}};
}

}  // namespace tape::compiler

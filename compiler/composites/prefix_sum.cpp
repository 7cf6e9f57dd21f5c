#include "ops/definitions/composites/prefix_sum.h"

#include "compiler/composites/rules.h"

namespace tape::compiler {
namespace {

/// Up to this length, a masked sum for each element costs less than a further launch.
constexpr std::int64_t kPrefixBlock = 64;

/// Along the last axis: each block's own prefix sums, plus the total of the blocks before it.
Value blocked_prefix_sums(Value x) {
  const Size length = x.shape().back();
  if (known_at_most(length, kPrefixBlock)) {
    const Value terms = unsqueeze(x, -2);
    const Value counted = less(iota_along(x.graph(), length, -1, terms.rank()),
                               iota_along(x.graph(), length, -2, terms.rank()) + 1);
    return reshape(sum(where(counted, terms, number(x, 0)), {-1}), x.shape());
  }
  const Size rows = product_of(std::span(x.shape()).first(x.rank() - 1));
  const Size blocks = floor_divide(length + kPrefixBlock - 1, kPrefixBlock);
  const Sizes padded = {rows, blocks * kPrefixBlock};
  const Scalar zero = Scalar::of(x.type(), 0);
  const Value within = blocked_prefix_sums(
      reshape(pad(reshape(x, {rows, length}), {0, 0}, {1, 1}, padded, zero), {rows, blocks, kPrefixBlock}));
  const Value totals = blocked_prefix_sums(reshape(narrow(within, -1, kPrefixBlock - 1, 1), {rows, blocks}));
  const Value earlier = narrow(pad(totals, {0, 1}, {1, 1}, {rows, blocks + 1}, zero), -1, 0, blocks);
  return reshape(narrow(reshape(within + unsqueeze(earlier, -1), padded), -1, 0, length), x.shape());
}

Values decompose_prefix_sum(const Node& node, const Values& inputs) {
  const PrefixSumSettings settings = PrefixSumSettings::of(node.attributes);
  const auto directed = [&](Value value) { return settings.reverse ? flip(value, settings.axis) : value; };
  const Value rows = transpose(widened(directed(inputs[0])), settings.axis, -1);
  return {directed(transpose(blocked_prefix_sums(rows), settings.axis, -1))};
}

/// The transpose of a prefix sum is the one that runs the other way.
std::optional<Gradients> prefix_sum_gradient(Value whole, const Gradients& incoming,
                                             const std::vector<bool>& /*wanted*/) {
  PrefixSumSettings settings = PrefixSumSettings::of(whole.node().attributes);
  settings.reverse = !settings.reverse;
  return Gradients{composite(kPrefixSum, {*incoming[0]}, settings.attributes())[0]};
}

Values build_prefix_sum(std::string_view name, Values inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 1);
  const Value x = inputs[0];
  PrefixSumSettings settings = PrefixSumSettings::of(attributes);
  settings.axis = checked_axis(settings.axis, x.rank());
  const bool keeps_type = is_float(x.type()) || x.type() == DType::U64;
  return composite(name, {keeps_type ? x : cast(x, DType::I64)}, settings.attributes());
}

/// A masked sum fuses with its neighbours, which pays while it has few terms or few elements.
bool is_small(Value whole) {
  const Value x = whole.input();
  const Size& length = x.shape()[PrefixSumSettings::of(whole.node().attributes).axis];
  return known_at_most(length, 8) ||
         (known_at_most(length, kPrefixBlock) && known_at_most(x.node().count(), 4096));
}

}  // namespace

std::vector<CompositeRules> prefix_sum_rules() {
  return {{.name = kPrefixSum,
           .decompose = decompose_prefix_sum,
           .gradient = prefix_sum_gradient,
           .build = build_prefix_sum,
           .is_inlined = is_small}};
}

}  // namespace tape::compiler

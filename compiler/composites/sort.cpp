#include "ops/definitions/composites/sort.h"

#include <bit>

#include "compiler/composites/rules.h"
#include "compiler/graph/regions.h"
#include "compiler/graph/searching.h"

namespace tape::compiler {
namespace {

/// Up to this length, comparing every element with every other costs less than a further launch.
constexpr std::int64_t kRankedRun = 64;
/// Past this bound on a symbolic length, the rounds are a loop, which compiles once and ends at the real
/// length.
constexpr std::int64_t kMostUnrolled = 1024;

Value masked(Value integers, std::int64_t mask) { return both(integers, dimension(integers.graph(), mask)); }

/// A merge sort, in which each element works out its own place. Of equal keys, the earlier goes first.
Value merge_sorted(Value x, bool descending) {
  Value keys = x;
  const std::int64_t most = x.shape().back().range().upper;
  const Value length = dimension(x.graph(), x.shape().back());
  const Value own = last_iota(x, x.shape().back());
  const auto goes_first = [&](Value other, Value key, Value other_is_earlier) {
    return where(other_is_earlier, negated(sorts_before(key, other, descending)),
                 sorts_before(other, key, descending));
  };
  const Value block = masked(own, -kRankedRun);
  const Value column = unsqueeze(keys, -1);
  const Value neighbours = unsqueeze(block, -1) + last_iota(column, std::min(kRankedRun, most));
  const Value ahead = both(less(neighbours, length), goes_first(gather(column, neighbours, -2), column,
                                                                less(neighbours, unsqueeze(own, -1))));
  Value places = block + without_last(sum(ahead, {-1}));
  Value order = scatter({}, broadcast_to(own, x.shape()), places, -1);
  // Merges runs of `run` elements, which is at most `longest`.
  const auto merge = [&](Value run, std::int64_t longest) {
    keys = scatter({}, keys, places, -1);
    const Value partner = map(Opcode::Xor, {both(own, -run), run});
    const Value passed =
        leading_count(keys, partner, map(Opcode::Minimum, {length - partner, run}), longest,
                      [&](Value other) { return goes_first(other, keys, less(partner, own)); });
    places = both(own, negated(run)) + passed;
    order = scatter({}, order, places, -1);
  };
  const std::int64_t longest = std::min(most, std::int64_t{1} << 56U);
  if (x.shape().back().is_constant() || most <= kMostUnrolled) {
    for (std::int64_t width = kRankedRun; width < longest; width *= 2) {
      merge(dimension(x.graph(), width), width);
    }
    return order;
  }
  const Value first = dimension(x.graph(), kRankedRun);
  places = broadcast_to(places, x.shape());
  return while_loop({less(first, length), first, keys, places, order}, [&](const Values& before) {
    std::tie(keys, places, order) = std::tie(before[2], before[3], before[4]);
    merge(before[1], static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(longest))));
    return Values{less(before[1] * 2, length), before[1] * 2, keys, places, order};
  })[4];
}

Values decompose_sort(const Node& node, const Values& inputs) {
  const Value order = merge_sorted(inputs[0], SortSettings::of(node.attributes).descending);
  return {order, gather(inputs[0], order, -1)};
}

Values decompose_top_k(const Node& node, const Values& inputs) {
  const SortSettings settings = SortSettings::of(node.attributes);
  const Value order = narrow(argsort(inputs[0], settings.descending), -1, 0, *settings.count);
  return {order, gather(inputs[0], order, -1)};
}

/// Each value's gradient goes back to where the value came from.
std::optional<Gradients> sort_gradient(Value whole, const Gradients& incoming,
                                       const std::vector<bool>& /*wanted*/) {
  if (!incoming[1]) {
    return Gradients(1);
  }
  const std::optional<Value> base = whole.node().name == kSort
                                        ? std::nullopt
                                        : std::optional(zeros(whole.graph(), whole.input().tensor_type()));
  return Gradients{scatter(base, *incoming[1], result_of(whole, 0), -1)};
}

}  // namespace

std::vector<CompositeRules> sort_rules() {
  return {{.name = kSort, .decompose = decompose_sort, .gradient = sort_gradient},
          {.name = kTopK, .decompose = decompose_top_k, .gradient = sort_gradient}};
}

}  // namespace tape::compiler

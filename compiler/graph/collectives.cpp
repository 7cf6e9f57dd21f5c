#include "compiler/graph/collectives.h"

#include <algorithm>
#include <numeric>

#include "ops/definitions/composites/collectives.h"

namespace tape::compiler {
namespace {

/// Large enough to reach the network's full rate, and small enough to start early in the backward pass.
constexpr std::int64_t kBucketElements = 6 << 20;
constexpr std::size_t kBucketTensors = 64;

/// For each node, whether it comes from an average and from nothing else that differs between ranks.
std::vector<bool> already_shared(const Graph& graph) {
  std::vector<bool> differs(graph.nodes.size());
  std::vector<bool> shared(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool joins = is_collective(node) && !is_shared_count(node);
    const bool is_own = node.op == Op::Input || node.op == Op::Random || node.op == Op::Placeholder;
    differs[id] =
        !joins && (is_own || std::ranges::any_of(node.inputs, [&](NodeId input) { return differs[input]; }));
    shared[id] =
        !differs[id] &&
        (is_average(node) || std::ranges::any_of(node.inputs, [&](NodeId input) { return shared[input]; }));
  }
  return shared;
}

Values marked_all_reduce(const char* mark, const Values& values) {
  Node node{.op = Op::Composite,
            .shape = {},
            .inputs = ids_of(values),
            .name = kAllReduce,
            .attributes = Attributes().set_flag(mark, true)};
  std::ranges::transform(values, std::back_inserter(node.results), &Value::tensor_type);
  return add_with_results(values[0].graph(), std::move(node));
}

}  // namespace

bool is_collective(const Node& node) { return node.op == Op::Composite && tape::is_collective(node.name); }

bool is_average(const Node& node) { return is_collective(node) && node.attributes.flag("average"); }

bool is_shared_count(const Node& node) { return is_collective(node) && node.attributes.flag("count"); }

Values average(const Values& values) { return marked_all_reduce("average", values); }

Value shared_count(Value count) { return marked_all_reduce("count", {detach(count)})[0]; }

Value all_reduce(Value value) {
  if (value.type() == DType::Bool) {
    fail(ErrorCode::BadInput, "it sums numbers, not {}", describe(value));
  }
  const DType carried = bytes_of(value.type()) >= 4 ? value.type()
                        : is_float(value.type())    ? DType::F32
                                                    : DType::I32;
  return cast(composite(kAllReduce, {cast(value, carried)})[0], value.type());
}

Value broadcast_from(Value value, std::int64_t root) {
  return composite(kBroadcast, {value}, Attributes().set("root", Size(root)))[0];
}

Value all_gather(Value value, const Size& ranks) {
  return composite(kAllGather, {value}, Attributes().set("ranks", ranks))[0];
}

Values averaged(Values gradients) {
  const std::vector<bool> shared =
      gradients.empty() ? std::vector<bool>() : already_shared(gradients[0].graph());
  // The backward pass makes its nodes in the order in which it finishes them.
  std::vector<std::size_t> order(gradients.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t index) {
    return shared[gradients[index].id()] || !is_float(gradients[index].type());
  });
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return std::pair(compute_type(gradients[index].type()), gradients[index].id());
  });
  for (std::span<const std::size_t> rest = order; !rest.empty();) {
    const DType type = compute_type(gradients[rest[0]].type());
    Values bucket;
    for (std::int64_t elements = 0;
         bucket.size() < std::min(rest.size(), kBucketTensors) && elements < kBucketElements;) {
      const Value next = gradients[rest[bucket.size()]];
      if (compute_type(next.type()) != type) {
        break;
      }
      elements += std::min(next.node().count().range().upper, kBucketElements);
      bucket.push_back(next);
    }
    for (const Value mean : average(bucket)) {
      gradients[rest.front()] = mean;
      rest = rest.subspan(1);
    }
  }
  return gradients;
}

}  // namespace tape::compiler

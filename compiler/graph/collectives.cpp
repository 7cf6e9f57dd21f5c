#include "compiler/graph/collectives.h"

#include <algorithm>
#include <numeric>

#include "ops/definitions/composites.h"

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
    const bool joins = node.op == Op::Library && is_collective(node.kind);
    const bool is_own = node.op == Op::Input || node.op == Op::Random || node.op == Op::Placeholder;
    differs[id] =
        !joins && (is_own || std::ranges::any_of(node.inputs, [&](NodeId input) { return differs[input]; }));
    shared[id] =
        !differs[id] && ((joins && node.kind == CompositeKind::AllReduce && !node.numbers.empty()) ||
                         std::ranges::any_of(node.inputs, [&](NodeId input) { return shared[input]; }));
  }
  return shared;
}

}  // namespace

Values collective(CompositeKind kind, const Values& values, Axes numbers, const Size& ranks) {
  Node node{.op = Op::Library,
            .shape = {},
            .inputs = ids_of(values),
            .numbers = std::move(numbers),
            .value = Scalar::of(DType::F64, 1),
            .kind = kind};
  for (const Value value : values) {
    Sizes& shape = node.results.emplace_back(value.tensor_type()).shape;
    if (kind == CompositeKind::AllGather) {
      shape.insert(shape.begin(), ranks);
    }
  }
  return add_with_results(values[0].graph(), std::move(node));
}

Value all_reduce(Value value) {
  if (value.type() == DType::Bool) {
    fail(ErrorCode::BadInput, "it sums numbers, not {}", describe(value));
  }
  const DType carried = bytes_of(value.type()) >= 4 ? value.type()
                        : is_float(value.type())    ? DType::F32
                                                    : DType::I32;
  return cast(collective(CompositeKind::AllReduce, {cast(value, carried)})[0], value.type());
}

Value broadcast_from(Value value, std::int64_t root) {
  if (root < 0) {
    fail(ErrorCode::BadInput, "the root is a rank, not {}", root);
  }
  return collective(CompositeKind::Broadcast, {value}, {root})[0];
}

Value all_gather(Value value, const Size& ranks) {
  if (value.shape().size() >= kMaxRank) {
    fail(ErrorCode::BadInput, "{} has no room for another axis", describe(value));
  }
  return collective(CompositeKind::AllGather, {value}, {}, ranks)[0];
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
    for (const Value mean : collective(CompositeKind::AllReduce, bucket, {1})) {
      gradients[rest.front()] = mean;
      rest = rest.subspan(1);
    }
  }
  return gradients;
}

}  // namespace tape::compiler

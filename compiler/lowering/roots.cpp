#include "compiler/lowering/roots.h"

#include <algorithm>
#include <set>

#include "compiler/lowering/whole_commands.h"

namespace tape::compiler {
namespace {

// Work is counted in simple instructions.
constexpr int kCostlyWork = 10;
/// The most that is repeated for each element of a broadcast, and for each user of a shared value.
constexpr int kMaxRepeatedWork = 9;
constexpr int kMaxSharedWork = 32;
/// These bound the size of a kernel that has one root.
constexpr int kMaxWork = 160;
constexpr std::size_t kMaxLoads = 12;

/// A load is known by the last node that moved it, and its number there.
using Load = std::pair<NodeId, std::size_t>;

/// What it takes to compute one element of a node from memory.
struct Cost {
  int work = 0;
  /// The different loads, each of which is true unless a broadcast repeats it.
  std::map<Load, bool> loads = {};
  bool checks = false;

  auto full_loads() const {
    return std::ranges::count_if(loads, [](const auto& load) { return load.second; });
  }
};

int own_work(const Node& node) {
  if (node.op != Op::Map) {
    return node.inputs.empty() || node.op == Op::Reshape || node.op == Op::Broadcast ? 0 : 1;
  }
  const Opcode function = node.function;
  const bool costly = (function >= Opcode::Exp && function <= Opcode::Sigmoid) ||
                      function == Opcode::Divide || function == Opcode::Remainder ||
                      function == Opcode::Power || function == Opcode::Atan2 ||
                      function == Opcode::RandomBits;
  return costly ? kCostlyWork : 1;
}

class Chooser {
 public:
  Chooser(GraphFunction& function, bool fuse) : function_(function), graph_(function.graph), fuse_(fuse) {}

  Roots run() {
    function_ = with_command_buffers(std::move(function_));
    for (GraphFunction::Update& update : function_.updates) {
      update.node = claim(update.node, true);
    }
    for (GraphFunction::Output& output : function_.outputs) {
      output.node = claim(output.node, false);
    }
    roots_.is_root.resize(graph_.nodes.size());
    for (const NodeId id : claimed_) {
      roots_.is_root[id] = true;
    }
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      roots_.is_root[id] =
          roots_.is_root[id] || node.kind() == OpKind::Buffered || node.has_results() || node.op == Op::Copy;
      add_whole_command(graph_, id, roots_);
    }
    weigh();
    set_apart_from_seeds();
    return std::move(roots_);
  }

 private:
  NodeId claim(NodeId result, bool is_state) {
    NodeId id = under_reshapes(graph_, result);
    const Node& node = graph_.nodes[id];
    const bool by_library =
        node.op == Op::Matmul || (node.op == Op::Result && graph_.nodes[node.inputs[0]].op == Op::Composite);
    // Other users of a literal are better off with the number than with a load.
    if (node.inputs.empty() || claimed_.contains(id) || (is_state && by_library) ||
        (node.op == Op::Call && (is_state || id != result))) {
      graph_.location = node.location;
      id = graph_.add({Op::Copy, node.type, node.shape, {id}}).id();
    }
    claimed_.insert(id);
    return id;
  }

  /// How each node is used. Views pass their uses on to what they show.
  struct Uses {
    int count = 0;
    bool repeated = false;
    /// Whether it is also evaluated at positions outside it, where a Check could fault for no reason.
    bool padded = false;
    /// Whether a Scatter or an update of state needs it. A Check must then come first, so that a fault stops
    /// the store.
    bool guarded = false;
    /// Whether windows slide over it once it is padded. It is stored first, so that the padding never is.
    bool windowed = false;
    /// Whether it is added to a product. A library can do that only with what lies in memory.
    bool bias = false;
  };

  bool adds_to_a_product(const Node& node) const {
    return node.op == Op::Map && node.function == Opcode::Add &&
           std::ranges::any_of(node.inputs, [&](NodeId input) {
             return graph_.nodes[under_reshapes(graph_, input)].op == Op::Matmul;
           });
  }

  std::vector<Uses> count_uses() const {
    std::vector<Uses> uses(graph_.nodes.size());
    std::set<std::size_t> updated;
    std::ranges::for_each(function_.updates, [&](const auto& update) { updated.insert(update.node); });
    for (std::size_t id = uses.size(); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      const bool passes_on = node.is_view() && !roots_.is_root[id];
      // Of a value and its wider copy, the narrow one is the cheaper to store.
      const bool widens = node.op == Op::Cast && node.type == DType::F32 && !roots_.is_root[id] &&
                          is_narrow_float(graph_.nodes[node.inputs[0]].type);
      for (const NodeId input : std::set(node.inputs.begin(), node.inputs.end())) {
        uses[input].count += passes_on || widens ? std::min(uses[id].count, 2) : 1;
        const bool is_table = node.op == Op::Gather && input == node.inputs[0];
        uses[input].guarded |=
            node.op == Op::Scatter || updated.contains(id) || (uses[id].guarded && !roots_.is_root[id]);
        uses[input].repeated |= node.op == Op::Broadcast || node.op == Op::Reindex || is_table ||
                                (passes_on && uses[id].repeated);
        uses[input].windowed |= (node.op == Op::Pad && uses[id].repeated) ||
                                ((passes_on || node.op == Op::Pad) && uses[id].windowed);
        uses[input].bias |= (passes_on && uses[id].bias) ||
                            (adds_to_a_product(node) && graph_.nodes[input].op == Op::Broadcast);
        uses[input].padded |=
            node.op == Op::Pad || node.op == Op::Concat || node.op == Op::SegmentSum || is_table;
      }
    }
    return uses;
  }

  static Cost cost_of(const Node& node, NodeId id, const std::vector<Cost>& costs) {
    Cost cost{own_work(node), {}, node.op == Op::Check};
    const bool moves = node.kind() != OpKind::ElementWise && node.op != Op::Reshape;
    for (const NodeId input : std::set(node.inputs.begin(), node.inputs.end())) {
      cost.work += costs[input].work;
      cost.checks = cost.checks || costs[input].checks;
      for (const auto& [load, full] : costs[input].loads) {
        cost.loads[moves ? Load{id, cost.loads.size()} : load] = full && node.op != Op::Broadcast;
      }
    }
    return cost;
  }

  void weigh() {
    const std::vector<Uses> uses = count_uses();
    std::vector<Cost> costs(graph_.nodes.size());
    for (NodeId id = 0; id < costs.size(); ++id) {
      const Node& node = graph_.nodes[id];
      const Cost cost = cost_of(node, id, costs);
      const bool computes = !node.is_view() && !node.inputs.empty();
      // A number made only of sizes is worked out once by each thread, which costs less than a launch.
      const bool is_number = cost.loads.empty() && node.count() == 1;
      const bool wasteful =
          (uses[id].bias && (node.op == Op::Cast || node.op == Op::Concat)) ||
          (uses[id].windowed && node.op != Op::Pad && cost.loads.size() > 1) ||
          (uses[id].repeated && cost.work > (is_number ? kMaxSharedWork : kMaxRepeatedWork)) ||
          (uses[id].count > 1 && (cost.full_loads() > 1 || cost.work > kMaxSharedWork));
      if ((computes && (wasteful || !fuse_)) || cost.work > kMaxWork || cost.loads.size() > kMaxLoads ||
          (cost.checks && uses[id].padded) || (node.op == Op::Check && uses[id].guarded)) {
        roots_.is_root[id] = true;
      }
      costs[id] = roots_.is_root[id] || node.is_stored() ? Cost{0, {{{id, 0}, true}}} : cost;
    }
  }

  /// A kernel that changes a tensor in place cannot also read it.
  void set_apart_from_seeds() {
    for (const auto& [id, seed] : roots_.seeds) {
      const Node& node = graph_.nodes[id];
      for (const NodeId input : std::span(node.inputs).first(node.op == Op::Scatter ? 2 : 0)) {
        if (std::ranges::count(sources_of(graph_, roots_, input), seed) > 0) {
          roots_.is_root[input] = true;
        }
      }
    }
  }

  GraphFunction& function_;
  Graph& graph_;
  bool fuse_;
  std::set<NodeId> claimed_;
  Roots roots_;
};

}  // namespace

Roots choose_roots(GraphFunction& function, bool fuse) { return Chooser(function, fuse).run(); }

std::vector<NodeId> sources_of(const Graph& graph, const Roots& roots, NodeId root) {
  std::set<NodeId> pending(graph.nodes[root].inputs.begin(), graph.nodes[root].inputs.end());
  if (roots.commands.contains(root) && !is_control(roots.commands.at(root))) {
    return accesses_of(roots.commands.at(root)).reads;
  }
  std::vector<NodeId> sources;
  while (!pending.empty()) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    if (roots.is_root[id] || graph.nodes[id].is_stored()) {
      sources.push_back(id);
    } else {
      pending.insert(graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
    }
  }
  std::ranges::reverse(sources);
  return sources;
}

}  // namespace tape::compiler

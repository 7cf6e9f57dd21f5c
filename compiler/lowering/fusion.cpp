#include "compiler/lowering/fusion.h"

#include <algorithm>
#include <set>

#include "compiler/lowering/kernel_emitter.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/definitions/composites/layers/quantized.h"

namespace tape::compiler {
namespace {

// Past these sizes a kernel runs short of registers, and takes long to compile.
constexpr std::size_t kMaxMembers = 32;
constexpr std::size_t kMaxOperands = 40;
constexpr std::size_t kMaxInstructions = 600;
/// How far apart two groups may be and still join, which keeps compile time linear.
constexpr std::size_t kProducerReach = 256;
constexpr std::size_t kSiblingReach = 16;

/// A group is known by the id of one of its roots.
using GroupId = NodeId;
constexpr GroupId kNoGroup = std::numeric_limits<GroupId>::max();

struct Group {
  std::vector<NodeId> members;
  Space space;
  bool updates_state = false;
  std::size_t place = 0;

  bool reduces() const { return std::ranges::any_of(space, &SpaceAxis::reduced); }
};

class Fuser {
 public:
  Fuser(const GraphFunction& function, const Roots& roots)
      : function_(function),
        graph_(function.graph),
        roots_(roots),
        groups_(graph_.nodes.size()),
        group_of_(graph_.nodes.size(), kNoGroup),
        sources_(graph_.nodes.size()),
        follows_(graph_.nodes.size()),
        readers_(graph_.nodes.size()) {
    for (const GraphFunction::Update& update : function.updates) {
      updated_variable_[update.node] = static_cast<std::int64_t>(update.variable);
    }
  }

  Commands run(bool fuse) {
    find_sources();
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (graph_.nodes[id].op == Op::Variable) {
        variable_node_[graph_.nodes[id].numbers[0]] = id;
      }
      if (graph_.nodes[id].op == Op::Result) {
        group_of_[id] = graph_.nodes[id].inputs[0];
      } else if (roots_.is_root[id]) {
        add_root(id, fuse);
      }
    }
    const std::vector<NodeId> results = results_of(function_);
    const std::set<NodeId> needed(results.begin(), results.end());
    Commands commands;
    for (const GroupId id : order_) {
      if (id != kNoGroup) {
        commands.push_back(command_of(id, needed));
      }
    }
    return commands;
  }

 private:
  void find_sources() {
    for (auto root = static_cast<NodeId>(graph_.nodes.size()); root-- > 0;) {
      if (!roots_.is_root[root] || graph_.nodes[root].op == Op::Result) {
        continue;
      }
      sources_[root] = sources_of(graph_, roots_, root);
      for (const NodeId source : sources_[root]) {
        if (graph_.nodes[source].count() == 1 && roots_.is_root[source]) {
          std::set<Size>& counts = later_counts_[source];
          counts.insert(graph_.nodes[root].count());
          if (const auto further = later_counts_.find(root); further != later_counts_.end()) {
            counts.insert(further->second.begin(), further->second.end());
          }
        }
      }
    }
  }

  /// Whether `small` has a scalar that a large kernel will need, and `other` waits for a reduction of that
  /// same size. Joining the two would keep those kernels apart: a loss's gradient needs only the count of its
  /// labels.
  bool would_separate(const Group& small, const Group& other) const {
    const auto waits_for = [&](const Group& group, const Size& points) {
      return std::ranges::any_of(group.members, [&](NodeId member) {
        return std::ranges::any_of(follows_[member], [&](NodeId earlier) {
          const Group& large = groups_[group_of_[earlier]];
          return large.reduces() && points_in(large.space) == points;
        });
      });
    };
    return std::ranges::any_of(small.members, [&](NodeId member) {
      const auto counts = later_counts_.find(member);
      return counts != later_counts_.end() && std::ranges::any_of(counts->second, [&](const Size& count) {
               return count != points_in(small.space) && count != points_in(other.space) &&
                      waits_for(other, count) && !waits_for(small, count);
             });
    });
  }

  void add_root(NodeId root, bool fuse) {
    std::ranges::copy_if(sources_[root], std::back_inserter(follows_[root]),
                         [&](NodeId source) { return roots_.is_root[source]; });
    const auto update = updated_variable_.find(root);
    if (update != updated_variable_.end() && variable_node_.contains(update->second)) {
      // Staying behind the readers of the old value lets the update be made in place.
      std::ranges::copy(readers_[variable_node_[update->second]], std::back_inserter(follows_[root]));
    }
    groups_[root] = {{root}, space_of(graph_, root), update != updated_variable_.end(), order_.size()};
    group_of_[root] = root;
    order_.push_back(root);
    for (auto source = sources_[root].rbegin(); fuse && source != sources_[root].rend(); ++source) {
      if (roots_.is_root[*source]) {
        try_to_join(group_of_[*source], group_of_[root], kProducerReach);
      }
    }
    for (const NodeId source : sources_[root]) {
      // Kernels that read the same large tensor read it once if they are joined.
      const Size count = graph_.nodes[source].count();
      if (fuse && !readers_[source].empty() && count == points_in(groups_[group_of_[root]].space)) {
        try_to_join(group_of_[readers_[source].back()], group_of_[root], kSiblingReach);
      }
      readers_[source].push_back(root);
    }
  }

  static std::optional<Space> common_space(const Group& first, const Group& second) {
    const Group& main = first.reduces() ? first : second;
    const Group& other = first.reduces() ? second : first;
    if (other.reduces() || !main.reduces()) {
      return main.space == other.space ? std::optional(main.space) : std::nullopt;
    }
    // An optimizer's update would make the reduction wait for all that reads the old parameter.
    const bool by_rows = points_in(other.space) == points_in(main.space, true) && !other.updates_state;
    return by_rows || points_in(other.space) == points_in(main.space) ? std::optional(main.space)
                                                                      : std::nullopt;
  }

  /// Whether it is element-wise and reads only quantised products, as a gate does. Their kernel then runs it,
  /// and writes half as much.
  bool is_epilogue(const Group& group) const {
    const auto is_product = [&](NodeId source) {
      const Node& node = graph_.nodes[source];
      return node.op == Op::Result && graph_.nodes[node.inputs[0]].name == kQuantizedMatmul;
    };
    return !group.reduces() && std::ranges::all_of(group.members, [&](NodeId member) {
      return !sources_[member].empty() && std::ranges::all_of(sources_[member], is_product);
    });
  }

  /// The groups between the two that `late` needs, or nothing if one of those needs `early`.
  std::optional<std::set<GroupId>> needed_between(GroupId early, GroupId late) const {
    std::set<GroupId> needed;
    for (std::vector<GroupId> pending = {late}; !pending.empty();) {
      const GroupId next = pending.back();
      pending.pop_back();
      for (const NodeId member : groups_[next].members) {
        for (const NodeId earlier : follows_[member]) {
          const GroupId other = group_of_[earlier];
          if (other == early && next != late) {
            return std::nullopt;
          }
          if (other != late && groups_[other].place > groups_[early].place && needed.insert(other).second) {
            pending.push_back(other);
          }
        }
      }
    }
    return needed;
  }

  /// A scattered tensor is whole only once the kernel ends, and its seed must be left alone before that.
  bool scatters_apart(const std::vector<NodeId>& members) const {
    for (const NodeId scattered : members) {
      if (graph_.nodes[scattered].op != Op::Scatter) {
        continue;
      }
      const NodeId seed = roots_.seeds.contains(scattered) ? roots_.seeds.at(scattered) : scattered;
      const auto interferes = [&](NodeId other) {
        return other != scattered && (other == seed || std::ranges::binary_search(sources_[other], seed) ||
                                      std::ranges::binary_search(sources_[other], scattered));
      };
      if (std::ranges::any_of(members, interferes)) {
        return false;
      }
    }
    return true;
  }

  void try_to_join(GroupId early, GroupId late, std::size_t reach) {
    if (groups_[early].place > groups_[late].place) {
      std::swap(early, late);
    }
    Group& first = groups_[early];
    Group& second = groups_[late];
    if (early == late || roots_.commands.contains(early) || roots_.commands.contains(late) ||
        second.place - first.place > reach || first.members.size() + second.members.size() > kMaxMembers ||
        (second.reduces() && is_epilogue(first)) || would_separate(first, second) ||
        would_separate(second, first)) {
      return;
    }
    const std::optional<Space> space = common_space(first, second);
    const std::optional<std::set<GroupId>> needed = space ? needed_between(early, late) : std::nullopt;
    if (!space || !needed) {
      return;
    }
    std::vector<NodeId> members;
    std::ranges::merge(first.members, second.members, std::back_inserter(members));
    const std::optional<Kernel> kernel =
        scatters_apart(members) ? emit_kernel(graph_, roots_, *space, members, members) : std::nullopt;
    if (!kernel || kernel->operands.size() > kMaxOperands || kernel->code.size() > kMaxInstructions ||
        (can_fault(*kernel) && std::ranges::any_of(members, [&](NodeId member) {
           return roots_.seeds.contains(member) || updated_variable_.contains(member);
         }))) {
      return;
    }
    for (const NodeId member : second.members) {
      group_of_[member] = early;
    }
    first = {std::move(members), *space, first.updates_state || second.updates_state, first.place};
    order_[second.place] = kNoGroup;
    move_to_front(first.place, second.place, *needed);
  }

  void move_to_front(std::size_t first, std::size_t end, const std::set<GroupId>& groups) {
    std::ranges::stable_partition(std::span(order_).subspan(first, end - first),
                                  [&](GroupId id) { return groups.contains(id); });
    for (std::size_t place = first; place < end; ++place) {
      if (order_[place] != kNoGroup) {
        groups_[order_[place]].place = place;
      }
    }
    while (order_.back() == kNoGroup) {
      order_.pop_back();
    }
  }

  Command command_of(GroupId id, const std::set<NodeId>& results) const {
    const Group& group = groups_[id];
    const LocationId location = graph_.nodes[group.members.front()].location;
    if (roots_.commands.contains(id)) {
      return Command::of(roots_.commands.at(id), location);
    }
    std::vector<NodeId> stored = group.members;
    std::erase_if(stored, [&](NodeId member) {
      return !results.contains(member) &&
             std::ranges::all_of(readers_[member], [&](NodeId reader) { return group_of_[reader] == id; });
    });
    std::optional<Kernel> kernel = emit_kernel(graph_, roots_, group.space, group.members, stored);
    if (!kernel) {
      fail(ErrorCode::Internal, "a fused group does not form a kernel");
    }
    return Command::of(std::move(*kernel), location);
  }

  const GraphFunction& function_;
  const Graph& graph_;
  const Roots& roots_;
  // These five are by node id. A root follows the roots that it reads, and any that it must wait for.
  std::vector<Group> groups_;
  std::vector<GroupId> group_of_;
  std::vector<std::vector<NodeId>> sources_;
  std::vector<std::vector<NodeId>> follows_;
  std::vector<std::vector<NodeId>> readers_;
  /// An order in which the groups can run, with gaps.
  std::vector<GroupId> order_;
  /// For each scalar root, the sizes of the roots that read it, directly or through other scalars.
  std::map<NodeId, std::set<Size>> later_counts_;
  std::map<NodeId, std::int64_t> updated_variable_;
  std::map<std::int64_t, NodeId> variable_node_;
};

}  // namespace

Commands fuse_roots(const GraphFunction& function, const Roots& roots, bool fuse) {
  return Fuser(function, roots).run(fuse);
}

}  // namespace tape::compiler

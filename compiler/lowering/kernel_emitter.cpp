#include "compiler/lowering/kernel_emitter.h"

#include <algorithm>

#include "compiler/lowering/position.h"

namespace tape::compiler {
namespace {

class Emitter {
 public:
  Emitter(const Graph& graph, const Roots& roots, const Space& space, const std::vector<NodeId>& members)
      : graph_(graph), roots_(roots), members_(members) {
    for (const SpaceAxis& axis : space) {
      (axis.reduced ? kernel_.inner : kernel_.outer).push_back(axis.extent);
    }
    for (std::uint32_t number = 0, inner = 0; const SpaceAxis& axis : space) {
      kernel_axes_.push_back(axis.reduced ? kernel_.outer.size() + inner++ : row_.shape.size());
      for (Position* position : {&point_, axis.reduced ? &column_ : &row_}) {
        position->shape.push_back(axis.extent);
        position->axes.push_back(Affine::of({false, number, axis.extent}));
      }
      ++number;
    }
  }

  Kernel emit(const std::vector<NodeId>& stored) {
    for (const NodeId member : members_) {
      value(member, own_position(member));
    }
    for (const NodeId member : stored) {
      store(member);
    }
    return std::move(kernel_);
  }

  bool members_align() const { return members_align_; }
  const std::optional<AxisSplit>& wanted_split() const { return wanted_split_; }

 private:
  const Position& own_position(NodeId member) const {
    const Node& node = graph_.nodes[member];
    const bool reduces = node.op == Op::Reduce || node.op == Op::SegmentSum;
    return reduces || graph_.nodes[node.op == Op::Scatter ? node.inputs[0] : member].count() !=
                          product_of(point_.shape)
               ? row_
               : point_;
  }

  void store(NodeId member) {
    const Node& node = graph_.nodes[member];
    const Position& own = own_position(member);
    std::vector<ValueId> arguments = {value(member, own)};
    const Position place =
        node.op != Op::Scatter
            ? own
            : moved_to(value(node.inputs[1], own), node, graph_.nodes[node.inputs[0]].shape, own, node.shape);
    View target = operand(member, place.flat(), arguments);
    // A store happens at every point, even along an axis where only its subscript moves.
    for (std::size_t axis = 0; axis < own.axes.size(); ++axis) {
      target.shape[axis] = kernel_.extent(axis);
    }
    kernel_.add({Opcode::Store, node.type, arguments, kernel_.number_of(target)});
  }

  ValueId add(Instruction instruction) {
    const auto [entry, added] = known_.try_emplace(instruction, kernel_.code.size());
    return added ? kernel_.add(std::move(instruction)) : entry->second;
  }

  ValueId constant(Scalar value) { return add({Opcode::Constant, value.type, {}, value.bits}); }
  DType type_of(ValueId value) const { return kernel_.code[value].type; }
  ValueId cast(ValueId value, DType type) {
    return type_of(value) == type ? value : add({Opcode::Cast, type, {value}});
  }

  ValueId apply(Opcode function, ValueId left, ValueId right) {
    return add({function, is_comparison(function) ? DType::Bool : type_of(left), {left, right}});
  }

  // --------------------------------------------------------------------------------------- Indices

  /// 32-bit arithmetic is much faster on a GPU. There is room to subtract one such index from another.
  static DType index_type(const Size& limit) {
    return limit.range().upper < (1 << 30) ? DType::I32 : DType::I64;
  }

  ValueId size(const Size& size, DType type) {
    return size.is_constant() ? constant(Scalar::of(type, size.constant()))
                              : add({Opcode::Size, type, {}, kernel_.number_of(size)});
  }

  ValueId computed(const Affine& index, DType type) {
    std::optional<ValueId> sum;
    for (const auto& [coordinate, coefficient] : index.terms) {
      ValueId term = coordinate.is_register ? cast(coordinate.number, type)
                                            : add({Opcode::Index, type, {}, kernel_axes_[coordinate.number]});
      term = coefficient == 1 ? term : apply(Opcode::Multiply, term, size(coefficient, type));
      sum = sum ? apply(Opcode::Add, *sum, term) : term;
    }
    if (!sum) {
      return size(index.constant, type);
    }
    return index.constant == 0 ? *sum : apply(Opcode::Add, *sum, size(index.constant, type));
  }

  Divider divider() {
    return [this](const Affine& index, const Size& divisor, const Size& quotient_extent,
                  const std::optional<AxisSplit>& split) {
      wanted_split_ = wanted_split_ ? wanted_split_ : split;
      const DType type = index_type(divisor * quotient_extent);
      const ValueId whole = computed(index, type);
      return Division{Affine::of({true, apply(Opcode::Divide, whole, size(divisor, type)), quotient_extent}),
                      Affine::of({true, apply(Opcode::Remainder, whole, size(divisor, type)), divisor})};
    };
  }

  /// Appends a subscript to `arguments` for each register in `index`.
  View operand(NodeId node, const Affine& index, std::vector<ValueId>& arguments) const {
    View view{node, index.constant, Sizes(kernel_.rank(), 1), Sizes(kernel_.rank(), 0)};
    for (const auto& [coordinate, stride] : index.terms) {
      if (coordinate.is_register) {
        arguments.push_back(coordinate.number);
        view.shape.push_back(coordinate.extent);
        view.strides.push_back(stride);
      } else {
        view.shape[kernel_axes_[coordinate.number]] = coordinate.extent;
        view.strides[kernel_axes_[coordinate.number]] = stride;
      }
    }
    return view;
  }

  /// `position` in `shape`, but at `index` along the node's axis, in a tensor of the shape `indexed`.
  Position moved_to(ValueId index, const Node& node, const Sizes& shape, const Position& position,
                    const Sizes& indexed) {
    Position moved{indexed, reshaped(position, shape, divider()).axes};
    moved.axes[node.numbers[0]] = Affine::of({true, index, indexed[node.numbers[0]]});
    return moved;
  }

  // ---------------------------------------------------------------------------------------- Values

  ValueId value(NodeId id, const Position& position) {
    const std::pair key(id, position.flat());
    if (const auto found = values_.find(key); found != values_.end()) {
      return found->second;
    }
    const Node& node = graph_.nodes[id];
    const bool is_member = std::ranges::binary_search(members_, id);
    const bool in_place = is_member && key.second == own_position(id).flat();
    members_align_ = members_align_ && is_member == in_place;
    ValueId result = 0;
    if (in_place || !(roots_.is_root[id] || node.is_stored())) {
      result = compute(node, position);
    } else {
      Instruction load{Opcode::Load, node.type};
      load.immediate = kernel_.number_of(operand(id, key.second, load.arguments));
      result = add(std::move(load));
    }
    return values_[key] = result;
  }

  ValueId compute(const Node& node, const Position& position) {
    switch (node.op) {
      case Op::Literal: return constant(node.value);
      case Op::Dimension: return size(node.sizes[0], DType::I64);
      case Op::Iota: return computed(position.flat(), DType::I64);
      case Op::Map: return mapped(node, position);
      case Op::Cast: return cast(value(node.inputs[0], position), node.type);
      case Op::Scatter:
      case Op::Copy: return value(node.inputs[0], position);
      case Op::Gather: return gathered(node, 0, value(node.inputs[1], position), position);
      case Op::SegmentSum: return segment_sum(node, position);
      case Op::Check:
        return add({Opcode::Check,
                    DType::I64,
                    {value(node.inputs[0], position), size(node.sizes[0], DType::I64)},
                    node.location});
      case Op::Pad:
        return embedded(node.inputs[0], node.sizes, node.numbers, reshaped(position, node.shape, divider()),
                        constant(node.value));
      case Op::Concat: return joined(node, reshaped(position, node.shape, divider()));
      case Op::Reduce: return add({node.function, node.type, {value(node.inputs[0], point_)}});
      default:
        return value(node.inputs[0],
                     through_view(node, graph_.nodes[node.inputs[0]].shape, position, divider()));
    }
  }

  ValueId gathered(const Node& node, std::size_t input, ValueId index, const Position& position) {
    return value(node.inputs[input],
                 moved_to(index, node, node.shape, position, graph_.nodes[node.inputs[input]].shape));
  }

  /// The mask has the form that lets a back end stop at the end of the segment.
  ValueId segment_sum(const Node& node, const Position& position) {
    const ValueId column = computed(column_.flat(), DType::I64);
    const ValueId place = apply(Opcode::Add, value(node.inputs[2], position), column);
    const ValueId term = gathered(node, 0, gathered(node, 1, place, position), position);
    const ValueId inside = apply(Opcode::Less, column, value(node.inputs[3], position));
    return add({Opcode::ReduceSum,
                node.type,
                {add({Opcode::Select, node.type, {inside, term, constant(Scalar::of(node.type, 0))}})}});
  }

  ValueId mapped(const Node& node, const Position& position) {
    Instruction instruction{node.function, node.type};
    for (const NodeId input : node.inputs) {
      ValueId argument = value(input, position);
      // A narrow value must compare the same whether or not it has been through memory.
      if (is_comparison(node.function) && is_narrow_float(type_of(argument)) &&
          kernel_.code[argument].opcode != Opcode::Load) {
        argument = add({Opcode::Cast, type_of(argument), {argument}});
      }
      instruction.arguments.push_back(argument);
    }
    return add(std::move(instruction));
  }

  /// The element of `part` that lands at `position` when it is spread from `starts` by `steps`, or
  /// `otherwise`.
  ValueId embedded(NodeId part, const Sizes& starts, const Shape& steps, const Position& position,
                   ValueId otherwise) {
    const Sizes& shape = graph_.nodes[part].shape;
    if (product_of(shape) == 0) {
      return otherwise;
    }
    Position source{shape, position.axes};
    ValueId inside = constant(Scalar::of(DType::Bool, true));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (starts[axis] == 0 && steps[axis] == 1 && shape[axis] == position.shape[axis]) {
        continue;
      }
      const DType type = std::abs(steps[axis]) < (1 << 30) ? index_type(position.shape[axis]) : DType::I64;
      const ValueId zero = size(0, type);
      ValueId index = apply(Opcode::Subtract, computed(position.axes[axis], type), size(starts[axis], type));
      if (steps[axis] != 1) {
        const ValueId step = size(steps[axis], type);
        inside =
            apply(Opcode::And, inside, apply(Opcode::Equal, apply(Opcode::Remainder, index, step), zero));
        index = apply(Opcode::Divide, index, step);
      }
      inside = apply(Opcode::And, inside, apply(Opcode::LessEqual, zero, index));
      inside = apply(Opcode::And, inside, apply(Opcode::Less, index, size(shape[axis], type)));
      source.axes[axis] = Affine::of({true, index, shape[axis]});
    }
    return add({Opcode::Select, type_of(otherwise), {inside, value(part, source), otherwise}});
  }

  ValueId joined(const Node& node, const Position& position) {
    const std::int64_t axis = node.numbers[0];
    Sizes starts(node.shape.size(), 0);
    ValueId result = constant(Scalar::of(node.type, 0));
    for (const NodeId part : node.inputs) {
      result = embedded(part, starts, Shape(starts.size(), 1), position, result);
      starts[axis] = starts[axis] + graph_.nodes[part].shape[axis];
    }
    return result;
  }

  const Graph& graph_;
  const Roots& roots_;
  const std::vector<NodeId>& members_;
  /// For each axis of the space, its number in the kernel, where outer axes come first.
  std::vector<std::size_t> kernel_axes_;
  Position point_;
  Position row_;
  Position column_;
  Kernel kernel_;
  std::map<Instruction, ValueId> known_;
  std::map<std::pair<NodeId, Affine>, ValueId> values_;
  bool members_align_ = true;
  std::optional<AxisSplit> wanted_split_;
};

/// Whether `axis` and the one before it can be one.
bool joins_previous(const Kernel& kernel, std::size_t axis) {
  const auto walks_as_one = [&](const View& view) {
    const bool still = view.shape[axis - 1] == 1 && view.shape[axis] == 1;
    return still ||
           (view.shape[axis - 1] == kernel.extent(axis - 1) && view.shape[axis] == kernel.extent(axis) &&
            view.strides[axis - 1] == view.strides[axis] * view.shape[axis]);
  };
  const auto counts_along_one = [&](const Instruction& each) {
    return each.opcode == Opcode::Index && (each.immediate == axis || each.immediate == axis - 1);
  };
  return axis != kernel.outer.size() && std::ranges::all_of(kernel.operands, walks_as_one) &&
         std::ranges::none_of(kernel.code, counts_along_one);
}

void join_previous(Sizes& extents, std::size_t axis) {
  extents[axis] = extents[axis - 1] * extents[axis];
  extents.erase(extents.begin() + static_cast<std::ptrdiff_t>(axis) - 1);
}

/// A view may ask for a split that the finished kernel does not need, and that costs a division.
Kernel with_joined_axes(Kernel kernel) {
  for (std::size_t axis = kernel.rank(); axis-- > 1;) {
    if (!joins_previous(kernel, axis)) {
      continue;
    }
    for (View& view : kernel.operands) {
      join_previous(view.shape, axis);
      view.strides.erase(view.strides.begin() + static_cast<std::ptrdiff_t>(axis) - 1);
    }
    for (Instruction& each : kernel.code) {
      each.immediate -= each.opcode == Opcode::Index && each.immediate > axis ? 1 : 0;
    }
    const bool is_outer = axis < kernel.outer.size();
    join_previous(is_outer ? kernel.outer : kernel.inner, is_outer ? axis : axis - kernel.outer.size());
  }
  return kernel;
}

}  // namespace

Space space_of(const Graph& graph, NodeId root) {
  const Node& node = graph.nodes[root];
  const Sizes& shape =
      node.op == Op::Reduce || node.op == Op::Scatter ? graph.nodes[node.inputs[0]].shape : node.shape;
  Space space;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool reduced = node.op == Op::Reduce && shape[axis] != node.shape[axis];
    if (!space.empty() && space.back().reduced == reduced) {
      space.back().extent = space.back().extent * shape[axis];
    } else if (shape[axis] != 1) {
      space.push_back({shape[axis], reduced});
    }
  }
  if (node.op == Op::SegmentSum) {
    space.push_back({graph.nodes[node.inputs[0]].shape[node.numbers[0]], true});
  }
  return space;
}

Size points_in(const Space& space, bool rows_only) {
  Size count = 1;
  for (const SpaceAxis& axis : space) {
    count = rows_only && axis.reduced ? count : count * axis.extent;
  }
  return count;
}

/// The space starts with as few axes as it can have, and is split only where a view asks for it.
std::optional<Kernel> emit_kernel(const Graph& graph, const Roots& roots, Space space,
                                  const std::vector<NodeId>& members, const std::vector<NodeId>& stored) {
  while (true) {
    Emitter emitter(graph, roots, space, members);
    Kernel kernel = emitter.emit(stored);
    const std::optional<AxisSplit>& split = emitter.wanted_split();
    if (!split || space.size() == kMaxKernelAxes) {
      return emitter.members_align() ? std::optional(with_joined_axes(std::move(kernel))) : std::nullopt;
    }
    const auto axis = space.begin() + split->axis;
    const SpaceAxis outer{exact_quotient(axis->extent, split->inner).value_or(0), axis->reduced};
    axis->extent = split->inner;
    space.insert(axis, outer);
  }
}

}  // namespace tape::compiler

#include "compiler/frontends/importing/shape_elements.h"

#include <algorithm>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

constexpr std::int64_t kMostElementsFollowed = 64;
constexpr int kMostStepsFollowed = 64;

std::int64_t index_of(const Shape& position, const Shape& shape) {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
  }
  return index;
}

class Splitter {
 public:
  explicit Splitter(ShapeValues& known) : known_(known) {}

  Value scalar(Value value, std::int64_t index, int depth = 0) {
    const std::pair key(value.id(), index);
    if (!scalars_.contains(key)) {
      const std::optional<Value> traced =
          can_follow(value) && depth < kMostStepsFollowed ? followed(value, index, depth + 1) : std::nullopt;
      scalars_.emplace(key, traced ? *traced : picked(value, index));
    }
    return scalars_.at(key);
  }

 private:
  static Value picked(Value value, std::int64_t index) {
    const Size count = value.node().count();
    return reshape(count == 1 ? value : narrow(reshape(value, {count}), 0, index, 1), {});
  }

  bool can_follow(Value value) {
    const auto is_small = [](Value each) {
      return is_static(each.shape()) && each.node().count().constant() <= kMostElementsFollowed;
    };
    return is_static(value.node().sizes) && std::ranges::all_of(value.inputs(), is_small) &&
           !known_.of(value);
  }

  std::optional<std::int64_t> known_index(Value indices, std::int64_t at) {
    const std::optional<KnownTensor>& known = known_.of(indices);
    const auto* index =
        known && known->variables.empty() ? std::get_if<Scalar>(&known->elements[at]) : nullptr;
    return index != nullptr ? std::optional(index->as<std::int64_t>()) : std::nullopt;
  }

  std::optional<Value> followed(Value value, std::int64_t index, int depth) {
    const Node& node = value.node();
    const Shape place = position_of(index, evaluate(node.shape));
    Shape position = place;
    const auto from = [&](Value input) {
      return scalar(input, index_of(position, evaluate(input.shape())), depth);
    };
    switch (node.op) {
      case Op::Reshape: return scalar(value.input(), index, depth);
      case Op::Cast: return cast(from(value.input()), node.type);
      case Op::Broadcast: return from(value.input());
      case Op::Map: {
        Values arguments = value.inputs();
        std::ranges::transform(arguments, arguments.begin(), from);
        return map(node.function, arguments);
      }
      case Op::Permute:
      case Op::Slice:
        for (std::size_t axis = 0; axis < place.size(); ++axis) {
          if (node.op == Op::Permute) {
            position[node.numbers[axis]] = place[axis];
          } else {
            position[axis] = node.sizes[axis].constant() + place[axis] * node.numbers[axis];
          }
        }
        return from(value.input());
      case Op::Concat:
        for (const Value part : value.inputs()) {
          if (position[node.numbers[0]] < part.shape()[node.numbers[0]].constant()) {
            return from(part);
          }
          position[node.numbers[0]] -= part.shape()[node.numbers[0]].constant();
        }
        return std::nullopt;
      case Op::Gather: {
        const std::int64_t axis = node.numbers[0];
        position[axis] = known_index(value.input(1), index).value_or(-1);
        const bool is_inside = position[axis] >= 0 && position[axis] < value.input().shape()[axis].constant();
        return is_inside ? std::optional(from(value.input())) : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  ShapeValues& known_;
  std::map<std::pair<NodeId, std::int64_t>, Value> scalars_;
};

}  // namespace

Values scalars_of(Value value, ShapeValues& known) {
  Splitter splitter(known);
  Values scalars;
  for (std::int64_t index = 0; index < value.node().count().constant(); ++index) {
    scalars.push_back(splitter.scalar(value, index));
  }
  return scalars;
}

}  // namespace tape::compiler

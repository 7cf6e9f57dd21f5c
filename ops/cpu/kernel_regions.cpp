#include "ops/cpu/kernel_regions.h"

#include <algorithm>

namespace tape::cpu {
namespace {

/// Points from `begin`, and before `begin + extents`.
struct Box {
  Shape begin;
  Shape extents;
};

struct Cut {
  std::size_t axis;
  /// How many of the box's positions come before it.
  std::int64_t before;
};

/// An integer as constant + the sum of factors[a] * (position along axis a, within the box).
struct Affine {
  std::int64_t constant;
  Shape factors;

  bool is_constant() const { return std::ranges::count(factors, 0) == std::ssize(factors); }

  Affine plus(const Affine& other, std::int64_t times) const {
    Affine sum{constant + times * other.constant, factors};
    for (std::size_t axis = 0; axis < factors.size(); ++axis) {
      sum.factors[axis] += times * other.factors[axis];
    }
    return sum;
  }
};

/// The kernel within one box.
class BoxedKernel {
 public:
  BoxedKernel(const Kernel& kernel, const SymbolValues& symbols, const Box& box)
      : kernel_(kernel), symbols_(symbols), box_(box) {
    for (const Instruction& instruction : kernel.code) {
      facts_.emplace_back();
      renamed_.push_back(rewrite(instruction));
    }
    live_.resize(code_.size());
    for (std::size_t value = code_.size(); value-- > 0;) {
      if (live_[value] || code_[value].opcode == Opcode::Store || code_[value].opcode == Opcode::Check) {
        live_[value] = true;
        std::ranges::for_each(code_[value].arguments, [&](ValueId argument) { live_[argument] = true; });
      }
    }
  }

  /// Where a mask that matters changes.
  std::optional<Cut> cut() const {
    const auto found = std::ranges::find_if(cuts_, [&](const auto& each) { return live_[each.first]; });
    return found != cuts_.end() ? std::optional(found->second) : std::nullopt;
  }

  Kernel kernel() const {
    const auto inner = box_.extents.begin() + std::ssize(kernel_.outer);
    Kernel boxed{{box_.extents.begin(), inner}, {inner, box_.extents.end()}, {}, kernel_.sizes, {}};
    std::vector<ValueId> kept(code_.size());
    for (std::size_t value = 0; value < code_.size(); ++value) {
      if (live_[value]) {
        Instruction instruction = code_[value];
        std::ranges::for_each(instruction.arguments, [&](ValueId& argument) { argument = kept[argument]; });
        if (instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store) {
          boxed.operands.push_back(operands_[instruction.immediate]);
          instruction.immediate = boxed.operands.size() - 1;
        }
        kept[value] = boxed.add(std::move(instruction));
      }
    }
    return boxed;
  }

 private:
  /// Facts stay within this, so they fit an I32 and no product of two overflows.
  static constexpr std::int64_t kLargest = std::int64_t{1} << 30;

  ValueId add(Instruction instruction) {
    code_.push_back(std::move(instruction));
    return static_cast<ValueId>(code_.size() - 1);
  }
  ValueId constant(DType type, std::int64_t value) {
    return add({Opcode::Constant, type, {}, Scalar::of(type, value).bits});
  }
  Affine fixed(std::int64_t value) const { return {value, Shape(box_.extents.size())}; }
  const std::optional<Affine>& fact(const Instruction& instruction, std::size_t argument) const {
    return facts_[instruction.arguments[argument]];
  }
  std::optional<bool> truth(ValueId original) const {
    const Instruction& now = code_[renamed_[original]];
    return now.opcode == Opcode::Constant && now.type == DType::Bool ? std::optional(now.immediate != 0)
                                                                     : std::nullopt;
  }

  std::pair<__int128, __int128> range(const Affine& value) const {
    std::pair<__int128, __int128> bounds(value.constant, value.constant);
    for (std::size_t axis = 0; axis < value.factors.size(); ++axis) {
      (value.factors[axis] < 0 ? bounds.first : bounds.second) +=
          __int128{value.factors[axis]} * (box_.extents[axis] - 1);
    }
    return bounds;
  }

  /// Whether the value is below 0, if that is so everywhere or nowhere. Otherwise the next instruction asks
  /// for a cut where that changes.
  std::optional<bool> is_negative(const Affine& value) {
    const auto [low, high] = range(value);
    if (high < 0 || low >= 0) {
      return high < 0;
    }
    if (const std::optional<Cut> cut = cut_towards_sign_of(value)) {
      cuts_.emplace_back(code_.size(), *cut);
    }
    return std::nullopt;
  }

  /// A sum of positions, as in a padded window, first has its short axis cut into single positions.
  std::optional<Cut> cut_towards_sign_of(const Affine& value) const {
    constexpr std::int64_t kLongestWindow = 7;
    std::vector<std::size_t> axes;
    for (std::size_t axis = 0; axis < value.factors.size(); ++axis) {
      if (value.factors[axis] != 0) {
        axes.push_back(axis);
      }
    }
    if (axes.back() >= kernel_.outer.size()) {
      return std::nullopt;
    }
    if (const std::int64_t factor = value.factors[axes[0]]; axes.size() == 1) {
      return Cut{axes[0],
                 factor > 0 ? divide_rounding_up(-value.constant, factor) : value.constant / -factor + 1};
    }
    // Only a window that is the last axis is worth it. Any other has its mask computed once for each row.
    const bool is_window = axes.back() + 1 == box_.extents.size() && box_.extents.back() <= kLongestWindow;
    return is_window ? std::optional(Cut{axes.back(), 1}) : std::nullopt;
  }

  std::optional<Affine> affine_of(const Instruction& instruction) const {
    const auto known = [&](ValueId argument) { return facts_[argument].has_value(); };
    if ((instruction.type != DType::I32 && instruction.type != DType::I64) ||
        !std::ranges::all_of(instruction.arguments, known)) {
      return std::nullopt;
    }
    const auto argument = [&](std::size_t which) { return fact(instruction, which).value_or(fixed(0)); };
    switch (instruction.opcode) {
      case Opcode::Constant: return fixed(Scalar{instruction.type, instruction.immediate}.as<std::int64_t>());
      case Opcode::Size: return fixed(kernel_.sizes[instruction.immediate].evaluate(symbols_));
      case Opcode::Index: {
        Affine position = fixed(box_.begin[instruction.immediate]);
        position.factors[instruction.immediate] = box_.extents[instruction.immediate] > 1 ? 1 : 0;
        return position;
      }
      case Opcode::Cast: return argument(0);
      case Opcode::Negate: return fixed(0).plus(argument(0), -1);
      case Opcode::Add: return argument(0).plus(argument(1), 1);
      case Opcode::Subtract: return argument(0).plus(argument(1), -1);
      case Opcode::Multiply: {
        const std::size_t scale = argument(0).is_constant() ? 0 : 1;
        return argument(scale).is_constant()
                   ? std::optional(fixed(0).plus(argument(1 - scale), argument(scale).constant))
                   : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  ValueId rewrite(const Instruction& original) {
    if (const std::optional<Affine> value = affine_of(original);
        value && range(*value).first > -kLargest && range(*value).second < kLargest) {
      facts_.back() = value;
    }
    Instruction instruction = original;
    std::ranges::for_each(instruction.arguments, [&](ValueId& argument) { argument = renamed_[argument]; });
    if (original.opcode == Opcode::Load || original.opcode == Opcode::Store) {
      return access(original, std::move(instruction));
    }
    if (original.opcode == Opcode::Index && box_.begin[original.immediate] > 0) {
      const ValueId begin = constant(original.type, box_.begin[original.immediate]);
      return add({Opcode::Add, original.type, {add(original), begin}});
    }
    const std::optional<ValueId> simpler = folded(original);
    return simpler ? *simpler : add(std::move(instruction));
  }

  std::optional<ValueId> folded(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const std::vector<ValueId>& arguments = instruction.arguments;
    if (opcode == Opcode::Less || opcode == Opcode::LessEqual) {
      const std::optional<Affine>& left = fact(instruction, 0);
      const std::optional<Affine>& right = fact(instruction, 1);
      const std::optional<bool> holds =
          left && right ? is_negative(left->plus(*right, -1).plus(fixed(1), opcode == Opcode::Less ? 0 : -1))
                        : std::nullopt;
      return holds ? std::optional(constant(DType::Bool, *holds ? 1 : 0)) : std::nullopt;
    }
    if (const std::optional<bool> first = opcode == Opcode::Select ? truth(arguments[0]) : std::nullopt) {
      return renamed_[arguments[*first ? 1 : 2]];
    }
    for (std::size_t side = 0; side < 2 && (opcode == Opcode::And || opcode == Opcode::Or); ++side) {
      if (const std::optional<bool> known = truth(arguments[side])) {
        return renamed_[arguments[*known == (opcode == Opcode::Or) ? side : 1 - side]];
      }
    }
    return std::nullopt;
  }

  /// A subscript that stays inside its axis becomes strides. One that stays outside makes the access vanish.
  ValueId access(const Instruction& original, Instruction instruction) {
    const View& view = kernel_.operands[original.immediate];
    const Shape shape = evaluate(view.shape, symbols_);
    if (std::ranges::count(shape, 0) > 0) {
      return constant(original.type, 0);
    }
    const Shape strides = evaluate(view.strides, symbols_);
    const std::size_t rank = box_.extents.size();
    Affine offset = fixed(view.offset.evaluate(symbols_));
    View boxed{view.buffer, 0, Sizes(rank), Sizes(rank)};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      offset.factors[axis] = shape[axis] == 1 ? 0 : strides[axis];
      offset.constant += offset.factors[axis] * box_.begin[axis];
    }
    const std::size_t first = original.opcode == Opcode::Store ? 1 : 0;
    instruction.arguments.resize(first);
    const std::size_t earlier_cuts = cuts_.size();
    for (std::size_t axis = rank; axis < shape.size(); ++axis) {
      const std::optional<Affine>& subscript = fact(original, first + axis - rank);
      const std::optional<bool> below = subscript ? is_negative(*subscript) : std::nullopt;
      const std::optional<bool> within =
          subscript ? is_negative(subscript->plus(fixed(shape[axis]), -1)) : std::nullopt;
      if (below == true || within == false) {
        cuts_.resize(earlier_cuts);
        return constant(original.type, 0);
      }
      if (subscript && below && within) {
        offset = offset.plus(*subscript, strides[axis]);
      } else {
        instruction.arguments.push_back(renamed_[original.arguments[first + axis - rank]]);
        boxed.shape.emplace_back(shape[axis]);
        boxed.strides.emplace_back(strides[axis]);
      }
    }
    boxed.offset = offset.constant;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      boxed.shape[axis] = offset.factors[axis] == 0 ? 1 : box_.extents[axis];
      boxed.strides[axis] = offset.factors[axis];
    }
    instruction.immediate = operands_.size();
    operands_.push_back(std::move(boxed));
    return add(std::move(instruction));
  }

  const Kernel& kernel_;
  const SymbolValues& symbols_;
  const Box& box_;
  /// By the original values.
  std::vector<std::optional<Affine>> facts_;
  std::vector<ValueId> renamed_;
  /// The new code, with values that nothing uses.
  std::vector<Instruction> code_;
  std::vector<View> operands_;
  std::vector<bool> live_;
  std::vector<std::pair<std::size_t, Cut>> cuts_;
};

}  // namespace

std::vector<Kernel> regions_of(const Kernel& kernel, const SymbolValues& symbols) {
  // Smaller boxes, or more of them, cost more to prepare and to start than their masks do.
  constexpr std::int64_t kLeastPoints = 128;
  constexpr std::int64_t kMostBoxes = 256;
  Shape extents = evaluate(kernel.outer, symbols);
  std::ranges::copy(evaluate(kernel.inner, symbols), std::back_inserter(extents));
  // A cut may change the order of a sum, so there the number of rows must not decide.
  const std::int64_t most =
      kernel.inner.empty() ? std::min(count_of(extents) / kLeastPoints, kMostBoxes) : kMostBoxes;
  if (most < 2 || count_of(extents) == 0 ||
      std::ranges::count(kernel.code, Opcode::Index, &Instruction::opcode) == 0) {
    return {kernel};
  }
  std::vector<Kernel> regions;
  for (std::vector<Box> open = {{Shape(extents.size()), extents}}; !open.empty();) {
    Box box = std::move(open.back());
    open.pop_back();
    const BoxedKernel boxed(kernel, symbols, box);
    const std::optional<Cut> cut = boxed.cut();
    if (!cut || std::ssize(regions) + std::ssize(open) + 1 >= most) {
      regions.push_back(boxed.kernel());
      continue;
    }
    Box after = box;
    after.begin[cut->axis] += cut->before;
    after.extents[cut->axis] -= cut->before;
    box.extents[cut->axis] = cut->before;
    open.insert(open.end(), {std::move(after), std::move(box)});
  }
  return regions;
}

}  // namespace tape::cpu

#include "compiler/frontends/importing/patterns.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// How far a match looks back through a chain of ops.
constexpr int kMaxPatternDepth = 6;
/// Adding a number below this to a score gives that number, as replacing the score by it does.
constexpr double kAbsorbingFill = -1e30;

bool is_map(Value value, Opcode function) {
  return value.node().op == Op::Map && value.node().function == function;
}

Value unbroadcast(Value value) { return value.node().op == Op::Broadcast ? value.input() : value; }

/// Under casts between float types, which change only the rounding.
Value uncast(Value value) {
  while (value.node().op == Op::Cast && is_float(value.type()) && is_float(value.input().type())) {
    value = value.input();
  }
  return value;
}

std::optional<double> literal_number(Value value) {
  while (value.node().is_view()) {
    value = value.input();
  }
  if (value.node().op == Op::Cast && value.input().node().op == Op::Literal) {
    return value.input().node().value.cast(value.type()).as<double>();
  }
  return value.node().op == Op::Literal ? std::optional(value.node().value.as<double>()) : std::nullopt;
}

/// Whether a constant is `exact`, as nearly as a type can hold it.
bool rounds_to(double number, double exact, DType type) {
  return std::abs(number - exact) <= 2 * epsilon_of(type) * std::abs(exact);
}

/// The other term of a sum that has a number in it, and that number.
std::optional<std::pair<Value, double>> shifted_by_number(Value value) {
  for (std::size_t side = 0; is_map(value, Opcode::Add) && side < 2; ++side) {
    if (const std::optional<double> number = literal_number(value.input(side))) {
      return std::pair(value.input(1 - side), *number);
    }
  }
  return std::nullopt;
}

/// The other operand of a product with a number or of a division by one, and the factor.
std::optional<std::pair<Value, double>> scaled_by_number(Value value) {
  const bool divides = is_map(value, Opcode::Divide);
  for (std::size_t side = divides ? 1 : 0; (divides || is_map(value, Opcode::Multiply)) && side < 2; ++side) {
    const std::optional<double> number = literal_number(value.input(side));
    if (number && std::isnormal(*number)) {
      return std::pair(value.input(1 - side), divides ? 1 / *number : *number);
    }
  }
  return std::nullopt;
}

/// A value as a number times some factors. `atom` is not taken apart.
struct Monomial {
  double scale = 1;
  Values factors;

  explicit Monomial(Value value, std::optional<Value> atom = {}) { add(value, atom, kMaxPatternDepth); }

  bool is_power_of(Value base, std::size_t exponent) const {
    return ids_of(factors) == std::vector(exponent, base.id());
  }

 private:
  void add(Value value, std::optional<Value> atom, int depth) {
    const bool whole = depth == 0 || (atom && atom->id() == value.id());
    const double exponent = is_map(value, Opcode::Power) ? literal_number(value.input(1)).value_or(0) : 0;
    if (const auto scaled = whole ? std::nullopt : scaled_by_number(value)) {
      scale *= scaled->second;
      add(scaled->first, atom, depth - 1);
    } else if (!whole && is_map(value, Opcode::Multiply)) {
      add(value.input(0), atom, depth - 1);
      add(value.input(1), atom, depth - 1);
    } else if (!whole && (exponent == 2 || exponent == 3)) {
      factors.insert(factors.end(), static_cast<std::size_t>(exponent), value.input(0));
    } else {
      factors.push_back(value);
    }
  }
};

// GELU

/// Whether `argument` is sqrt(2 / pi) * (x + 0.044715 * x^3).
bool is_gelu_cubic(Value argument, Value x) {
  const auto scaled = scaled_by_number(argument);
  if (!scaled || !is_map(scaled->first, Opcode::Add) ||
      !rounds_to(scaled->second, std::sqrt(2 / std::numbers::pi), x.type())) {
    return false;
  }
  const std::size_t linear = scaled->first.input(0).id() == x.id() ? 0 : 1;
  const Monomial cubic(scaled->first.input(1 - linear), x);
  return scaled->first.input(linear).id() == x.id() && cubic.is_power_of(x, 3) &&
         rounds_to(cubic.scale, 0.044715, x.type());
}

/// x * (1 + erf(x / sqrt(2))) / 2, or its form with tanh, with the factors in any order.
std::optional<RecoveredLayer> gelu_of(Value value) {
  const Monomial product(value);
  for (const Value factor : product.factors) {
    const auto gate = shifted_by_number(factor);
    if (!gate || gate->second != 1 ||
        !(is_map(gate->first, Opcode::Erf) || is_map(gate->first, Opcode::Tanh))) {
      continue;
    }
    const bool exact = is_map(gate->first, Opcode::Erf);
    const auto scaled = scaled_by_number(gate->first.input());
    const Values candidates = !scaled ? Values() : exact ? Values{scaled->first} : scaled->first.inputs();
    for (const Value x : candidates) {
      const Monomial outer(value, x);
      const bool is_gated =
          outer.scale == 0.5 && std::ranges::is_permutation(ids_of(outer.factors), ids_of({x, factor}));
      if (is_gated && (exact ? rounds_to(scaled->second, std::sqrt(0.5), x.type())
                             : is_gelu_cubic(gate->first.input(), x))) {
        return RecoveredLayer{"gelu", {make_tensor(x), {std::string(exact ? "none" : "tanh")}}};
      }
    }
  }
  return std::nullopt;
}

// Norms

/// What is averaged, and over how many of its last axes.
std::optional<std::pair<Value, std::int64_t>> trailing_mean(Value value) {
  value = uncast(unbroadcast(value));
  if (!is_map(value, Opcode::Divide) || value.input().node().op != Op::Reduce ||
      value.input().node().function != Opcode::ReduceSum) {
    return std::nullopt;
  }
  const Value x = value.input().input();
  const Axes& axes = value.input().node().numbers;
  const Size count = product_of(std::span(x.shape()).last(axes.size()));
  const bool matches = !axes.empty() && axes[0] == x.rank() - std::ssize(axes) && count.is_constant() &&
                       literal_number(value.input(1)) == static_cast<double>(count.constant());
  return matches ? std::optional(std::pair(uncast(x), std::ssize(axes))) : std::nullopt;
}

/// x, for x - mean(x) over that many axes.
std::optional<Value> before_centring(Value value, std::int64_t axes) {
  const auto centre = is_map(value, Opcode::Subtract) ? trailing_mean(value.input(1)) : std::nullopt;
  const bool matches = centre && centre->second == axes && centre->first.id() == uncast(value.input()).id();
  return matches ? std::optional(centre->first) : std::nullopt;
}

/// `x` over the square root of `spread`, if that is a small number plus the mean of x's squares.
std::optional<RecoveredLayer> norm_of(Value x, Value spread, DType type) {
  x = uncast(x);
  const auto shifted = shifted_by_number(spread);
  const auto average = shifted ? trailing_mean(shifted->first) : std::nullopt;
  if (!average) {
    return std::nullopt;
  }
  const auto [squares, axes] = *average;
  const bool is_square =
      (is_map(squares, Opcode::Power) && literal_number(squares.input(1)) == 2) ||
      (is_map(squares, Opcode::Multiply) && squares.input(0).id() == squares.input(1).id());
  if (!is_square) {
    return std::nullopt;
  }
  const Value squared = uncast(squares.input());
  const std::optional<Value> uncentred = before_centring(x, axes);
  const std::optional<Value> other = before_centring(squared, axes);
  if (squared.id() != x.id() && !(uncentred && other && uncentred->id() == other->id())) {
    return std::nullopt;
  }
  return RecoveredLayer{"_normalized",
                        {make_tensor(uncentred.value_or(x)),
                         {Size(-axes)},
                         {shifted->second},
                         {uncentred.has_value()},
                         {type}}};
}

std::optional<RecoveredLayer> norm_of(Value value) {
  if (is_map(value, Opcode::Divide) && is_map(unbroadcast(value.input(1)), Opcode::Sqrt)) {
    return norm_of(value.input(), unbroadcast(value.input(1)).input(), value.type());
  }
  for (std::size_t side = 0; is_map(value, Opcode::Multiply) && side < 2; ++side) {
    const Value factor = unbroadcast(value.input(side));
    if (is_map(factor, Opcode::Divide) && literal_number(factor.input()) == 1 &&
        is_map(factor.input(1), Opcode::Sqrt)) {
      return norm_of(value.input(1 - side), factor.input(1).input(), value.type());
    }
    if (is_map(factor, Opcode::Rsqrt) ||
        (is_map(factor, Opcode::Power) && literal_number(factor.input(1)) == -0.5)) {
      return norm_of(value.input(1 - side), factor.input(), value.type());
    }
  }
  return std::nullopt;
}

// Attention

/// Whether it is a reshape that only regroups a batch of matrices.
bool regroups_batch(Value value) {
  return value.node().op == Op::Reshape && value.rank() >= 2 && value.input().rank() >= 2 &&
         std::ranges::equal(std::span(value.shape()).last(2), std::span(value.input().shape()).last(2));
}

Value ungrouped(Value value) {
  while (regroups_batch(value)) {
    value = value.input();
  }
  return value;
}

/// product * scale + bias.
struct Scores {
  Value product;
  double scale = 1;
  std::optional<Value> bias = {};
};

/// `shape` is the one that the bias must broadcast to.
std::optional<Scores> scores_of(Value value, const Sizes& shape, int depth);

/// Scores that a sum or a selection has masked, where they are its input `side`.
std::optional<Scores> masked_scores(Value value, std::size_t side, const Sizes& shape, int depth) {
  const auto operand = [&](std::size_t index) {
    return value.shape() == shape ? unbroadcast(value.input(index)) : reshape(value.input(index), shape);
  };
  const bool adds = is_map(value, Opcode::Add);
  const double fill = adds ? 0 : literal_number(value.input(3 - side)).value_or(0);
  std::optional<Scores> scores =
      adds || fill < kAbsorbingFill ? scores_of(value.input(side), shape, depth - 1) : std::nullopt;
  if (scores && adds) {
    scores->bias = scores->bias ? *scores->bias + operand(1 - side) : operand(1 - side);
  } else if (scores) {
    const Value kept = scores->bias.value_or(number(value, 0));
    scores->bias = side == 1 ? where(operand(0), kept, number(value, fill))
                             : where(operand(0), number(value, fill), kept);
  }
  return scores;
}

std::optional<Scores> scores_of(Value value, const Sizes& shape, int depth) {
  value = ungrouped(value);
  if (value.node().op == Op::Matmul || depth == 0) {
    return value.node().op == Op::Matmul ? std::optional(Scores{value}) : std::nullopt;
  }
  if (const auto scaled = scaled_by_number(value); scaled && scaled->second > 0) {
    std::optional<Scores> scores = scores_of(scaled->first, shape, depth - 1);
    if (scores) {
      scores->scale *= scaled->second;
      scores->bias = scores->bias ? std::optional(*scores->bias * scaled->second) : std::nullopt;
    }
    return scores;
  }
  if (!is_map(value, Opcode::Add) && !is_map(value, Opcode::Select)) {
    return std::nullopt;
  }
  const std::size_t first = is_map(value, Opcode::Add) ? 0 : 1;
  const std::optional<Scores> scores = masked_scores(value, first, shape, depth);
  return scores ? scores : masked_scores(value, first + 1, shape, depth);
}

/// Moves a positive factor of `value` into `scale`.
Value unscaled(Value value, double& scale) {
  const auto scaled = scaled_by_number(value);
  scale *= scaled && scaled->second > 0 ? scaled->second : 1;
  return scaled && scaled->second > 0 ? scaled->first : value;
}

/// An exporter may transpose the keys between two reshapes, which would take a copy to undo.
Value transposed_back(Value value) {
  const Value inner = ungrouped(value);
  Axes swap = all_axes(inner);
  std::swap(swap.end()[-1], swap.end()[-2]);
  return inner.node().op == Op::Permute && inner.node().numbers == swap ? ungrouped(inner.input())
                                                                        : transpose(value);
}

/// Under the guard with which PyTorch gives 0 to a query that sees no key.
std::optional<Value> guarded_shares(Value value) {
  const bool guards = is_map(value, Opcode::Select) && literal_number(value.input(1)) == 0 &&
                      is_map(value.input(), Opcode::NotEqual) &&
                      value.input().node().inputs == std::vector(2, value.input(2).id());
  return guards ? std::optional(value.input(2)) : std::nullopt;
}

std::optional<RecoveredLayer> attention_of(Value value) {
  const Value outer = uncast(ungrouped(value.input()));
  const std::optional<Value> guarded = guarded_shares(outer);
  const Value shares = uncast(guarded.value_or(outer));
  if (value.rank() < 3 || value.rank() > 4 || shares.node().op != Op::Softmax ||
      shares.node().numbers[0] != shares.rank() - 1) {
    return std::nullopt;
  }
  const Sizes& shape = value.input().shape();
  std::optional<Scores> scores = scores_of(uncast(shares.input()), shape, kMaxPatternDepth);
  if (!scores || scores->product.shape() != shape || scores->product.type() != value.type()) {
    return std::nullopt;
  }
  const Value queries = unscaled(scores->product.input(0), scores->scale);
  const Value keys = transposed_back(unscaled(scores->product.input(1), scores->scale));
  return RecoveredLayer{"_attention",
                        {make_tensor(queries),
                         make_tensor(reshape(keys, with_size(queries.shape(), -2, shape.back()))),
                         make_tensor(value.input(1)),
                         {scores->scale},
                         scores->bias ? make_tensor(*scores->bias) : Object(),
                         {guarded ? 0.0 : std::numeric_limits<double>::quiet_NaN()}}};
}

}  // namespace

std::optional<RecoveredLayer> recover_layer(Value value) {
  if (value.node().op == Op::Matmul) {
    return attention_of(value);
  }
  if (!is_float(value.type()) || !(is_map(value, Opcode::Multiply) || is_map(value, Opcode::Divide))) {
    return std::nullopt;
  }
  std::optional<RecoveredLayer> norm = norm_of(value);
  return norm ? norm : gelu_of(value);
}

}  // namespace tape::compiler

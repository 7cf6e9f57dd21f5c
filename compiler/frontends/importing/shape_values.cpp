#include "compiler/frontends/importing/shape_values.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/frontends/importing/assumptions.h"
#include "compiler/graph/builder.h"
#include "compiler/passes/folding.h"
#include "ops/definitions/scalar_math.h"
#include "ops/definitions/signatures.h"

namespace tape::compiler {
namespace {

using KnownElements = std::vector<KnownElement>;

constexpr std::int64_t kMaxKnownElements = 1024;
/// A size times a multiple of 1 / this is exact in f32, for sizes of any likely magnitude.
constexpr std::int64_t kFinestFraction = 256;

bool is_small(const Node& node) {
  return !node.has_results() && is_static(node.shape) && node.count().constant() <= kMaxKnownElements;
}

std::optional<Fraction> fraction_of(const KnownElement& element) {
  const auto* scalar = std::get_if<Scalar>(&element);
  if (scalar == nullptr) {
    return std::get<Fraction>(element);
  }
  if (!is_float(scalar->type)) {
    return Fraction{scalar->as<std::int64_t>()};
  }
  for (std::int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double scaled = scalar->as<double>() * static_cast<double>(denominator);
    if (scaled == std::floor(scaled) && std::abs(scaled) <= 0x1p24) {
      return Fraction{static_cast<std::int64_t>(scaled), denominator};
    }
  }
  return std::nullopt;
}

KnownElement element_of(const Fraction& fraction, DType type) {
  if (const std::optional<Size> whole = exact_quotient(fraction.numerator, fraction.denominator)) {
    return whole->is_constant() ? KnownElement(Scalar::of(type, whole->constant())) : Fraction{*whole};
  }
  if (fraction.numerator.is_constant()) {
    return Scalar::of(
        type, static_cast<double>(fraction.numerator.constant()) / static_cast<double>(fraction.denominator));
  }
  return fraction;
}

Size larger(const Size& left, const Size& right) {
  return proved_at_most(left, right) ? right : proved_at_most(right, left) ? left : maximum(left, right);
}

Size is_positive(const Size& size) { return proved_at_most(1, size) ? 1 : minimum(larger(size, 0), 1); }
Size is_not_zero(const Size& size) { return is_positive(size) + is_positive(-size); }

/// Rounded toward zero.
Size truncated_quotient(Graph& graph, const Size& left, const Size& right) {
  if (!known_at_most(0, right)) {
    fail(ErrorCode::BadInput, "a divisor may be negative");
  }
  return assume_at_most(graph, 0, left)
             ? floor_divide(left, right)
             : floor_divide(maximum(left, 0), right) - floor_divide(maximum(-left, 0), right);
}

std::optional<Fraction> symbolic_quotient(Graph& graph, DType type, const Size& left, const Size& right) {
  if (!is_float(type)) {
    return Fraction{truncated_quotient(graph, left, right)};
  }
  if (right.is_constant() && right.constant() > 0) {
    return Fraction{left, right.constant()};
  }
  const std::optional<Size> exact = exact_quotient(left, right);
  return exact && assume_at_most(graph, 1, right) ? std::optional(Fraction{*exact}) : std::nullopt;
}

std::optional<Fraction> symbolic_result(Graph& graph, Opcode function, DType type,
                                        std::span<const Fraction> in) {
  const Fraction& first = in.size() == 3 ? in[1] : in[0];
  const std::int64_t unit = (Size(first.denominator) * in.back().denominator).constant();
  const Size left = first.numerator * in.back().denominator;
  const Size right = in.back().numerator * first.denominator;
  const bool truths = type == DType::Bool;
  switch (function) {
    case Opcode::Negate: return Fraction{-first.numerator, first.denominator};
    case Opcode::Abs: return Fraction{maximum(first.numerator, -first.numerator), first.denominator};
    case Opcode::Relu: return Fraction{larger(first.numerator, 0), first.denominator};
    case Opcode::Floor: return Fraction{floor_divide(first.numerator, first.denominator)};
    case Opcode::Ceil:
      return Fraction{floor_divide(first.numerator + first.denominator - 1, first.denominator)};
    case Opcode::Trunc: return Fraction{truncated_quotient(graph, first.numerator, first.denominator)};
    case Opcode::Add: return Fraction{left + right, unit};
    case Opcode::Subtract: return Fraction{left - right, unit};
    case Opcode::Multiply: return Fraction{first.numerator * in.back().numerator, unit};
    case Opcode::Divide: return symbolic_quotient(graph, type, left, right);
    case Opcode::Remainder: return Fraction{left - truncated_quotient(graph, left, right) * right, unit};
    case Opcode::Minimum: return Fraction{minimum(left, right), unit};
    case Opcode::Maximum: return Fraction{larger(left, right), unit};
    case Opcode::Less: return Fraction{is_positive(right - left)};
    case Opcode::LessEqual: return Fraction{is_positive(right - left + 1)};
    // Exporters compare the sizes of a shape with -1, which stands for "as it is".
    case Opcode::Equal:
      return Fraction{right == -1 && assume_at_most(graph, 0, left) ? 0 : 1 - is_not_zero(left - right)};
    case Opcode::NotEqual: return Fraction{is_not_zero(left - right)};
    case Opcode::Select: return Fraction{right + in[0].numerator * (left - right), unit};
    case Opcode::Not: return truths ? std::optional(Fraction{1 - left}) : std::nullopt;
    case Opcode::And: return truths ? std::optional(Fraction{minimum(left, right)}) : std::nullopt;
    case Opcode::Or: return truths ? std::optional(Fraction{maximum(left, right)}) : std::nullopt;
    case Opcode::Xor: return truths ? std::optional(Fraction{is_not_zero(left - right)}) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<KnownElement> applied(Graph& graph, Opcode function, DType type,
                                    const KnownElements& arguments) {
  std::vector<Scalar> scalars;
  std::vector<Fraction> fractions;
  for (const KnownElement& argument : arguments) {
    if (const auto* scalar = std::get_if<Scalar>(&argument)) {
      scalars.push_back(is_comparison(function) ? scalar->cast(scalar->type) : *scalar);
    }
    if (const std::optional<Fraction> fraction = fraction_of(argument)) {
      fractions.push_back(*fraction);
    }
  }
  if (function == Opcode::Select && std::holds_alternative<Scalar>(arguments[0])) {
    return arguments[scalars[0].bits != 0 ? 1 : 2];
  }
  if (scalars.size() == arguments.size()) {
    return apply_scalar(function, scalars);
  }
  const std::optional<Fraction> result =
      fractions.size() == arguments.size() ? symbolic_result(graph, function, type, fractions) : std::nullopt;
  return result ? std::optional(element_of(*result, type)) : std::nullopt;
}

std::optional<KnownElement> converted_element(Graph& graph, const KnownElement& element, DType type) {
  const auto* fraction = std::get_if<Fraction>(&element);
  if (fraction == nullptr) {
    return std::get<Scalar>(element).cast(type);
  }
  if (type == DType::Bool) {
    return element_of({is_not_zero(fraction->numerator)}, type);
  }
  // The narrower types would round or wrap ordinary sizes.
  if (bytes_of(type) < 4 || is_unsigned_integer(type)) {
    return std::nullopt;
  }
  return is_float(type) || fraction->denominator == 1
             ? element
             : element_of({truncated_quotient(graph, fraction->numerator, fraction->denominator)}, type);
}

std::int64_t flat_index(const Shape& position, const Shape& shape) {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
  }
  return index;
}

/// A node, and the elements of its inputs.
struct Operands {
  Value value;
  std::vector<const KnownElements*> inputs;

  std::optional<KnownElement> element(std::int64_t index) const {
    const Node& node = value.node();
    KnownElements arguments;
    switch (node.op) {
      case Op::Literal: return node.value;
      case Op::Data: return value.graph().data[node.numbers[0]].at(index);
      case Op::Iota: return Scalar::of(DType::I64, index);
      case Op::Dimension: return Fraction{node.sizes[0]};
      case Op::Reshape: return (*inputs[0])[index];
      case Op::Cast: return converted_element(value.graph(), (*inputs[0])[index], node.type);
      case Op::Check:
        return index_below(*inputs[0], index, node.sizes[0]) ? std::optional((*inputs[0])[index])
                                                             : std::nullopt;
      case Op::Gather: return gathered(index);
      case Op::Map:
        std::ranges::transform(inputs, std::back_inserter(arguments),
                               [&](const KnownElements* each) { return (*each)[index]; });
        return applied(value.graph(), node.function, node.type, arguments);
      default: return std::nullopt;
    }
  }

  static std::optional<std::int64_t> index_below(const KnownElements& indices, std::int64_t at,
                                                 const Size& limit) {
    const auto* scalar = std::get_if<Scalar>(&indices[at]);
    const std::int64_t index = scalar == nullptr ? -1 : scalar->as<std::int64_t>();
    return index >= 0 && index < limit.range().lower ? std::optional(index) : std::nullopt;
  }

  std::optional<KnownElement> gathered(std::int64_t index) const {
    const std::int64_t axis = value.node().numbers[0];
    const Shape table = evaluate(value.input().shape());
    const std::optional<std::int64_t> place = index_below(*inputs[1], index, table[axis]);
    Shape position = position_of(index, evaluate(value.shape()));
    position[axis] = place.value_or(0);
    return place ? std::optional((*inputs[0])[flat_index(position, table)]) : std::nullopt;
  }

  std::optional<KnownElements> reduced() const {
    const Node& node = value.node();
    const Shape whole = evaluate(value.input().shape());
    KnownElements totals(node.count().constant(), identity_of(node.function, node.type));
    std::vector<bool> begun(totals.size());
    for (std::int64_t index = 0; const KnownElement& each : *inputs[0]) {
      const std::int64_t target = flat_index(position_of(index++, whole), evaluate(node.shape));
      const std::optional<KnownElement> total =
          begun[target]
              ? applied(value.graph(), combiner_of(node.function), node.type, {totals[target], each})
              : each;
      if (!total) {
        return std::nullopt;
      }
      totals[target] = *total;
      begun[target] = true;
    }
    return totals;
  }

  /// Folding the same op on the elements' numbers says where each goes. Number 0 is a Pad's filling.
  std::optional<KnownElements> rearranged() const {
    Graph numbers;
    Node node = value.node();
    KnownElements all = {node.value};
    for (std::size_t which = 0; which < inputs.size(); ++which) {
      std::vector<double> own(inputs[which]->size());
      std::iota(own.begin(), own.end(), static_cast<double>(all.size()));
      node.inputs[which] =
          constant(numbers, HostTensor::of(DType::I64, evaluate(value.input(which).shape()), own)).id();
      all.insert(all.end(), inputs[which]->begin(), inputs[which]->end());
    }
    node.type = DType::I64;
    node.value = Scalar::of(DType::I64, 0);
    const std::optional<HostTensor> places = folded(numbers, node);
    KnownElements result;
    for (std::int64_t index = 0; places && index < places->count(); ++index) {
      result.push_back(all[places->at(index).bits]);
    }
    return places ? std::optional(result) : std::nullopt;
  }

  std::optional<KnownElements> elements() const {
    const Op op = value.node().op;
    if (op == Op::Reduce) {
      // Sums of floats are left to the passes, which keep more digits.
      return is_float(value.type()) && inputs[0]->size() > kMaxRank ? std::nullopt : reduced();
    }
    if ((kind_of(op) == OpKind::View && op != Op::Reshape) || op == Op::Pad || op == Op::Concat) {
      return rearranged();
    }
    KnownElements result;
    for (std::int64_t index = 0, count = value.node().count().constant(); index < count; ++index) {
      const std::optional<KnownElement> each = element(index);
      if (!each) {
        return std::nullopt;
      }
      result.push_back(*each);
    }
    return result;
  }
};

}  // namespace

const std::optional<KnownTensor>& ShapeValues::of(Value value) {
  std::set<NodeId> needed = {value.id()};
  for (auto next = needed.end(); next != needed.begin();) {
    const Node& node = value.graph().nodes[*--next];
    if (!known_.contains(*next) && is_small(node)) {
      needed.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  for (const NodeId id : needed) {
    if (!known_.contains(id)) {
      known_.emplace(id, is_small(value.graph().nodes[id]) ? compute(value.graph().at(id)) : std::nullopt);
    }
  }
  return known_.at(value.id());
}

std::optional<KnownTensor> ShapeValues::compute(Value value) const {
  const Node& node = value.node();
  KnownTensor result;
  if (node.count() == 0) {
    return result;
  }
  if (node.op == Op::Variable && variables_.contains(node.numbers[0])) {
    const HostTensor& first = variables_.at(node.numbers[0]);
    for (std::int64_t index = 0; index < first.count(); ++index) {
      result.elements.emplace_back(first.at(index));
    }
    result.variables.insert(node.numbers[0]);
    return result;
  }
  Operands operands{value, {}};
  for (const NodeId id : node.inputs) {
    const std::optional<KnownTensor>& input = known_.at(id);
    if (!input) {
      return std::nullopt;
    }
    operands.inputs.push_back(&input->elements);
    result.variables.insert(input->variables.begin(), input->variables.end());
  }
  try {
    std::optional<KnownElements> elements = operands.elements();
    return elements ? std::optional(KnownTensor{std::move(*elements), std::move(result.variables)})
                    : std::nullopt;
  } catch (const Error&) {
    // What overflows as a size, or has no form as one, can still be computed by a run.
    return std::nullopt;
  }
}

}  // namespace tape::compiler

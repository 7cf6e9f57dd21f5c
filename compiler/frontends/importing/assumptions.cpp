#include "compiler/frontends/importing/assumptions.h"

#include <algorithm>

#include "compiler/graph/computed_sizes.h"

namespace tape::compiler {
namespace {

using SizeKind = Size::Factor::Kind;

constexpr std::int64_t kTypicalSize = 64;
constexpr int kMaxRoundings = 4;

/// `size` with what `replace` gives for each symbol.
Size with_symbols(const Size& size, const std::function<Size(SymbolId, const Symbol&)>& replace) {
  Size total = size.constant();
  for (const Size::Term& term : size.terms()) {
    Size product = term.coefficient;
    for (const Size::Factor& factor : term.factors) {
      const Size left = with_symbols(factor.left, replace);
      const Size right = with_symbols(factor.right, replace);
      product = product * (factor.kind == SizeKind::Symbol
                               ? replace(factor.symbol, {factor.name, left.constant(), right.constant()})
                           : factor.kind == SizeKind::FloorDivide ? floor_divide(left, right)
                           : factor.kind == SizeKind::Minimum     ? minimum(left, right)
                                                                  : maximum(left, right));
    }
    total = total + product;
  }
  return total;
}

Size with_no_empty_dimension(const Size& size) {
  return with_symbols(size, [](SymbolId id, const Symbol& symbol) {
    const std::int64_t least = is_computed(symbol) ? 0 : 1;
    return Size::symbol(id, {symbol.name, std::max(symbol.lower, least), std::max(symbol.upper, least)});
  });
}

/// What is learnt about these cannot be carried to another trace, which has others.
bool has_computed_size(const Size& size) {
  bool found = false;
  with_symbols(size, [&](SymbolId id, const Symbol& symbol) {
    found = found || is_computed(symbol);
    return Size::symbol(id, symbol);
  });
  return found;
}

SymbolSet symbols_in(const std::set<Size>& sizes) {
  SymbolSet symbols;
  add_symbols(Sizes(sizes.begin(), sizes.end()), symbols);
  return symbols;
}

/// `value` with `size` elements along an axis that has as many, or one.
Value stretched(Value value, std::int64_t axis, const Size& size) {
  Graph& graph = value.graph();
  const Value last = dimension(graph, value.shape()[axis] - 1);
  return gather(value, map(Opcode::Minimum, {iota_along(graph, size, axis, value.rank()), last}), axis);
}

std::size_t parts_of(const Size& size) {
  std::size_t count = 0;
  for (const Size::Term& term : size.terms()) {
    for (const Size::Factor& factor : term.factors) {
      count += 1 + parts_of(factor.left) + parts_of(factor.right);
    }
  }
  return count;
}

bool mentions(const Size& size, SymbolId wanted) {
  bool found = false;
  with_symbols(size, [&](SymbolId id, const Symbol& symbol) {
    found = found || id == wanted;
    return Size::symbol(id, symbol);
  });
  return found;
}

/// Of the symbols that `difference` = 0 gives as a size, the last.
std::optional<std::pair<SymbolId, Size>> solution_of(const Size& difference) {
  for (auto term = difference.terms().rbegin(); term != difference.terms().rend(); ++term) {
    const Size::Factor& factor = term->factors[0];
    if (term->factors.size() != 1 || factor.kind != SizeKind::Symbol) {
      continue;
    }
    const Size symbol =
        Size::symbol(factor.symbol, {factor.name, factor.left.constant(), factor.right.constant()});
    const std::optional<Size> value =
        exact_quotient(symbol * term->coefficient - difference, term->coefficient);
    if (value && *value != 0 && known_at_most(0, *value) && !mentions(*value, factor.symbol)) {
      return std::pair(factor.symbol, *value);
    }
  }
  return std::nullopt;
}

/// Takes from two shapes the sizes that they share.
void drop_shared(Sizes& first, Sizes& second) {
  for (auto size = first.begin(); size != first.end();) {
    const auto other = std::ranges::find(second, *size);
    if (other == second.end() || *size == 0) {
      ++size;
    } else {
      second.erase(other);
      size = first.erase(size);
    }
  }
}

}  // namespace

Size substituted(const Size& size, const Substitutions& substitutions) {
  return with_symbols(size, [&](SymbolId id, const Symbol& symbol) {
    return substitutions.contains(id) ? substitutions.at(id) : Size::symbol(id, symbol);
  });
}

std::int64_t typical_value(const Size& size) {
  return with_symbols(size,
                      [](SymbolId id, const Symbol& symbol) {
                        return Size(std::clamp<std::int64_t>(kTypicalSize + id, symbol.lower, symbol.upper));
                      })
      .constant();
}

/// Each round replaces the most intricate quotient by the worst that rounding can make of it.
bool proved_at_most(const Size& left, const Size& right) {
  Size spare = right - left;
  for (int round = 0; round < kMaxRoundings && spare.range().lower < 0 && spare.range().upper >= 0; ++round) {
    const Size::Term* chosen = nullptr;
    for (const Size::Term& term : spare.terms()) {
      const Size::Factor& factor = term.factors[0];
      const bool is_quotient = term.factors.size() == 1 && factor.kind == SizeKind::FloorDivide &&
                               factor.right.is_constant() && factor.right.constant() > 0;
      chosen = is_quotient && (chosen == nullptr || parts_of(factor.left) > parts_of(chosen->factors[0].left))
                   ? &term
                   : chosen;
    }
    if (chosen == nullptr || std::abs(static_cast<double>(spare.constant())) > 0x1p40) {
      return false;
    }
    const Size& dividend = chosen->factors[0].left;
    const Size& divisor = chosen->factors[0].right;
    const Size others = spare - floor_divide(dividend, divisor) * chosen->coefficient;
    spare = others * divisor +
            (chosen->coefficient > 0 ? dividend - divisor + 1 : dividend) * chosen->coefficient + divisor - 1;
  }
  return spare.range().lower >= 0;
}

bool assume_at_most(Graph& graph, const Size& left, const Size& right) {
  if (proved_at_most(left, right)) {
    return true;
  }
  if (!proved_at_most(0, with_no_empty_dimension(right - left)) || known_at_most(right + 1, left)) {
    return false;
  }
  graph.require(right - left, fmt::format("{} must be at most {}", to_string(left), to_string(right)));
  return true;
}

Value relabelled(Value value, const Sizes& shape) {
  return shape == value.shape() ? value : slice(value, Sizes(shape.size(), 0), Axes(shape.size(), 1), shape);
}

Size Equations::equate(Graph& graph, const Size& left, const Size& right) {
  if (left != right) {
    const std::string message =
        fmt::format("the sizes {} and {} must be equal", to_string(left), to_string(right));
    graph.require(left - right, message);
    graph.require(right - left, message);
    if (!has_computed_size(left - right)) {
      differences_.push_back(left - right);
      note_yielding(left, right);
      note_yielding(right, left);
    }
  }
  return parts_of(right) < parts_of(left) ? right : left;
}

Value Equations::fit(Value value, const Sizes& shape) {
  if (value.shape().size() != shape.size()) {
    fail(ErrorCode::BadInput, "{} must have the shape {}", describe(value), to_string(shape));
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (value.shape()[axis] != shape[axis]) {
      with_context(fmt::format("{} must have the shape {}", describe(value), to_string(shape)),
                   [&] { equate(value.graph(), value.shape()[axis], shape[axis]); });
    }
  }
  return relabelled(value, shape);
}

Value Equations::reshape(Value value, Sizes shape) {
  const std::string problem = fmt::format("cannot reshape {} to {}", describe(value), to_string(shape));
  const auto free = std::ranges::find(shape, -1);
  Sizes own = value.shape();
  Sizes wanted = shape;
  if (free != shape.end()) {
    wanted.erase(wanted.begin() + (free - shape.begin()));
  }
  drop_shared(own, wanted);
  if (free != shape.end()) {
    *free = exact_quotient(product_of(own), product_of(wanted))
                .value_or(floor_divide(product_of(own), product_of(wanted)));
    wanted.push_back(*free);
  }
  for (const Size& size : shape) {
    value.graph().require(size, problem);
  }
  if (product_of(shape) != value.node().count()) {
    with_context(problem, [&] { equate(value.graph(), product_of(own), product_of(wanted)); });
    value = relabelled(compiler::reshape(value, {value.node().count()}), {product_of(shape)});
  }
  return compiler::reshape(value, shape);
}

std::set<Size> Equations::sources_of(const Size& size) const {
  if (sources_.contains(size)) {
    return sources_.at(size);
  }
  return yielding_ && size.as_symbol() && size.range().lower <= 1 ? std::set{size} : std::set<Size>();
}

void Equations::note_yielding(const Size& wide, const Size& narrow) {
  const SymbolSet others = symbols_in(sources_of(narrow));
  if (!sources_.contains(wide) || others.empty()) {
    return;
  }
  for (const SymbolId id : symbols_in(sources_.at(wide))) {
    if (!others.contains(id)) {
      (*yielding_)[id].insert(others);
    }
  }
}

/// The largest, unless one is 0.
Size Equations::joined(std::set<Size> sources) {
  for (const Size& source : std::set(sources)) {
    const auto known = yielding_->find(*source.as_symbol());
    const SymbolSet all = symbols_in(sources);
    if (known != yielding_->end() && std::ranges::any_of(known->second, [&](const SymbolSet& others) {
          return std::ranges::includes(all, others);
        })) {
      sources.erase(source);
    }
  }
  Size largest = 0;
  Size least = 1;
  for (const Size& source : sources) {
    largest = maximum(largest, source);
    least = minimum(least, source);
  }
  return sources.size() == 1 ? *sources.begin() : sources_.try_emplace(largest * least, sources).first->first;
}

/// Only a lone dimension stretches, and only to a size that is not made from it.
Size Equations::broadcast(Graph& graph, const Size& left, const Size& right) {
  std::set<Size> sources = sources_of(left);
  const std::set<Size> others = sources_of(right);
  if (!sources.empty() && !others.empty()) {
    sources.insert(others.begin(), others.end());
    return joined(std::move(sources));
  }
  const bool are_related =
      symbols_in({left, right}).size() < symbols_in({left}).size() + symbols_in({right}).size();
  if (are_related || sources.size() + others.size() == 0) {
    return equate(graph, left, right);
  }
  return sources.empty() ? left : right;
}

Values Equations::align(Values values, std::int64_t spared) {
  const Values given = values;
  for (std::int64_t back = spared + 1; back <= static_cast<std::int64_t>(kMaxRank); ++back) {
    std::vector<Value*> wide;
    for (Value& value : values) {
      if (back <= value.rank() && value.shape().end()[-back] != 1) {
        wide.push_back(&value);
      }
    }
    const auto size_of = [&](const Value* value) { return value->shape().end()[-back]; };
    if (std::ranges::all_of(wide, [&](const Value* value) { return size_of(value) == size_of(wide[0]); })) {
      continue;
    }
    with_context("cannot broadcast " + join(given, " with ", describe), [&] { align_axis(wide, back); });
  }
  return values;
}

void Equations::align_axis(const std::vector<Value*>& values, std::int64_t back) {
  Graph& graph = values[0]->graph();
  const auto size_of = [&](const Value* value) { return value->shape().end()[-back]; };
  Size common = 1;
  for (Value* value : values) {
    if (const Size size = size_of(value);
        !size.is_constant() && known_at_most(size, 1) && sources_of(size).empty()) {
      *value = relabelled(*value, with_size(value->shape(), -back, equate(graph, size, 1)));
    }
    const Size size = size_of(value);
    common = common == 1 || size == 1 ? common * size
             : common == size         ? size
                                      : broadcast(graph, common, size);
  }
  for (Value* value : values) {
    *value = size_of(value) == 1 ? *value : widened_to(*value, value->rank() - back, common);
  }
}

Value Equations::widened_to(Value value, std::int64_t axis, const Size& size) {
  const Size own = value.shape()[axis];
  Graph& graph = value.graph();
  const bool are_equated = std::ranges::count(graph.requirements, own - size, &Requirement::size) > 0 &&
                           std::ranges::count(graph.requirements, size - own, &Requirement::size) > 0;
  if (own == size || are_equated || sources_of(own).empty()) {
    equate(graph, own, size);
    return relabelled(value, with_size(value.shape(), axis, size));
  }
  const std::string message = fmt::format("the size {} must be 1 or {}", to_string(own), to_string(size));
  const Size misfit = (own - 1) * (own - size);
  graph.require(misfit, message);
  graph.require(-misfit, message);
  return stretched(value, axis, size);
}

std::map<SymbolId, std::int64_t> Equations::limits() const {
  std::map<SymbolId, std::int64_t> limits;
  for (const Size& difference : differences_) {
    for (const Size::Term& term : difference.terms()) {
      const Size::Factor& factor = term.factors[0];
      const auto [limit, symbol] = factor.left.is_constant() ? std::pair(factor.left, factor.right)
                                                             : std::pair(factor.right, factor.left);
      if (limit.is_constant() && symbol.as_symbol() &&
          difference == (minimum(limit, symbol) - symbol) * term.coefficient) {
        limits.emplace(*symbol.as_symbol(), limit.constant());
      }
    }
  }
  return limits;
}

bool Equations::solve(Substitutions& substitutions) const {
  const std::size_t before = substitutions.size();
  for (const Size& difference : differences_) {
    if (const auto solution = solution_of(substituted(difference, substitutions))) {
      for (auto& entry : substitutions) {
        entry.second = substituted(entry.second, {*solution});
      }
      substitutions.insert(*solution);
    }
  }
  return substitutions.size() > before;
}

}  // namespace tape::compiler

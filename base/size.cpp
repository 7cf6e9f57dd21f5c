#include "base/size.h"

#include <algorithm>

#include "base/error.h"

namespace tape {
namespace {

using Factor = Size::Factor;
using Term = Size::Term;
using SizeRange = Size::Range;

constexpr std::size_t kMaxFactors = 512;
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kLowest = -kHighest;

std::int64_t checked_add(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    fail(ErrorCode::BadInput, "{} + {} overflows 64 bits", left, right);
  }
  return sum;
}

std::int64_t checked_multiply(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    fail(ErrorCode::BadInput, "{} * {} overflows 64 bits", left, right);
  }
  return product;
}

std::int64_t floor_quotient(std::int64_t left, std::int64_t right) {
  if (right == 0 || right == -1) {
    return checked_multiply(left, right);
  }
  return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
}

std::int64_t saturated(__int128 value) {
  return static_cast<std::int64_t>(std::clamp<__int128>(value, kLowest, kHighest));
}

SizeRange operator*(SizeRange left, SizeRange right) {
  const auto [lower, upper] =
      std::minmax({__int128{left.lower} * right.lower, __int128{left.lower} * right.upper,
                   __int128{left.upper} * right.lower, __int128{left.upper} * right.upper});
  return {saturated(lower), saturated(upper)};
}

SizeRange operator+(SizeRange left, SizeRange right) {
  const bool no_floor = left.lower == kLowest || right.lower == kLowest;
  const bool no_ceiling = left.upper == kHighest || right.upper == kHighest;
  return {no_floor ? kLowest : saturated(__int128{left.lower} + right.lower),
          no_ceiling ? kHighest : saturated(__int128{left.upper} + right.upper)};
}

SizeRange range_of(const Factor& factor) {
  const SizeRange left = factor.left.range();
  const SizeRange right = factor.right.range();
  switch (factor.kind) {
    case Factor::Kind::Symbol: return {left.lower, right.upper};
    case Factor::Kind::Minimum: return {std::min(left.lower, right.lower), std::min(left.upper, right.upper)};
    case Factor::Kind::Maximum: return {std::max(left.lower, right.lower), std::max(left.upper, right.upper)};
    case Factor::Kind::FloorDivide: break;
  }
  if (right.lower == right.upper && right.lower > 0 && left.lower != kLowest && left.upper != kHighest) {
    return {floor_quotient(left.lower, right.lower), floor_quotient(left.upper, right.lower)};
  }
  return left.lower >= 0 && right.lower >= 0 ? SizeRange{0, left.upper} : SizeRange{kLowest, kHighest};
}

std::int64_t value_of(const Factor& factor, const SymbolValues& values) {
  if (factor.kind == Factor::Kind::Symbol) {
    if (factor.symbol >= values.size() || values[factor.symbol] == kUnbound) {
      fail(ErrorCode::BadInput, "no input gives the dimension '{}'", factor.name);
    }
    return values[factor.symbol];
  }
  const std::int64_t left = factor.left.evaluate(values);
  const std::int64_t right = factor.right.evaluate(values);
  if (factor.kind == Factor::Kind::FloorDivide) {
    return floor_quotient(left, right);
  }
  return factor.kind == Factor::Kind::Minimum ? std::min(left, right) : std::max(left, right);
}

std::size_t factor_count(std::span<const Term> terms) {
  std::size_t count = 0;
  for (const Term& term : terms) {
    for (const Factor& factor : term.factors) {
      count += 1 + factor_count(factor.left.terms()) + factor_count(factor.right.terms());
    }
  }
  return count;
}

/// Higher degrees first. Multiplication keeps this order, which long division relies on.
bool leads(const Term& left, const Term& right) {
  if (left.factors.size() != right.factors.size()) {
    return left.factors.size() > right.factors.size();
  }
  return left.factors < right.factors;
}

std::string factor_text(const Factor& factor, bool numbered) {
  if (factor.kind == Factor::Kind::Symbol) {
    return numbered ? fmt::format("s{}", factor.symbol) : factor.name;
  }
  const char* function = factor.kind == Factor::Kind::FloorDivide ? "div"
                         : factor.kind == Factor::Kind::Minimum   ? "min"
                                                                  : "max";
  return fmt::format("{}({}, {})", function, to_string(factor.left, numbered),
                     to_string(factor.right, numbered));
}

}  // namespace

Size Size::symbol(SymbolId id, const Symbol& symbol) {
  return from_factor({Factor::Kind::Symbol, id, symbol.name, symbol.lower, symbol.upper});
}

Size Size::from_factor(Factor factor) { return from_terms({Term{1, {std::move(factor)}}}); }

Size Size::from_terms(std::vector<Term> terms) {
  std::ranges::sort(terms, leads);
  Size result;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      result.constant_ = checked_add(result.constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (factor_count(merged) > kMaxFactors) {
    fail(ErrorCode::BadInput, "a size expression has more than {} parts", kMaxFactors);
  }
  if (!merged.empty()) {
    result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  }
  return result;
}

std::span<const Term> Size::terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }

std::vector<Term> Size::all_terms() const {
  std::vector<Term> all(terms().begin(), terms().end());
  if (constant_ != 0) {
    all.push_back({constant_, {}});
  }
  return all;
}

std::optional<SymbolId> Size::as_symbol() const {
  if (constant_ != 0 || terms().size() != 1) {
    return std::nullopt;
  }
  const Term& term = terms()[0];
  if (term.coefficient != 1 || term.factors.size() != 1 || term.factors[0].kind != Factor::Kind::Symbol) {
    return std::nullopt;
  }
  return term.factors[0].symbol;
}

SizeRange Size::range() const {
  SizeRange sum{constant_, constant_};
  for (const Term& term : terms()) {
    SizeRange product{term.coefficient, term.coefficient};
    for (const Factor& factor : term.factors) {
      product = product * range_of(factor);
    }
    sum = sum + product;
  }
  return sum;
}

bool Size::is_bound(const SymbolValues& values) const {
  return std::ranges::all_of(terms(), [&](const Term& term) {
    return std::ranges::all_of(term.factors, [&](const Factor& factor) {
      return factor.kind == Factor::Kind::Symbol
                 ? factor.symbol < values.size() && values[factor.symbol] != kUnbound
                 : factor.left.is_bound(values) && factor.right.is_bound(values);
    });
  });
}

std::int64_t Size::evaluate(const SymbolValues& values) const {
  std::int64_t sum = constant_;
  for (const Term& term : terms()) {
    std::int64_t product = term.coefficient;
    for (const Factor& factor : term.factors) {
      product = checked_multiply(product, value_of(factor, values));
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

Size operator+(const Size& left, const Size& right) {
  if (left.is_constant() || right.is_constant()) {
    Size sum = left.is_constant() ? right : left;
    sum.constant_ = checked_add(left.constant_, right.constant_);
    return sum;
  }
  std::vector<Term> terms = left.all_terms();
  std::ranges::move(right.all_terms(), std::back_inserter(terms));
  return Size::from_terms(std::move(terms));
}

Size operator*(const Size& left, const Size& right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_multiply(left.constant_, right.constant_);
  }
  if (left == 1 || right == 1) {
    return left == 1 ? right : left;
  }
  std::vector<Term> terms;
  const std::vector<Term> right_terms = right.all_terms();
  for (const Term& first : left.all_terms()) {
    for (const Term& second : right_terms) {
      Term& product = terms.emplace_back(Term{checked_multiply(first.coefficient, second.coefficient), {}});
      std::ranges::merge(first.factors, second.factors, std::back_inserter(product.factors));
    }
  }
  return Size::from_terms(std::move(terms));
}

std::optional<Size> exact_quotient(const Size& left, const Size& right) {
  if (right == 0) {
    return std::nullopt;
  }
  if (left.is_constant() && right.is_constant()) {
    const std::int64_t quotient = floor_quotient(left.constant_, right.constant_);
    return __int128{quotient} * right.constant_ == left.constant_ ? std::optional<Size>(quotient)
                                                                  : std::nullopt;
  }
  const Term divisor = right.all_terms().front();
  Size quotient;
  for (Size rest = left; rest != 0;) {
    const Term lead = rest.all_terms().front();
    const std::optional<Size> coefficient = exact_quotient(Size(lead.coefficient), Size(divisor.coefficient));
    if (!coefficient || !std::ranges::includes(lead.factors, divisor.factors)) {
      return std::nullopt;
    }
    Term term{coefficient->constant_, {}};
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(term.factors));
    const Size step = Size::from_terms({std::move(term)});
    quotient = quotient + step;
    rest = rest - step * right;
  }
  return quotient;
}

Size floor_divide(const Size& left, const Size& right) {
  if (right == 0 || (left.is_constant() && right.is_constant())) {
    return floor_quotient(left.constant_, right.constant_);
  }
  const bool never_zero = right.is_constant() || right.range().lower > 0;
  if (const std::optional<Size> exact = exact_quotient(left, right); exact && never_zero) {
    return *exact;
  }
  if (!right.is_constant() || right.constant_ < 0) {
    return Size::from_factor({Factor::Kind::FloorDivide, 0, "", left, right});
  }
  // Whole multiples of the divisor leave the division, so that (n + 2) // 2 and n // 2 + 1 are equal.
  std::vector<Term> multiples = {{floor_quotient(left.constant_, right.constant_), {}}};
  for (const Term& term : left.terms()) {
    if (term.coefficient % right.constant_ == 0) {
      multiples.push_back({term.coefficient / right.constant_, term.factors});
    }
  }
  const Size whole = Size::from_terms(std::move(multiples));
  const Size rest = left - whole * right;
  return rest.is_constant() ? whole
                            : whole + Size::from_factor({Factor::Kind::FloorDivide, 0, "", rest, right});
}

Size minimum(const Size& left, const Size& right) {
  if (known_at_most(left, right) || known_at_most(right, left)) {
    return known_at_most(left, right) ? left : right;
  }
  return Size::from_factor({Factor::Kind::Minimum, 0, "", std::min(left, right), std::max(left, right)});
}

Size maximum(const Size& left, const Size& right) {
  if (known_at_most(left, right) || known_at_most(right, left)) {
    return known_at_most(left, right) ? right : left;
  }
  return Size::from_factor({Factor::Kind::Maximum, 0, "", std::min(left, right), std::max(left, right)});
}

std::strong_ordering operator<=>(const Size& left, const Size& right) {
  if (left.constant_ != right.constant_ || left.terms_ == right.terms_) {
    return left.constant_ <=> right.constant_;
  }
  return std::lexicographical_compare_three_way(left.terms().begin(), left.terms().end(),
                                                right.terms().begin(), right.terms().end());
}

void add_symbols(const Size& size, SymbolSet& symbols) {
  for (const Term& term : size.terms()) {
    for (const Factor& factor : term.factors) {
      if (factor.kind == Factor::Kind::Symbol) {
        symbols.insert(factor.symbol);
      }
      add_symbols(factor.left, symbols);
      add_symbols(factor.right, symbols);
    }
  }
}

void add_symbols(const Sizes& sizes, SymbolSet& symbols) {
  std::ranges::for_each(sizes, [&](const Size& size) { add_symbols(size, symbols); });
}

Size product_of(std::span<const Size> sizes) {
  Size product = 1;
  for (const Size& size : sizes) {
    product = product * size;
  }
  return product;
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Sizes sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

bool is_static(const Sizes& sizes) { return std::ranges::all_of(sizes, &Size::is_constant); }

bool is_bound(const Sizes& sizes, const SymbolValues& values) {
  return std::ranges::all_of(sizes, [&](const Size& size) { return size.is_bound(values); });
}

Shape evaluate(const Sizes& sizes, const SymbolValues& values) {
  Shape shape;
  for (const Size& size : sizes) {
    shape.push_back(size.evaluate(values));
  }
  return shape;
}

std::string to_string(const Size& size, bool numbered) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    std::string number = fmt::format("{}", coefficient);
    if (coefficient < 0) {
      number.erase(0, 1);
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    text += factors.empty() ? number : number == "1" ? factors : number + "*" + factors;
  };
  for (const Term& term : size.terms()) {
    append(term.coefficient,
           join(term.factors, "*", [&](const Factor& f) { return factor_text(f, numbered); }));
  }
  if (size.constant() != 0 || text.empty()) {
    append(size.constant(), "");
  }
  return text;
}

std::string to_string(const Sizes& sizes, bool numbered) {
  return "[" + join(sizes, ", ", [&](const Size& size) { return to_string(size, numbered); }) + "]";
}

std::string to_string(DType type, const Sizes& shape) {
  return std::string(name_of(type)) + to_string(shape);
}

}  // namespace tape

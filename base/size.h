// Integer expressions over bounded symbols, kept as polynomials in a normal form, so that equal
// expressions compare equal. Arithmetic throws on overflow and on expressions past a fixed length.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/host_tensor.h"

namespace tape {

using SymbolId = std::uint32_t;

/// A dimension that is known only when a function is prepared, or that a run computes.
struct Symbol {
  std::string name;
  std::int64_t lower = 0;
  std::int64_t upper = 0;
};

/// The value of each symbol, by SymbolId, or kUnbound.
using SymbolValues = std::vector<std::int64_t>;
inline constexpr std::int64_t kUnbound = -1;

class Size {
 public:
  struct Factor;
  struct Term;
  /// Bounds on a value. They saturate at the ends of int64.
  struct Range {
    std::int64_t lower;
    std::int64_t upper;
  };

  Size(std::int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Size symbol(SymbolId id, const Symbol& symbol);

  bool is_constant() const { return terms_ == nullptr; }
  /// The constant term: the whole value, if is_constant().
  std::int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The symbol that this is, if it is exactly one.
  std::optional<SymbolId> as_symbol() const;

  Range range() const;
  /// Whether `values` has each symbol that evaluate() needs.
  bool is_bound(const SymbolValues& values) const;
  std::int64_t evaluate(const SymbolValues& values) const;

  friend Size operator+(const Size& left, const Size& right);
  friend Size operator*(const Size& left, const Size& right);
  friend Size operator-(const Size& value) { return value * -1; }
  friend Size operator-(const Size& left, const Size& right) { return left + -right; }
  /// Division by zero gives 0.
  friend Size floor_divide(const Size& left, const Size& right);
  friend Size minimum(const Size& left, const Size& right);
  friend Size maximum(const Size& left, const Size& right);
  /// The polynomial q with q * right == left, if there is one.
  friend std::optional<Size> exact_quotient(const Size& left, const Size& right);

  /// An order on the expressions' forms, for containers. It says nothing about their values.
  friend std::strong_ordering operator<=>(const Size& left, const Size& right);
  friend bool operator==(const Size& left, const Size& right) { return std::is_eq(left <=> right); }

 private:
  static Size from_terms(std::vector<Term> terms);
  static Size from_factor(Factor factor);
  std::vector<Term> all_terms() const;

  std::int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Size::Factor {
  enum class Kind : std::uint8_t { Symbol, FloorDivide, Minimum, Maximum };
  Kind kind = Kind::Symbol;
  SymbolId symbol = 0;
  std::string name;
  /// The arguments, or a symbol's bounds.
  Size left;
  Size right;

  std::strong_ordering operator<=>(const Factor&) const = default;
};

struct Size::Term {
  std::int64_t coefficient = 0;
  std::vector<Factor> factors;

  std::strong_ordering operator<=>(const Term&) const = default;
};

using Sizes = std::vector<Size>;

/// Whether left <= right whatever the symbols' values. False means "not known".
inline bool known_at_most(const Size& left, const Size& right) { return (right - left).range().lower >= 0; }

using SymbolSet = std::set<SymbolId>;

/// Adds the symbols that the sizes are made of.
void add_symbols(const Size& size, SymbolSet& symbols);
void add_symbols(const Sizes& sizes, SymbolSet& symbols);

Size product_of(std::span<const Size> sizes);
Sizes row_major_strides(const Sizes& shape);
Sizes sizes_of(const Shape& shape);
bool is_static(const Sizes& sizes);
bool is_bound(const Sizes& sizes, const SymbolValues& values);
Shape evaluate(const Sizes& sizes, const SymbolValues& values = {});

/// With `numbered`, symbols appear as s0, s1, ... and not by name.
std::string to_string(const Size& size, bool numbered = false);
std::string to_string(const Sizes& sizes, bool numbered = false);
std::string to_string(DType type, const Sizes& shape);

}  // namespace tape

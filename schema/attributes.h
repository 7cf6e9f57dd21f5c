// The named settings of a composite.
#pragma once

#include <map>
#include <variant>

#include "base/size.h"

namespace tape {

/// An integer, which may be symbolic; a list of integers; a real number; or text. A flag is 0 or 1.
using Attribute = std::variant<Size, Sizes, double, std::string>;

class Attributes {
 public:
  using Entries = std::map<std::string, Attribute, std::less<>>;

  /// These give `*this`, so that calls can be chained.
  Attributes& set(std::string name, Attribute value);
  Attributes& set_flag(std::string name, bool value) { return set(std::move(name), Size(value ? 1 : 0)); }
  Attributes& set_integers(std::string name, std::span<const std::int64_t> values);

  const Entries& entries() const { return entries_; }
  bool has(std::string_view name) const;

  // Each of these throws if the attribute is absent or of another kind.
  const Size& size(std::string_view name) const;
  const Sizes& sizes(std::string_view name) const;
  /// These two must not be symbolic.
  std::int64_t integer(std::string_view name) const;
  std::vector<std::int64_t> integers(std::string_view name) const;
  /// An integer will do.
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  /// False if it is absent.
  bool flag(std::string_view name) const;

  /// A total order, in which real numbers compare by their bits.
  friend std::strong_ordering operator<=>(const Attributes& left, const Attributes& right);
  friend bool operator==(const Attributes& left, const Attributes& right) {
    return std::is_eq(left <=> right);
  }

 private:
  Entries entries_;
};

}  // namespace tape

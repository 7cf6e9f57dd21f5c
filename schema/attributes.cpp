#include "schema/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace tape {
namespace {

template <typename Kind>
const Kind& attribute_as(const Attributes& attributes, std::string_view name, std::string_view wanted) {
  const auto found = attributes.entries().find(name);
  if (found == attributes.entries().end() || !std::holds_alternative<Kind>(found->second)) {
    fail(ErrorCode::BadInput, "the attribute '{}' must be {}", name, wanted);
  }
  return std::get<Kind>(found->second);
}

std::int64_t static_attribute(const Size& size, std::string_view name) {
  if (!size.is_constant()) {
    fail(ErrorCode::BadInput, "'{}' must be known when compiling, and {} is not", name, to_string(size));
  }
  return size.constant();
}

std::strong_ordering compare_attributes(const Attribute& left, const Attribute& right) {
  if (left.index() != right.index()) {
    return left.index() <=> right.index();
  }
  return std::visit(
      [&]<typename Kind>(const Kind& value) -> std::strong_ordering {
        if constexpr (std::is_same_v<Kind, double>) {
          return std::bit_cast<std::uint64_t>(value) <=> std::bit_cast<std::uint64_t>(std::get<Kind>(right));
        } else {
          return value <=> std::get<Kind>(right);
        }
      },
      left);
}

}  // namespace

Attributes& Attributes::set(std::string name, Attribute value) {
  entries_.insert_or_assign(std::move(name), std::move(value));
  return *this;
}

Attributes& Attributes::set_integers(std::string name, std::span<const std::int64_t> values) {
  return set(std::move(name), Sizes(values.begin(), values.end()));
}

bool Attributes::has(std::string_view name) const { return entries_.contains(name); }

const Size& Attributes::size(std::string_view name) const {
  return attribute_as<Size>(*this, name, "an integer");
}

const Sizes& Attributes::sizes(std::string_view name) const {
  return attribute_as<Sizes>(*this, name, "a list of integers");
}

std::int64_t Attributes::integer(std::string_view name) const { return static_attribute(size(name), name); }

std::vector<std::int64_t> Attributes::integers(std::string_view name) const {
  std::vector<std::int64_t> values;
  for (const Size& each : sizes(name)) {
    values.push_back(static_attribute(each, name));
  }
  return values;
}

double Attributes::real(std::string_view name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && std::holds_alternative<Size>(found->second)
             ? static_cast<double>(integer(name))
             : attribute_as<double>(*this, name, "a number");
}

const std::string& Attributes::text(std::string_view name) const {
  return attribute_as<std::string>(*this, name, "text");
}

bool Attributes::flag(std::string_view name) const { return has(name) && integer(name) != 0; }

std::strong_ordering operator<=>(const Attributes& left, const Attributes& right) {
  return std::lexicographical_compare_three_way(
      left.entries_.begin(), left.entries_.end(), right.entries_.begin(), right.entries_.end(),
      [](const auto& first, const auto& second) {
        return first.first != second.first ? first.first <=> second.first
                                           : compare_attributes(first.second, second.second);
      });
}

}  // namespace tape

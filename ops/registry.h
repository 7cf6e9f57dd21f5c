// A back end chooses a command's kernel from a list of candidates, fastest first. Each gives a plan, or its
// reason for declining, and the first plan is taken. Later candidates are not asked, so a library loads only
// when a command needs it.
#pragma once

#include <span>

#include "ops/kernel_choice.h"

namespace tape {

struct Declined {
  /// Empty if the command is of another kind, which needs no explaining.
  std::string reason = {};
};

template <typename... Arguments>
Declined decline(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {fmt::format(format, std::forward<Arguments>(arguments)...)};
}

/// A condition that a kernel sets, and what to tell a user when it does not hold.
struct Need {
  bool holds;
  std::string_view otherwise;
};

/// For `if (auto unmet = first_unmet({...})) return *unmet;`.
inline std::optional<Declined> first_unmet(std::initializer_list<Need> needs) {
  for (const Need& need : needs) {
    if (!need.holds) {
      return Declined{std::string(need.otherwise)};
    }
  }
  return std::nullopt;
}

/// A value, or the reason why there is none.
template <typename Value>
class OrDeclined {
 public:
  // NOLINTBEGIN(*-explicit-*): a function returns either one as it is.
  OrDeclined(Value value) : outcome_(std::move(value)) {}
  OrDeclined(Declined declined) : outcome_(std::move(declined)) {}
  // NOLINTEND(*-explicit-*)

  explicit operator bool() const { return std::holds_alternative<Value>(outcome_); }
  Value& operator*() { return std::get<Value>(outcome_); }
  const Value& operator*() const { return std::get<Value>(outcome_); }
  Value* operator->() { return &**this; }
  const Value* operator->() const { return &**this; }
  const Declined& declined() const { return std::get<Declined>(outcome_); }

 private:
  std::variant<Value, Declined> outcome_;
};

template <typename Request, typename Plan>
struct CandidateOf {
  /// What `tape inspect --kernels` calls it.
  std::string_view name;
  OrDeclined<Plan> (*propose)(const Request&);
};

/// Records in `choice` who took the request, and who declined it before.
template <typename Request, typename Plan>
std::optional<Plan> choose(std::span<const CandidateOf<Request, Plan>> candidates, const Request& request,
                           KernelChoice& choice) {
  for (const auto& candidate : candidates) {
    OrDeclined<Plan> proposal = candidate.propose(request);
    if (proposal) {
      choice.kernel = candidate.name;
      return std::move(*proposal);
    }
    if (!proposal.declined().reason.empty()) {
      choice.refusals.push_back({std::string(candidate.name), proposal.declined().reason});
    }
  }
  return std::nullopt;
}

}  // namespace tape

// The builtin grad(), which knows what autodiff does not: that a variable is one thing with several values.
#include <algorithm>

#include "compiler/frontends/tl/builtins.h"
#include "compiler/graph/builder.h"
#include "compiler/passes/autodiff.h"

namespace tape::compiler {
namespace {

/// Appends, for each tensor under `object`, the values that it stands for. A module stands for its
/// parameters.
void collect_histories(Tracer& tracer, const Object& object, Value output, std::vector<Values>& histories) {
  if (const auto* tensor = object.as<Tensor>()) {
    if (!tensor->variable && tensor->value.id() > output.id()) {
      fail(
          ErrorCode::BadInput,
          "{} was made after the value to differentiate, which so cannot depend on it; give it a name first, "
          "and compute the value from that",
          describe(object));
    }
    const bool is_variable = tensor->variable && tracer.is_current(*tensor);
    histories.push_back(is_variable ? tracer.history(*tensor->variable) : Values{tensor->value});
  } else if (!object.is<List>() && !object.is<Instance>()) {
    fail_expected("a tensor, a module or a list of those", object);
  } else {
    for (const Object& item : object.is<List>() ? object.to_list() : tracer.parameters_of(object)) {
      collect_histories(tracer, item, output, histories);
    }
  }
}

/// Leaves the values that `output` was computed from, or else the first.
void drop_unused_values(Value output, std::vector<Values>& histories) {
  if (std::ranges::all_of(histories, [](const Values& history) { return history.size() == 1; })) {
    return;
  }
  const std::vector<bool> used = ancestors_of(output.graph(), {output.id()});
  for (Values& history : histories) {
    const Value first = history.front();
    std::erase_if(history, [&](Value value) { return !used[value.id()]; });
    if (history.empty()) {
      history.push_back(first);
    }
  }
}

/// `output` may read a variable both before and after an assignment. As in PyTorch, each use counts, and the
/// assignments between them are not differentiated.
void add_earlier_uses(Tracer& tracer, Value output, const std::vector<Values>& histories, Values& totals) {
  Values earlier;
  std::vector<std::size_t> owners;
  for (std::size_t index = 0; index < histories.size(); ++index) {
    earlier.insert(earlier.end(), histories[index].begin(), histories[index].end() - 1);
    owners.resize(earlier.size(), index);
  }
  if (earlier.empty()) {
    return;
  }
  std::set<NodeId> assigned;
  for (std::size_t variable = 0; variable < tracer.model().variables.size(); ++variable) {
    std::ranges::copy(ids_of(tracer.history(variable)), std::inserter(assigned, assigned.end()));
  }
  for (std::size_t index = 0;
       const std::optional<Value>& part : partial_gradients(output, earlier, assigned)) {
    Value& total = totals[owners[index++]];
    total = part ? total + *part : total;
  }
}

}  // namespace

Object call_grad(const Arguments& in) {
  const Value output = in.tensor(0);
  std::vector<Values> histories;
  collect_histories(in.tracer, in[1], output, histories);
  drop_unused_values(output, histories);
  Values latest;
  std::ranges::transform(histories, std::back_inserter(latest),
                         [](const Values& each) { return each.back(); });
  Values totals = gradients(output, latest);
  add_earlier_uses(in.tracer, output, histories, totals);
  Objects results;
  std::ranges::transform(totals, std::back_inserter(results), make_tensor);
  return in[1].is<Tensor>() ? results[0] : make_list(std::move(results));
}

}  // namespace tape::compiler

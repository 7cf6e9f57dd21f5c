#include "compiler/frontends/importing/rule_builtins.h"

#include <algorithm>

#include "compiler/frontends/importing/control_builtins.h"
#include "compiler/frontends/importing/shape_elements.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

constexpr std::int64_t kMostElementsListed = 1024;

/// A flat list of numbers, or none if one of them is a size with a fraction.
Object listed(const KnownTensor& known) {
  Objects items;
  for (const KnownElement& element : known.elements) {
    const auto* scalar = std::get_if<Scalar>(&element);
    if (scalar == nullptr && std::get<Fraction>(element).denominator != 1) {
      return {};
    }
    items.push_back(scalar == nullptr             ? Object{std::get<Fraction>(element).numerator}
                    : is_float(scalar->type)      ? Object{scalar->cast(scalar->type).as<double>()}
                    : scalar->type == DType::Bool ? Object{scalar->bits != 0}
                                                  : Object{Size(scalar->as<std::int64_t>())});
  }
  return make_list(std::move(items));
}

[[noreturn]] void fail_unknown(const ShapeKnowledge& knowledge, Value value) {
  std::vector<std::string> inputs;
  bool varies = false;
  bool draws = false;
  const std::vector<bool> needed = ancestors_of(value.graph(), {value.id()});
  for (NodeId id = 0; id < needed.size(); ++id) {
    const Op op = value.graph().nodes[id].op;
    varies = varies || (needed[id] && (op == Op::Placeholder || op == Op::Detach));
    draws = draws || (needed[id] && op == Op::Random);
    if (needed[id] && knowledge.inputs.contains(id)) {
      inputs.push_back(knowledge.inputs.at(id));
    }
  }
  if (!inputs.empty() && !draws) {
    fail(ErrorCode::BadInput,
         "a rank, an axis or a setting depends on the value of the input{} '{}'; fix {} with {}",
         inputs.size() > 1 ? "s" : "", join(inputs, "', '"), inputs.size() > 1 ? "them" : "it",
         join(inputs, " ", [](const std::string& name) { return "--const " + name + "=FILE"; }));
  }
  fail(ErrorCode::BadInput, "a rank, an axis or a setting depends on a tensor {} that {}", describe(value),
       varies || draws
           ? "changes as the model runs"
           : "cannot be worked out when compiling; if it comes from a dynamic dimension, fix that with "
             "--set NAME=N");
}

Object list_if_known(ShapeKnowledge& knowledge, Value value) {
  const std::optional<KnownTensor>& known = knowledge.values.of(value);
  Object list = known ? listed(*known) : Object();
  if (known && !list.is<None>()) {
    knowledge.shaping_variables.insert(known->variables.begin(), known->variables.end());
  }
  return list;
}

/// Attributes, which are lists already, and none pass through.
Object known_list(ShapeKnowledge& knowledge, const Arguments& in) {
  if (!in[0].is<Tensor>()) {
    return in[0];
  }
  Object list = list_if_known(knowledge, in.tensor(0));
  if (list.is<None>()) {
    fail_unknown(knowledge, in.tensor(0));
  }
  return list;
}

Object element_list(ShapeKnowledge& knowledge, const Arguments& in) {
  if (!in[0].is<Tensor>()) {
    return in[0];
  }
  const Value value = in.tensor(0);
  if (!is_static(value.shape()) || value.node().count().constant() > kMostElementsListed) {
    fail(ErrorCode::BadInput, "expected a short list of a fixed length, found {}", describe(value));
  }
  if (Object list = list_if_known(knowledge, value); !list.is<None>()) {
    return list;
  }
  Objects items;
  for (const Value scalar : scalars_of(value, knowledge.values)) {
    const Object list = list_if_known(knowledge, scalar);
    items.push_back(list.is<None>() ? make_tensor(scalar) : list.to_list()[0]);
  }
  return make_list(std::move(items));
}

Object settled_list(ShapeKnowledge& knowledge, const Arguments& in) {
  const std::optional<KnownTensor>& known = knowledge.values.of(in.tensor(0));
  return known && known->variables.empty() ? listed(*known) : Object();
}

Object aligned_list(ShapeKnowledge& knowledge, const Arguments& in) {
  Values values;
  for (const Object& item : in[0].to_list()) {
    values.push_back(in.tracer.to_value(item));
  }
  Objects items;
  std::ranges::transform(knowledge.equations.align(values, in[1].to_integer()), std::back_inserter(items),
                         make_tensor);
  return make_list(std::move(items));
}

}  // namespace

std::vector<Builtin> rule_builtins(ShapeKnowledge& knowledge) {
  Equations& equations = knowledge.equations;
  std::vector<Builtin> all = {
      // A tensor's elements as a flat list. If a run may change them, the first throws and the second gives
      // none.
      {"_known", "x", std::bind_front(known_list, std::ref(knowledge))},
      {"_settled", "x", std::bind_front(settled_list, std::ref(knowledge))},
      // The same list, with a scalar tensor for each element that only a run knows.
      {"_elements", "x", std::bind_front(element_list, std::ref(knowledge))},
      {"_aligned", "tensors, spared = 0", std::bind_front(aligned_list, std::ref(knowledge))},
      {"_fit", "x, shape",
       [&equations](const Arguments& in) {
         return make_tensor(equations.fit(in.tensor(0), in[1].to_sizes()));
       }},
      {"_reshape", "x, shape",
       [&equations](const Arguments& in) {
         return make_tensor(equations.reshape(in.tensor(0), in[1].to_sizes()));
       }},
      {"_equated", "a, b",
       [&equations](const Arguments& in) {
         return Object{equations.equate(in.tracer.graph(), in[0].to_size(), in[1].to_size())};
       }},
      {"_at_most", "a, b",
       [](const Arguments& in) {
         return Object{assume_at_most(in.tracer.graph(), in[0].to_size(), in[1].to_size())};
       }},
      {"_require", "size, message",
       [](const Arguments& in) {
         in.tracer.graph().require(in[0].to_size(), to_string(in[1]));
         return Object{};
       }},
      {"_unreshaped", "x",
       [](const Arguments& in) {
         const Value x = in.tensor(0);
         return make_tensor(x.node().op == Op::Reshape ? x.input() : x);
       }},
      {"_typical", "size", [](const Arguments& in) { return Object{Size(typical_value(in[0].to_size()))}; }},
      {"_checked", "indices, limit",
       [](const Arguments& in) { return make_tensor(checked_index(in.tensor(0), in[1].to_size())); }},
  };
  std::ranges::move(control_builtins(equations), std::back_inserter(all));
  return all;
}

}  // namespace tape::compiler

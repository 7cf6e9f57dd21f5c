#include "compiler/frontends/importing/rule_builtins.h"

#include <algorithm>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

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
    fail(ErrorCode::BadInput, "a shape depends on the value of the input{} '{}'; fix {} with {}",
         inputs.size() > 1 ? "s" : "", join(inputs, "', '"), inputs.size() > 1 ? "them" : "it",
         join(inputs, " ", [](const std::string& name) { return "--const " + name + "=FILE"; }));
  }
  fail(ErrorCode::BadInput, "a shape depends on a tensor {} that {}", describe(value),
       varies || draws
           ? "changes as the model runs"
           : "cannot be worked out when compiling; if it comes from a dynamic dimension, fix that with "
             "--set NAME=N");
}

/// Attributes, which are lists already, and none pass through.
Object known_list(ShapeKnowledge& knowledge, const Arguments& in) {
  if (!in[0].is<Tensor>()) {
    return in[0];
  }
  const std::optional<KnownTensor>& known = knowledge.values.of(in.tensor(0));
  Object list = known ? listed(*known) : Object();
  if (list.is<None>()) {
    fail_unknown(knowledge, in.tensor(0));
  }
  knowledge.shaping_variables.insert(known->variables.begin(), known->variables.end());
  return list;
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

/// Calls a function only for the form of its results, and forgets what it assumed.
Object rehearsed(Equations& equations, const Arguments& in) {
  const Equations before = equations;
  const std::size_t requirements = in.tracer.graph().requirements.size();
  Object results = in.call(in[0], {in[1]});
  in.tracer.graph().requirements.resize(requirements);
  equations = before;
  return results;
}

}  // namespace

std::vector<Builtin> rule_builtins(ShapeKnowledge& knowledge) {
  Equations& equations = knowledge.equations;
  return {
      // A tensor's elements as a flat list. If a run may change them, the first throws and the second gives
      // none.
      {"_known", "x", std::bind_front(known_list, std::ref(knowledge))},
      {"_settled", "x", std::bind_front(settled_list, std::ref(knowledge))},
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
      {"_rehearsed", "function, argument", std::bind_front(rehearsed, std::ref(equations))},
      {"_checked", "indices, limit",
       [](const Arguments& in) { return make_tensor(checked_index(in.tensor(0), in[1].to_size())); }},
  };
}

}  // namespace tape::compiler

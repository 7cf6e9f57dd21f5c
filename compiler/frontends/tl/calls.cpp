// The interpreter's attributes and calls.
#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/frontends/tl/interpreter.h"
#include "compiler/frontends/tl/operators.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// PyTorch's names for NumPy's arguments.
std::string_view canonical_name(std::string_view name) {
  return name == "dim" ? "axis" : name == "keepdim" ? "keepdims" : name;
}

std::size_t parameter_named(const Definition& definition, const std::string& name) {
  std::vector<std::string> names;
  std::ranges::transform(definition.parameters, std::back_inserter(names), &Parameter::name);
  auto found = std::ranges::find(names, name);
  found = found != names.end() ? found : std::ranges::find(names, canonical_name(name));
  if (found == names.end()) {
    fail(ErrorCode::BadInput, "there is no argument '{}' among ({}){}", name, join(names),
         suggestion(name, names));
  }
  return found - names.begin();
}

/// Whether it is a function or a module that the program defines. Those give back just what they return.
bool is_programs_own(const Object& callee) {
  const Definition* definition = callee.is<Closure>()    ? callee.as<Closure>()->definition
                                 : callee.is<Instance>() ? callee.as<Instance>()->definition
                                                         : nullptr;
  return definition != nullptr && !definition->place.source->is_library;
}

Object tensor_attribute(Value value, const std::string& name) {
  if (name == "shape") {
    return make_list(value.shape());
  }
  if (name == "dtype") {
    return {value.type()};
  }
  if (name == "ndim" || name == "size") {
    return {name == "ndim" ? Size(value.rank()) : value.node().count()};
  }
  if (name == "mT") {
    return make_tensor(transpose(value));
  }
  if (name != "T") {
    fail(ErrorCode::BadInput, "a tensor has no '{}'{}", name,
         suggestion(name, {"shape", "dtype", "ndim", "size", "T", "mT"}));
  }
  Axes order = all_axes(value);
  std::ranges::reverse(order);
  return make_tensor(permute(value, order));
}

}  // namespace

Object Interpreter::attribute(const Object& object, const Expression& expression) {
  const std::string& name = expression.text;
  move_to(expression.place);
  if (object.is<Tensor>()) {
    return apart_from(object, tensor_attribute(tracer_.to_value(object), name));
  }
  const auto* instance = object.as<Instance>();
  const Object* field = instance == nullptr ? nullptr : instance->fields->find_here(name);
  if (field == nullptr && instance != nullptr && instance->definition != nullptr) {
    field = instance->fields->parent()->find_here(name);
  }
  if (field == nullptr) {
    fail(ErrorCode::BadInput, "{} has no '{}'{}",
         instance != nullptr && instance->definition == nullptr ? expression.parts[0].text : describe(object),
         name, instance == nullptr ? "" : suggestion(name, instance->fields->names()));
  }
  return tracer_.snapshot(*field);
}

Object Interpreter::call(const Expression& expression, Scope& scope) {
  const Expression& target = expression.parts[0];
  Passed passed;
  Object callee;
  if (target.kind != Expression::Kind::Attribute) {
    callee = evaluate(target, scope);
  } else if (Object owner = evaluate(target.parts[0], scope); owner.is<Tensor>()) {
    // x.f(...) is the library's f(x, ...).
    callee = look_up({Expression::Kind::Name, target.place, target.text}, prelude());
    passed.unnamed.push_back(std::move(owner));
  } else {
    callee = attribute(owner, target);
  }
  for (const Expression& argument : std::span(expression.parts).subspan(1)) {
    if (argument.kind == Expression::Kind::Keyword) {
      passed.named.emplace_back(argument.text, evaluate(argument.parts[0], scope));
    } else if (passed.named.empty()) {
      passed.unnamed.push_back(evaluate(argument, scope));
    } else {
      move_to(argument.place);
      fail(ErrorCode::BadInput, "an unnamed argument cannot follow a named one");
    }
  }
  if (expression.place.source->is_library || is_programs_own(callee)) {
    return call(callee, std::move(passed), expression.place);
  }
  Objects operands = passed.unnamed;
  std::ranges::copy(passed.named | std::views::values, std::back_inserter(operands));
  Object result = call(callee, std::move(passed), expression.place);
  for (const Object& operand : operands) {
    result = apart_from(operand, std::move(result));
  }
  return result;
}

Object Interpreter::call(const Object& callee, Passed passed, const Place& place) {
  if (const auto* closure = callee.as<Closure>()) {
    return call(*closure, std::move(passed), place);
  }
  const Object* function = &callee;
  if (callee.is<DType>()) {
    function = prelude().find("tensor");
    passed.named.emplace_back("dtype", callee);
  }
  if (const auto* builtin = function->as<const Builtin*>()) {
    const std::string_view name = callee.is<DType>() ? name_of(callee.to_dtype()) : (*builtin)->name;
    move_to(place, name);
    const auto call_back = [&](const Object& inner, const Objects& objects) {
      Object result = call(inner, {objects}, place);
      move_to(place, name);
      return result;
    };
    const Arguments arguments{tracer_, match(*signatures_.at(*builtin), std::move(passed), prelude()),
                              call_back};
    move_to(place, name);
    if ((*builtin)->reads_lists) {
      std::ranges::for_each(arguments.objects, [&](const Object& object) { charge_for(object); });
    }
    return (*builtin)->call(arguments);
  }
  const auto* instance = callee.as<Instance>();
  const Object* forward = instance == nullptr ? nullptr : instance->fields->find_here("forward");
  if (forward == nullptr || !(forward->is<Closure>() || forward->is<const Builtin*>())) {
    move_to(place);
    fail(ErrorCode::BadInput, "{} cannot be called{}", describe(callee),
         instance == nullptr ? "" : ", as it has no fn forward");
  }
  return call(*forward, std::move(passed), place);
}

Object Interpreter::call(const Closure& closure, Passed passed, const Place& place) {
  const Definition& definition = *closure.definition;
  move_to(place, definition.name);
  const Tracer::Mode callers_mode = tracer_.mode();
  tracer_.enter(closure.scope);
  const Objects arguments = match(definition, std::move(passed), *closure.scope);
  Scope& scope = new_scope(closure.scope);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    scope.bind(definition.parameters[index].name, tracer_.snapshot(arguments[index]));
  }
  frames_.push_back({place, definition.name});
  Scope& body = definition.is_module ? new_scope(&scope) : scope;
  std::optional<Object> result = execute(definition.body, body);
  if (definition.is_module) {
    result = Object{Instance{&definition, &body}};
  } else if (!result && !definition.results.empty()) {
    Objects named;
    for (const Parameter& output : definition.results) {
      named.push_back(look_up({Expression::Kind::Name, output.place, output.name}, scope));
    }
    result = named.size() == 1 ? named[0] : make_list(std::move(named));
  }
  frames_.pop_back();
  tracer_.mode() = callers_mode;
  return result.value_or(Object());
}

Objects Interpreter::match(const Definition& definition, Passed passed, Scope& scope) {
  const std::vector<Parameter>& parameters = definition.parameters;
  std::vector<std::optional<Object>> given(parameters.size());
  auto next = passed.unnamed.begin();
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].variadic) {
      given[index] = make_list(Objects(std::exchange(next, passed.unnamed.end()), passed.unnamed.end()));
    } else if (next != passed.unnamed.end()) {
      given[index] = std::move(*next++);
    }
  }
  if (next != passed.unnamed.end()) {
    fail(ErrorCode::BadInput, "{} arguments are too many for ({})", passed.unnamed.size(),
         join(parameters, ", ", [](const Parameter& each) { return each.name; }));
  }
  for (auto& [name, object] : passed.named) {
    std::optional<Object>& slot = given[parameter_named(definition, name)];
    if (slot) {
      fail(ErrorCode::BadInput, "the argument '{}' is given twice", name);
    }
    slot = std::move(object);
  }
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (!given[index] && parameters[index].default_value.absent()) {
      fail(ErrorCode::BadInput, "the argument '{}' is missing", parameters[index].name);
    }
  }
  Objects arguments;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    std::optional<Object>& slot = given[index];
    arguments.push_back(slot ? std::move(*slot) : evaluate(parameters[index].default_value, scope));
  }
  return arguments;
}

}  // namespace tape::compiler

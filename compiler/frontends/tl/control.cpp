// The interpreter's branches, loops and assertions, whose conditions may be known only at run time.
#include <algorithm>
#include <set>

#include "compiler/frontends/tl/carried.h"
#include "compiler/frontends/tl/interpreter.h"
#include "compiler/frontends/tl/operators.h"
#include "compiler/graph/builder.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {
namespace {

/// What some statements may do, going by their text.
struct Effects {
  std::set<std::string> names;
  bool returns = false;

  void add_target(const Expression& target) {
    if (target.kind == Expression::Kind::Name) {
      names.insert(target.text);
    } else if (target.kind == Expression::Kind::Index) {
      add_target(target.parts[0]);
    } else if (target.kind == Expression::Kind::List) {
      std::ranges::for_each(target.parts, [&](const Expression& part) { add_target(part); });
    }
  }

  void add(const Statement& statement) {
    returns = returns || statement.kind == Statement::Kind::Return;
    if (statement.kind == Statement::Kind::Assign || statement.kind == Statement::Kind::For) {
      add_target(statement.parts[0]);
    }
    for (const Statements* block : {&statement.body, &statement.alternative}) {
      std::ranges::for_each(*block, [&](const Statement& inner) { add(inner); });
    }
  }

  /// Whether every way through `block` assigns `name`.
  static bool always_assign(const Statements& block, const std::string& name) {
    return std::ranges::any_of(block, [&](const Statement& statement) {
      Effects own;
      if (statement.kind == Statement::Kind::Assign) {
        own.add(statement);
      }
      return own.names.contains(name) ||
             (statement.kind == Statement::Kind::If && always_assign(statement.body, name) &&
              always_assign(statement.alternative, name));
    });
  }
};

/// The names that outlast the statement, apart from state. Any other that it assigns is its own.
std::vector<std::string> lasting_names(const Statement& statement, const Effects& effects,
                                       const Scope& scope) {
  std::vector<std::string> names;
  std::ranges::copy_if(effects.names, std::back_inserter(names), [&](const std::string& name) {
    const Object* known = scope.find(name);
    const bool has_value =
        known != nullptr && (scope.find_here(name) != nullptr || known->is<Tensor>() || known->is_number());
    return !live_variable(known) && (has_value || (Effects::always_assign(statement.body, name) &&
                                                   Effects::always_assign(statement.alternative, name)));
  });
  return names;
}

Object objects_named(const std::vector<std::string>& names, const Scope& scope) {
  Objects objects;
  std::ranges::transform(names, std::back_inserter(objects),
                         [&](const std::string& name) { return *scope.find(name); });
  return make_list(std::move(objects));
}

void bind_all(const std::vector<std::string>& names, const Object& objects, Scope& scope) {
  for (std::size_t index = 0; index < names.size(); ++index) {
    scope.bind(names[index], objects.to_list()[index]);
  }
}

/// Whether evaluating it can neither fault nor have an effect, and takes less time than a branch would.
bool is_plain(const Expression& expression) {
  return expression.kind != Expression::Kind::Call && expression.kind != Expression::Kind::Index &&
         expression.text != "@" && std::ranges::all_of(expression.parts, is_plain);
}

/// The value of a loop's target, given that a run may have left the loop before `item`. Only a tensor can
/// stand for that.
Object target_after(Tracer& tracer, const Object& goes_on, const Object& item, const Object& earlier) {
  const auto is_leaf = [](const Object& object) { return object.is<Tensor>() || object.is_number(); };
  if (!is_leaf(item) || !is_leaf(earlier) ||
      tracer.to_value(item).shape() != tracer.to_value(earlier).shape()) {
    return {};
  }
  return apply_function(tracer, Opcode::Select, {goes_on, item, earlier});
}

}  // namespace

Object Interpreter::short_circuit(const Expression& expression, Scope& scope) {
  const bool is_or = expression.text == "or";
  Object left = evaluate(expression.parts[0], scope);
  move_to(expression.place, expression.text);
  if (!left.is<Tensor>()) {
    return left.to_bool() == is_or ? left : evaluate(expression.parts[1], scope);
  }
  const Value first = condition_from(tracer_, left);
  const std::function<Object()> settled = [&] { return Object{is_or}; };
  const std::function<Object()> second = [&] {
    const Object right = evaluate(expression.parts[1], scope);
    move_to(expression.place, expression.text);
    return make_tensor(condition_from(tracer_, right));
  };
  if (is_plain(expression.parts[1])) {
    return make_tensor(map(is_or ? Opcode::Or : Opcode::And, {first, tracer_.to_value(second())}));
  }
  return choose(tracer_, left, is_or ? settled : second, is_or ? second : settled);
}

void Interpreter::check(const Statement& assertion, const Expression& condition, Scope& scope) {
  if (condition.kind == Expression::Kind::Binary && condition.text == "and") {
    std::ranges::for_each(condition.parts, [&](const Expression& part) { check(assertion, part, scope); });
    return;
  }
  const Object truth = evaluate(condition, scope);
  move_to(condition.place);
  if (!truth.is<Tensor>() && truth.to_bool()) {
    return;
  }
  const Expression& given = assertion.parts[1];
  const std::string message =
      given.absent() ? "this assertion does not hold" : to_string(evaluate(given, scope));
  const std::optional<Size> slack = slack_of(truth);
  if (truth.is<Tensor>() && !slack) {
    move_to(assertion.place, "assert");
    assert_at_run_time(tracer_, tracer_.to_value(truth), message);
  } else {
    move_to(assertion.place);
    tracer_.graph().require(slack.value_or(-1), message);
  }
}

/// The turns are unrolled. Once a `break` depends on a tensor, each of the later ones is a branch.
std::optional<Object> Interpreter::loop_over(const Statement& statement, const Object& sequence,
                                             Scope& scope) {
  Effects effects;
  effects.add_target(statement.parts[0]);
  const std::vector<std::string> targets(effects.names.begin(), effects.names.end());
  if (!statement.name.empty()) {
    scope.bind(statement.name, {true});
  }
  for (const Object& item : sequence.to_list()) {
    const Object goes_on = statement.name.empty() ? Object{true} : *scope.find(statement.name);
    if (!goes_on.is<Tensor>() && !goes_on.to_bool()) {
      break;
    }
    const Object earlier = goes_on.is<Tensor>() ? objects_named(targets, scope) : Object();
    assign(statement.parts[0], item, scope, true);
    if (std::optional<Object> returned = execute(statement.body, scope)) {
      return returned;
    }
    for (std::size_t index = 0; goes_on.is<Tensor>() && index < targets.size(); ++index) {
      scope.bind(targets[index],
                 target_after(tracer_, goes_on, *scope.find(targets[index]), earlier.to_list()[index]));
    }
  }
  return std::nullopt;
}

Object Interpreter::conditional(const Expression& expression, Scope& scope) {
  const Object condition = evaluate(expression.parts[0], scope);
  const auto part = [&](std::size_t number) {
    return [&, number] {
      Object object = evaluate(expression.parts[number], scope);
      move_to(expression.place, "if");
      return object;
    };
  };
  move_to(expression.parts[0].place, condition.is<Tensor>() ? "if" : "");
  return condition.is<Tensor>() ? choose(tracer_, condition, part(1), part(2))
                                : evaluate(expression.parts[condition.to_bool() ? 1 : 2], scope);
}

/// If a branch can return, the rest of the block becomes part of each branch.
std::optional<Object> Interpreter::branch_at_run_time(const Statement& statement, const Object& condition,
                                                      std::span<const Statement>& rest, Scope& scope) {
  Effects effects;
  effects.add(statement);
  const std::vector<std::string> names = lasting_names(statement, effects, scope);
  const Scope before = scope;
  const auto taking = [&](const Statements& block) {
    return [&] {
      std::optional<Object> returned = execute(block, scope);
      returned = effects.returns && !returned ? execute(rest, scope) : returned;
      move_to(statement.place, "if");
      if (effects.returns && !returned) {
        fail(ErrorCode::BadInput,
             "the condition is known only at run time, so if one way returns, each way through this block "
             "must");
      }
      Object result = returned ? *returned : objects_named(names, scope);
      scope = before;
      return result;
    };
  };
  move_to(statement.place, "if");
  Object merged = choose(tracer_, condition, taking(statement.body), taking(statement.alternative));
  if (effects.returns) {
    return merged;
  }
  bind_all(names, merged, scope);
  return std::nullopt;
}

/// The loop runs now for as long as its condition is known.
std::optional<Object> Interpreter::loop(const Statement& statement, Scope& scope) {
  if (!statement.name.empty()) {
    scope.bind(statement.name, {true});
  }
  while (true) {
    const Object condition = evaluate(statement.parts[0], scope);
    move_to(statement.place, "while");
    if (condition.is<Tensor>()) {
      loop_at_run_time(statement, condition, scope);
    }
    if (condition.is<Tensor>() || !condition.to_bool()) {
      return std::nullopt;
    }
    if (std::optional<Object> returned = execute(statement.body, scope)) {
      return returned;
    }
  }
}

void Interpreter::loop_at_run_time(const Statement& statement, const Object& condition, Scope& scope) {
  Effects effects;
  effects.add(statement);
  if (effects.returns) {
    fail(ErrorCode::BadInput, "a loop whose condition is known only at run time cannot return");
  }
  const std::vector<std::string> names = lasting_names(statement, effects, scope);
  const Scope before = scope;
  const Object start = objects_named(names, scope);
  const auto gathered = [&](const Object& truth, const Object& like) {
    Values values = {condition_from(tracer_, truth)};
    std::ranges::copy(tracer_.variable_values(), std::back_inserter(values));
    append_leaves(tracer_, objects_named(names, scope), values, like);
    return values;
  };
  const auto scatter_out = [&](std::span<const Value> values) {
    tracer_.set_variable_values(values.subspan(1));
    values = values.subspan(1 + tracer_.variable_values().size());
    Object objects = with_leaves(start, values);
    scope = before;
    bind_all(names, objects, scope);
    return objects;
  };
  scatter_out(while_loop(gathered(condition, {}), [&](const Values& given) {
    const Object entering = scatter_out(given);
    ++tracer_.open_conditions();
    execute(statement.body, scope);
    const Object again = evaluate(statement.parts[0], scope);
    --tracer_.open_conditions();
    move_to(statement.place, "while");
    return gathered(again, entering);
  }));
}

}  // namespace tape::compiler

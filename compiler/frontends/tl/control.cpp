// The interpreter's branches and loops whose conditions may be known only at run time.
#include <algorithm>
#include <set>

#include "compiler/frontends/tl/carried.h"
#include "compiler/frontends/tl/interpreter.h"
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

}  // namespace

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
    values = values.subspan(1 + tracer_.model().variables.size());
    Object objects = with_leaves(start, values);
    scope = before;
    bind_all(names, objects, scope);
    return objects;
  };
  scatter_out(while_loop(gathered(condition, {}), [&](const Values& given) {
    const Object entering = scatter_out(given);
    execute(statement.body, scope);
    const Object again = evaluate(statement.parts[0], scope);
    move_to(statement.place, "while");
    return gathered(again, entering);
  }));
}

}  // namespace tape::compiler

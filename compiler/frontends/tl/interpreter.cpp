#include "compiler/frontends/tl/interpreter.h"

#include <algorithm>
#include <charconv>
#include <mutex>

#include "compiler/frontends/tl/operators.h"
#include "compiler/library/library.h"

namespace tape::compiler {
namespace {

using Kind = Expression::Kind;

constexpr int kMaxDepth = 600;
constexpr std::int64_t kMaxSteps = 20'000'000;
constexpr std::int64_t kItemsForAStep = 8;
constexpr std::size_t kMaxNotes = 12;

template <typename Number>
bool parse_number(const std::string& text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

Object number_from(std::string text) {
  std::erase(text, '_');
  const bool whole = text.find_first_not_of("0123456789") == std::string::npos;
  if (std::int64_t integer = 0; whole && parse_number(text, integer)) {
    return {Size(integer)};
  }
  if (double real = 0; !whole && parse_number(text, real)) {
    return {real};
  }
  fail(ErrorCode::BadInput, "'{}' is not a number that fits 64 bits", text.substr(0, 40));
}

/// The library's texts are few and fixed, and parsing them is most of the work for a small program.
const Statements& parsed_once(Source source) {
  static std::mutex mutex;
  static std::deque<std::pair<std::unique_ptr<const Source>, Statements>> parsed;
  const std::lock_guard lock(mutex);
  const auto found =
      std::ranges::find_if(parsed, [&](const auto& each) { return each.first->text == source.text; });
  if (found != parsed.end()) {
    return found->second;
  }
  auto kept = std::make_unique<const Source>(std::move(source));
  Statements statements = parse_source(*kept);
  return parsed.emplace_back(std::move(kept), std::move(statements)).second;
}

}  // namespace

Interpreter::Interpreter(Tracer& tracer, Declare declare) : tracer_(tracer), declare_(std::move(declare)) {
  bind_builtins(new_scope(nullptr));
  const auto signature = [](const Builtin& builtin) {
    return fmt::format("fn {}({}) {{}}", builtin.name, builtin.parameters);
  };
  for (std::size_t index = 0;
       const Statement& statement : parse({"<builtins>", join(builtins(), "\n", signature), true})) {
    signatures_[&builtins()[index++]] = statement.parts[1].definition.get();
  }
}

Object Interpreter::define(Builtin builtin, std::optional<Definition> signature) {
  if (!signature) {
    signature =
        *parse({"<builtins>", fmt::format("fn f({}) {{}}", builtin.parameters), true})[0].parts[1].definition;
  }
  const auto& [function, definition] = defined_.emplace_back(std::move(builtin), std::move(*signature));
  signatures_[&function] = &definition;
  return {&function};
}

const Statements& Interpreter::parse(Source source) {
  if (source.is_library) {
    return parsed_once(std::move(source));
  }
  // A carriage return ends a line on its own too.
  for (std::size_t at = 0; (at = source.text.find('\r', at)) != std::string::npos; ++at) {
    source.text[at] = source.text[at + 1] == '\n' ? '\r' : '\n';
  }
  return trees_.emplace_back(parse_source(sources_.emplace_back(std::move(source))));
}

void Interpreter::move_to(const Place& place, std::string_view op) {
  place_ = place;
  op_ = op;
  if (op.empty()) {
    return;
  }
  // Work inside the library belongs to the user's call.
  Frame blamed{place, op};
  for (auto frame = frames_.rbegin(); frame != frames_.rend() && blamed.caller.source->is_library; ++frame) {
    blamed = {frame->caller, frame->name == "forward" || frame->name == "fn" ? blamed.name : frame->name};
  }
  tracer_.set_location(blamed.caller, blamed.name);
}

void Interpreter::report(const Error& error) const {
  if (error.code() == ErrorCode::BadSource || place_.source == nullptr) {
    throw;
  }
  std::vector<Frame> chain = frames_;
  chain.push_back({place_, op_});
  std::size_t blamed = chain.size() - 1;
  while (blamed > 0 && chain[blamed].caller.source->is_library) {
    --blamed;
  }
  std::string notes;
  for (std::size_t index = blamed + 1; index < std::min(chain.size(), blamed + kMaxNotes); ++index) {
    notes += fmt::format("\n  inside {}, at {}", chain[index - 1].name,
                         tape::to_string(chain[index].caller.location()));
  }
  for (std::size_t index = blamed; index-- > blamed - std::min(blamed, kMaxNotes);) {
    notes += fmt::format("\n  in {}, called at {}", chain[index].name,
                         tape::to_string(chain[index].caller.location()));
  }
  fail_at(chain[blamed].caller, op_.empty() ? error.what() : fmt::format("{}: {}", op_, error.what()), notes);
}

std::string Interpreter::recover(const Error& error) {
  const std::string op(frames_.empty() ? op_ : frames_.front().name);
  frames_.clear();
  tracer_.autocast().reset();
  depth_ = 0;
  return op.empty() ? error.what() : fmt::format("{}: {}", op, error.what());
}

void Interpreter::load_prelude() {
  for (const char* name : kPreludeFiles) {
    execute(parse({fmt::format("<{}>", name), std::string(library_source(name)), true}), prelude());
  }
}

std::optional<Object> Interpreter::library_module(std::string_view name) {
  const auto* known = std::ranges::find(kLibraryModules, name);
  if (known == kLibraryModules.end()) {
    return std::nullopt;
  }
  Scope*& scope = modules_[*known];
  if (scope == nullptr) {
    scope = &new_scope(&prelude());
    execute(parse({fmt::format("<{}>", name), std::string(library_source(name)), true}), *scope);
  }
  return Object{Instance{nullptr, scope}};
}

std::optional<Object> Interpreter::execute(std::span<const Statement> statements, Scope& scope) {
  ++depth_;
  std::optional<Object> returned;
  while (!returned && !statements.empty()) {
    returned = execute_first(statements, scope);
  }
  --depth_;
  return returned;
}

std::optional<Object> Interpreter::execute_first(std::span<const Statement>& statements, Scope& scope) {
  const Statement& statement = statements.front();
  statements = statements.subspan(1);
  const std::vector<Expression>& parts = statement.parts;
  const auto evaluated = [&](const Expression& expression) {
    Object object = evaluate(expression, scope);
    move_to(expression.place);
    return object;
  };
  switch (statement.kind) {
    case Statement::Kind::Evaluate: evaluate(parts[0], scope); break;
    case Statement::Kind::Assign: assign(parts[0], evaluate(parts[1], scope), scope, false); break;
    case Statement::Kind::Return: return evaluate(parts[0], scope);
    case Statement::Kind::While: return loop(statement, scope);
    case Statement::Kind::If: {
      const Object condition = evaluated(parts[0]);
      return condition.is<Tensor>()
                 ? branch_at_run_time(statement, condition, statements, scope)
                 : execute(condition.to_bool() ? statement.body : statement.alternative, scope);
    }
    case Statement::Kind::For: return loop_over(statement, evaluated(parts[1]), scope);
    case Statement::Kind::Assert: check(statement, parts[0], scope); break;
    default: move_to(statement.place); declare_(statement, scope);
  }
  return std::nullopt;
}

void Interpreter::assign(const Expression& target, const Object& object, Scope& scope, bool always_binds) {
  ++steps_;
  std::optional<std::size_t> variable;
  if (target.kind == Kind::List) {
    move_to(target.place);
    if (object.to_list().size() != target.parts.size()) {
      fail(ErrorCode::BadInput, "{} names cannot take {} values", target.parts.size(),
           object.to_list().size());
    }
    for (std::size_t index = 0; index < target.parts.size(); ++index) {
      assign(target.parts[index], object.to_list()[index], scope, always_binds);
    }
    return;
  }
  if (target.kind == Kind::Name) {
    variable = tracer_.in_function() && !always_binds ? live_variable(scope.find(target.text)) : std::nullopt;
    if (!variable) {
      scope.bind(target.text, tracer_.snapshot(object));
      return;
    }
  } else if (const Object whole = target.kind == Kind::Index ? evaluate(target.parts[0], scope) : Object();
             whole.is<Tensor>()) {
    const Objects indices = evaluate_all(std::span(target.parts).subspan(1), scope);
    move_to(target.place, "index");
    std::ranges::for_each(indices, [&](const Object& index) { charge_for(index); });
    charge_for(object);
    assign(target.parts[0], replace_at(tracer_, whole, indices, object), scope, false);
    return;
  } else if (target.kind == Kind::Attribute || target.kind == Kind::Index) {
    const Object place = evaluate(target, scope);
    variable = place.is<Tensor>() ? place.as<Tensor>()->variable : std::nullopt;
  }
  move_to(target.place, "assign");
  if (!variable) {
    fail(ErrorCode::BadInput, "only a name, a parameter, state, or a part of one of those can be assigned");
  }
  charge_for(object);
  tracer_.assign(*variable, object);
}

Object Interpreter::evaluate(const Expression& expression, Scope& scope) {
  if (++depth_ > kMaxDepth || ++steps_ > kMaxSteps) {
    move_to(expression.absent() ? place_ : expression.place);
    fail(ErrorCode::BadInput, "{}",
         depth_ > kMaxDepth ? "calls are nested too deeply"
                            : fmt::format("compiling takes more than {} steps", kMaxSteps));
  }
  Object object = compute(expression, scope);
  --depth_;
  // A name shares its list, but a string is copied.
  if (object.is<std::string>()) {
    charge_for(object);
  } else if (object.is<List>() && expression.kind != Kind::Name) {
    steps_ += std::ssize(object.to_list()) / kItemsForAStep;
  }
  return object;
}

void Interpreter::charge_for(const Object& object) { steps_ += weight_of(object) / kItemsForAStep; }

Objects Interpreter::evaluate_all(std::span<const Expression> expressions, Scope& scope) {
  Objects objects;
  for (const Expression& expression : expressions) {
    objects.push_back(evaluate(expression, scope));
  }
  return objects;
}

Object Interpreter::compute(const Expression& expression, Scope& scope) {
  const std::vector<Expression>& parts = expression.parts;
  switch (expression.kind) {
    case Kind::Number: move_to(expression.place); return number_from(expression.text);
    case Kind::String: return {expression.text};
    case Kind::Name: return look_up(expression, scope);
    case Kind::Ellipsis: return {Ellipsis{}};
    case Kind::List: return make_list(evaluate_all(parts, scope));
    case Kind::Comprehension: return comprehension(expression, scope);
    case Kind::Binary: return binary(expression, scope);
    case Kind::Attribute: return attribute(evaluate(parts[0], scope), expression);
    case Kind::Slice: return range(expression, scope);
    case Kind::Call: return call(expression, scope);
    case Kind::Function: return {Closure{expression.definition.get(), &scope}};
    case Kind::Unary: {
      const Object operand = evaluate(parts[0], scope);
      move_to(expression.place, expression.text);
      charge_for(operand);
      return apply_unary(tracer_, expression.text, operand);
    }
    case Kind::Conditional: return conditional(expression, scope);
    case Kind::Index: {
      const Object object = evaluate(parts[0], scope);
      const Objects indices = evaluate_all(std::span(parts).subspan(1), scope);
      move_to(expression.place, "index");
      std::ranges::for_each(indices, [&](const Object& index) { charge_for(index); });
      return apply_index(tracer_, object, indices);
    }
    default: return {};
  }
}

Object Interpreter::look_up(const Expression& name, const Scope& scope) {
  if (const Object* object = scope.find(name.text)) {
    return tracer_.snapshot(*object);
  }
  const bool importable = std::ranges::count(kLibraryModules, name.text) > 0;
  // An importer's rules have no top level of their own to import in.
  if (importable && name.place.source->is_library) {
    return library_module(name.text).value_or(Object());
  }
  std::vector<std::string> visible;
  for (const Scope* level = &scope; level != nullptr; level = level->parent()) {
    visible.insert(visible.end(), level->names().begin(), level->names().end());
  }
  move_to(name.place);
  fail(ErrorCode::BadInput, "'{}' is not defined{}", name.text,
       importable ? "; add `import " + name.text + "`" : suggestion(name.text, visible));
}

Object Interpreter::binary(const Expression& expression, Scope& scope) {
  const std::string& mark = expression.text;
  if (mark == "and" || mark == "or") {
    return short_circuit(expression, scope);
  }
  const Object left = evaluate(expression.parts[0], scope);
  const Object right = evaluate(expression.parts[1], scope);
  if ((mark == "//" || mark == "%") && (left.is<Tensor>() || right.is<Tensor>())) {
    return call(*prelude().find(mark == "%" ? "remainder" : "floor_divide"), {{left, right}},
                expression.place);
  }
  move_to(expression.place, mark);
  // The library picks forms by what always holds. A program's own comparison has to be true of the run.
  if ((mark == "==" || mark == "!=") && !expression.place.source->is_library &&
      may_be_equal_at_run_time(left, right)) {
    return apply_function(tracer_, mark == "==" ? Opcode::Equal : Opcode::NotEqual, {left, right});
  }
  // Joining lists is paid for by the length of the result.
  if (!left.is<List>() || !right.is<List>() || mark != "+") {
    charge_for(left);
    charge_for(right);
  }
  return apply_binary(tracer_, mark, left, right);
}

Object Interpreter::comprehension(const Expression& expression, Scope& scope) {
  const std::vector<Expression>& parts = expression.parts;
  const Object sequence = evaluate(parts[2], scope);
  move_to(parts[2].place);
  Objects items;
  for (const Object& item : sequence.to_list()) {
    Scope& inner = new_scope(&scope);
    assign(parts[1], item, inner, true);
    if (parts[3].absent() || evaluate(parts[3], inner).to_bool()) {
      items.push_back(evaluate(parts[0], inner));
    }
  }
  return make_list(std::move(items));
}

Object Interpreter::range(const Expression& expression, Scope& scope) {
  const Objects bounds = evaluate_all(expression.parts, scope);
  move_to(expression.place);
  const auto bound = [](const Object& object) {
    return object.is<None>() ? std::nullopt : std::optional(object.to_size());
  };
  return {Range{bound(bounds[0]), bound(bounds[1]), bounds[2].is<None>() ? 1 : bounds[2].to_integer()}};
}

}  // namespace tape::compiler

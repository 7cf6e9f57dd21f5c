// Runs .tl statements at compile time. Loops unroll, calls inline, and tensor operations go to the tracer.
#pragma once

#include <deque>

#include "compiler/frontends/tl/builtins.h"

namespace tape::compiler {

class Interpreter {
 public:
  /// Runs the statements that only a file's top level has: import, const, dim and export.
  using Declare = std::function<void(const Statement&, Scope&)>;

  struct Passed {
    Objects unnamed;
    std::vector<std::pair<std::string, Object>> named = {};
  };

  Interpreter(Tracer& tracer, Declare declare);

  /// Runs the files of the library that every program sees.
  void load_prelude();

  /// One of the library's modules, which runs when it is first asked for. Nothing if there is no such module.
  std::optional<Object> library_module(std::string_view name);

  /// The builtins and the prelude, which enclose every file.
  Scope& prelude() { return scopes_.front(); }
  /// Scopes, like the syntax that they refer to, last as long as the interpreter.
  Scope& new_scope(Scope* parent) { return scopes_.emplace_back(parent); }
  const Statements& parse(Source source);

  /// Gives the value of a `return`, if one ran.
  std::optional<Object> execute(std::span<const Statement> statements, Scope& scope);
  Object evaluate(const Expression& expression, Scope& scope);
  Object call(const Object& callee, Passed passed, const Place& place);

  /// A further builtin, which has no name in any scope. `signature` stands in for its own list of parameters.
  Object define(Builtin builtin, std::optional<Definition> signature = {});

  /// Says where the work that follows comes from, for errors and for the nodes that it adds.
  void move_to(const Place& place, std::string_view op = "");
  const Place& place() const { return place_; }
  /// Throws `error`, which is being handled, again with the current place in the user's code and the chain of
  /// calls.
  [[noreturn]] void report(const Error& error) const;
  /// Gives the error's message with the op that it came from, and forgets the calls that it broke off.
  std::string recover(const Error& error);

 private:
  struct Frame {
    Place caller;
    std::string_view name;
  };

  /// Takes the first of `statements`, and any others that a branch at run time needs.
  std::optional<Object> execute_first(std::span<const Statement>& statements, Scope& scope);
  std::optional<Object> loop(const Statement& statement, Scope& scope);
  std::optional<Object> loop_over(const Statement& statement, const Object& sequence, Scope& scope);
  /// Checks that `condition`, a part of the assertion, holds: now, before each run, or during it.
  void check(const Statement& assertion, const Expression& condition, Scope& scope);
  Object short_circuit(const Expression& expression, Scope& scope);
  void loop_at_run_time(const Statement& statement, const Object& condition, Scope& scope);
  std::optional<Object> branch_at_run_time(const Statement& statement, const Object& condition,
                                           std::span<const Statement>& rest, Scope& scope);
  Object conditional(const Expression& expression, Scope& scope);
  void assign(const Expression& target, const Object& object, Scope& scope, bool always_binds);
  /// Counts a walk over the object towards the limit on steps.
  void charge_for(const Object& object);
  Object compute(const Expression& expression, Scope& scope);
  Objects evaluate_all(std::span<const Expression> expressions, Scope& scope);
  Object look_up(const Expression& name, const Scope& scope);
  Object binary(const Expression& expression, Scope& scope);
  Object comprehension(const Expression& expression, Scope& scope);
  Object range(const Expression& expression, Scope& scope);

  Object attribute(const Object& object, const Expression& expression);
  Object call(const Expression& expression, Scope& scope);
  Object call(const Closure& closure, Passed passed, const Place& place);
  Objects match(const Definition& definition, Passed passed, Scope& scope);

  Tracer& tracer_;
  Declare declare_;
  std::deque<Source> sources_;
  std::deque<Statements> trees_;
  std::deque<Scope> scopes_;
  std::deque<std::pair<Builtin, Definition>> defined_;
  std::map<const Builtin*, const Definition*> signatures_;
  std::map<std::string_view, Scope*> modules_;
  // These are left as they are when an error is thrown, for report().
  std::vector<Frame> frames_;
  Place place_;
  std::string op_;
  int depth_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace tape::compiler

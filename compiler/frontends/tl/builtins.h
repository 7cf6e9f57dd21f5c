// The functions and constants that are not written in .tl. The standard library builds on them.
#pragma once

#include "compiler/frontends/tl/tracer.h"

namespace tape::compiler {

/// A call's arguments, one for each parameter.
struct Arguments {
  Tracer& tracer;
  Objects objects;
  /// Calls a function of the program.
  std::function<Object(const Object& callee, const Objects& arguments)> call;

  const Object& operator[](std::size_t index) const { return objects[index]; }
  Value tensor(std::size_t index) const { return tracer.to_value(objects[index]); }
};

struct Builtin {
  std::string name;
  /// As a .tl function would list them.
  std::string parameters;
  std::function<Object(const Arguments&)> call;
  /// Whether its time may grow with the length of a list that it is given.
  bool reads_lists = true;
};

const std::vector<Builtin>& builtins();
/// Some of those.
std::vector<Builtin> indexing_and_layer_builtins();
std::vector<Builtin> training_builtins();

/// Binds the builtin functions, the types and the constants.
void bind_builtins(Scope& scope);

/// external(name, definition, *arguments): the host's kernel of that name, where it has one, and otherwise
/// `definition`. Gradients and the reference always use the definition.
Object call_external(const Arguments& in);

/// print(*values): now, or in each run if there is a tensor among them or a run decides whether it is
/// reached.
Object call_print(const Arguments& in);

/// A run stops unless every element of `condition` is true, whether or not anything uses what follows.
void assert_at_run_time(Tracer& tracer, Value condition, const std::string& message);

/// checked_index(), with `note` after the op's name in the message of a run that it stops.
Value checked_with_note(Tracer& tracer, Value index, const Size& limit, const std::string& note);

/// For a function that is cut out of the program, where nothing would keep its effects in order.
Object call_without_effects(const Arguments& in, const Object& function, const Objects& arguments,
                            std::string_view what);

/// grad(y, x). For a variable, it is the gradient at the value that y was computed from.
Object call_grad(const Arguments& in);

}  // namespace tape::compiler

// A front end with no source text: a host names the operations one at a time, and they run as they would
// in a .tl file, with its whole library. After an error, recording can go on.
#pragma once

#include "compiler/frontends/tl/interpreter.h"

namespace tape::compiler {

class Recorder {
 public:
  using Id = std::uint32_t;

  Recorder();

  /// A value with no tensors in it.
  Id add(Object object);
  Id add_data(HostTensor tensor);
  Id add_symbol(const Symbol& symbol);
  const Object& object(Id id) const;

  /// `operation` is an operator, a name, ".attribute", "()" to call the first operand with the others, "[]"
  /// to index it, ":" for a slice, or "," for a list. `keywords` names arguments of a call, or is empty.
  Id apply(const std::string& operation, const std::vector<Id>& operands,
           const std::vector<std::string>& keywords);

  /// As an assignment at the top level does, this gives paths to the variables under a value.
  void name(const std::string& name, Id id);

  void begin_function(const std::string& name);
  Id input(const std::string& name, DType type, Id shape);
  void output(const std::string& name, Id id);
  void end_function();

  const Model& model();

 private:
  struct Entry {
    Object object;
    /// The number of the function that made it, from 1, or 0.
    std::size_t function;
  };

  GraphFunction& current();

  Source source_{"<builder>", ""};
  Tracer tracer_;
  Interpreter interpreter_;
  Scope& libraries_;
  Scope& names_;
  std::vector<Entry> entries_;
  std::optional<GraphFunction> function_;
  std::size_t functions_begun_ = 0;
};

}  // namespace tape::compiler

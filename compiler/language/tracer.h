// Records what a program does to tensors: one graph, the variables, and the random stream.
#pragma once

#include "compiler/language/object.h"

namespace tape::compiler {

class Tracer {
 public:
  Graph& graph() { return graph_; }
  Model& model() { return model_; }
  /// Whether an exported function is running, as opposed to the top level of a file.
  bool in_function() const { return in_function_; }
  bool training() const { return training_; }

  /// Marks the nodes that follow.
  void set_location(const Place& place, std::string_view op);

  /// A tensor, a number or nested lists of those. Numbers become `type`, or else bool, i64 or f32.
  Value to_value(const Object& object, std::optional<DType> type = {});

  /// With `key`, the variable is named after that one in a list, and not by its place.
  Tensor declare(Value first, bool parameter, std::optional<std::size_t> key);
  void assign(std::size_t variable, const Object& object);
  /// The value that a variable has now, or any other object as it is.
  Object snapshot(Object object) const;
  /// The parameters in a module or a list, each once, in the order of their fields.
  Objects parameters_of(const Object& object) const;

  Value draw(const Sizes& shape, bool normal);

  /// Ends the top level, naming each variable by the first path that leads to it from these files.
  void name_variables(const std::vector<const Scope*>& files);

  void begin_function(bool training);
  /// Moves what has been traced into `function`, whose inputs and outputs are set.
  GraphFunction end_function(GraphFunction function);
  /// `function` with the part of the graph that its results need.
  GraphFunction extracted(GraphFunction function);

 private:
  struct Variable {
    Value at_entry;
    Value current;
    std::optional<std::size_t> key;
  };

  std::size_t add_variable(Buffer buffer, std::optional<std::size_t> key = {});
  std::size_t own_variable(std::optional<std::size_t>& known, const char* name, Fill fill);
  Value from_list(const Object& list, std::optional<DType> type);

  Graph graph_;
  Model model_;
  std::vector<Variable> variables_;
  std::map<std::tuple<const Source*, std::uint32_t, std::string>, LocationId> locations_;
  bool in_function_ = false;
  bool training_ = false;
  std::size_t top_level_requirements_ = 0;
  std::optional<std::size_t> seed_;
  std::optional<std::size_t> counter_;
  /// Words of the stream that the top level has drawn, and that the current function has.
  std::int64_t top_level_words_ = 0;
  Size function_words_;
};

}  // namespace tape::compiler

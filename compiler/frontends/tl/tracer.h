// Records what a program does to tensors: one graph, the variables, and the random stream.
#pragma once

#include "compiler/frontends/tl/object.h"
#include "ops/collectives/rank_symbols.h"

namespace tape::compiler {

class Tracer {
 public:
  Graph& graph() { return graph_; }
  Model& model() { return model_; }
  /// Whether an exported function is running, as opposed to the top level of a file.
  bool in_function() const { return in_function_; }

  /// Whether the code that is running trains. A module's own mode overrides the function's.
  struct Mode {
    bool of_function = false;
    std::optional<bool> of_module = {};
  };
  bool training() const { return mode_.of_module.value_or(mode_.of_function); }
  Mode& mode() { return mode_; }
  /// Nothing makes the module follow its function again. In an exported function, it lasts until that ends.
  void set_mode(const Instance& module, std::optional<bool> training);
  /// Takes the mode of the innermost module around a function that is being called, if one has been set.
  void enter(const Scope* scope);

  /// Marks the nodes that follow.
  void set_location(const Place& place, std::string_view op);
  /// Marks them whatever set_location() says, until what this gives is passed to unpin_location().
  std::optional<LocationId> pin_location(Location location);
  void unpin_location(std::optional<LocationId> outer);

  /// A tensor, a number or nested lists of those. Numbers become `type`, or else bool, i64 or f32.
  Value to_value(const Object& object, std::optional<DType> type = {});

  struct Declaration {
    /// A weight must come from the model's files. Only a trained one is among parameters().
    enum class Role : std::uint8_t { State, Weight, Trained };
    Role role = Role::State;
    /// In a list, the variable is named after this one and not by its place.
    std::optional<std::size_t> key = {};
    /// Its name in the module that holds it, whatever the path to it there.
    std::string name = {};
  };

  Tensor declare(Value first, const Declaration& declaration);
  /// The tensor's bytes are shared, and not copied.
  Tensor declare(const HostTensor& first, const Declaration& declaration);
  void assign(std::size_t variable, const Object& object);
  /// The values that a variable has had in this function, from the first to the present one.
  const Values& history(std::size_t variable) const { return variables_[variable].history; }
  /// Whether the tensor is a variable as it is now, and not a value that the variable once had.
  bool is_current(const Tensor& tensor) const;
  /// The value that a variable has now, or any other object as it is.
  Object snapshot(Object object) const;
  /// The parameters in a module or a list, each once, in the order of their fields.
  Objects parameters_of(const Object& object) const;
  /// The modules under an object, each once and with its path, the object itself first.
  static std::vector<std::pair<std::string, Instance>> modules_of(const Object& object);
  /// A frozen weight is not among parameters(), and cannot be assigned. State is never frozen.
  void set_frozen(const Object& object, bool frozen);
  bool is_frozen(std::size_t variable) const { return variables_[variable].is_frozen; }
  /// Each optimizer's `lr`, and a function that gives the rate of its next step.
  std::vector<std::pair<Object, Object>>& rates() { return rates_; }

  /// In training, a draw that spans the batch takes each sample's words from its place in the global batch.
  Value draw(const Sizes& shape, bool normal);
  Size rank_size(RankSymbol which);
  /// Notes an input of the function. The first that has an axis gives the batch.
  void note_input(const Sizes& shape);

  /// A scalar that is always 0. Each print and assertion takes it and gives a new one, which keeps them in
  /// order, and the last is a result of the function, which keeps them all.
  Value& effects();
  /// How many of the branches and loops that are being traced have conditions that only a run knows.
  int& open_conditions() { return open_conditions_; }
  /// Takes what is printed while compiling, if it is set.
  std::function<void(const std::string&)>& printer() { return printer_; }

  /// The value of each variable, the random stream's too, and then effects(), for a loop or a branch to
  /// carry.
  Values variable_values();
  void set_variable_values(std::span<const Value> values);

  /// The type that floats are cast to for matrix products, convolutions and attention, if any.
  std::optional<DType>& autocast() { return autocast_; }
  Value autocast(Value value) const;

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
    Declaration declaration;
    /// It may also hold values from bodies that have ended, which nothing depends on any more.
    Values history;
    bool is_frozen = false;

    void set(Value value);
  };

  std::size_t add_variable(Buffer buffer, Declaration declaration);
  Value random_seed();
  Value& random_counter();
  void advance_counter();
  std::size_t own_variable(std::optional<std::size_t>& known, const char* name, Fill fill);
  Value from_list(const Object& list, std::optional<DType> type);

  Graph graph_;
  Model model_;
  std::vector<Variable> variables_;
  std::map<std::tuple<const Source*, std::uint32_t, std::string>, LocationId> locations_;
  std::optional<LocationId> pinned_;
  std::optional<Value> effects_;
  NodeId no_effects_ = 0;
  int open_conditions_ = 0;
  std::function<void(const std::string&)> printer_;
  bool in_function_ = false;
  Mode mode_;
  std::map<const Scope*, std::optional<bool>> module_modes_;
  std::map<const Scope*, std::optional<bool>> top_level_modes_;
  std::vector<std::pair<Object, Object>> rates_;
  std::optional<Size> batch_;
  std::optional<DType> autocast_;
  std::size_t top_level_requirements_ = 0;
  std::optional<std::size_t> seed_;
  std::optional<std::size_t> counter_;
  /// Words of the stream that the top level has drawn, and that the current function has.
  std::int64_t top_level_words_ = 0;
  Size function_words_;
};

}  // namespace tape::compiler

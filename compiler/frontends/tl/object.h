// The values that a .tl program handles while it is being compiled. Only tensors reach the graph.
#pragma once

#include "compiler/frontends/tl/syntax/syntax.h"
#include "compiler/graph/graph.h"

namespace tape::compiler {

struct Builtin;
struct Object;
class Scope;

struct None {};
struct Ellipsis {};

struct Range {
  std::optional<Size> start;
  std::optional<Size> stop;
  std::int64_t step = 1;
};

struct Tensor {
  Value value;
  /// The parameter or state that this was read from.
  std::optional<std::size_t> variable = {};
  /// Whether it is the variable itself, which follows assignments, or else a value that it once had.
  bool live = false;
  /// A number known only at run time, such as 1 / n. Like any number, it takes the type of a tensor.
  bool weak = false;
  /// The same number worked out in f64, if it is a float.
  std::optional<Value> precise = {};
};

struct Closure {
  const Definition* definition;
  Scope* scope;
};

/// An instance of a module, or an imported file, which has no definition.
struct Instance {
  const Definition* definition;
  Scope* fields;
};

using Objects = std::vector<Object>;
struct ListItems;
using List = std::shared_ptr<const ListItems>;

/// An integer is a Size, so it may be symbolic.
struct Object {
  std::variant<None, bool, Size, double, std::string, DType, TensorType, List, Range, Ellipsis, Tensor,
               Closure, Instance, const Builtin*>
      value;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(value);
  }
  bool is_number() const { return is<bool>() || is<Size>() || is<double>(); }

  // Each of these throws if the object is of another kind.
  bool to_bool() const;
  Size to_size() const;
  std::int64_t to_integer() const;
  double to_real() const;
  DType to_dtype() const;
  const Objects& to_list() const;
  /// A list of integers, or one alone.
  Sizes to_sizes() const;
  std::vector<std::int64_t> to_integers() const;
};

/// Lists share their items, so a short one may take long to walk.
struct ListItems : Objects {
  std::int64_t weight = 0;
  int depth = 1;
};

/// The work of walking an object: one for each item at any depth, and for each few bytes of text.
std::int64_t weight_of(const Object& object);
/// Throws if a list cannot have this weight.
void check_list_weight(std::int64_t weight);

Object make_list(Objects items);
Object make_list(const Sizes& sizes);
inline Object make_tensor(Value value) { return {Tensor{value}}; }

/// The parameter or state that `object` is, if any.
inline std::optional<std::size_t> live_variable(const Object* object) {
  const Tensor* tensor = object == nullptr ? nullptr : object->as<Tensor>();
  return tensor != nullptr && tensor->live ? tensor->variable : std::nullopt;
}

/// For messages: "the integer 3", "a tensor f32[n, 8]".
std::string describe(const Object& object);
/// As a program would write it.
std::string to_string(const Object& object);

[[noreturn]] void fail_expected(std::string_view wanted, const Object& found);

/// Names, in the order in which they were first bound.
class Scope {
 public:
  explicit Scope(Scope* parent) : parent_(parent) {}

  Scope* parent() const { return parent_; }
  const std::vector<std::string>& names() const { return names_; }
  const Object* find_here(std::string_view name) const;
  /// Searches the enclosing scopes too.
  const Object* find(std::string_view name) const;
  void bind(const std::string& name, Object object);

 private:
  Scope* parent_;
  std::vector<std::string> names_;
  std::map<std::string, Object, std::less<>> objects_;
};

}  // namespace tape::compiler

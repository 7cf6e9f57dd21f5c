#include "compiler/frontends/tl/object.h"

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

constexpr std::int64_t kMaxListWeight = 1 << 22;
constexpr int kMaxListDepth = 32;
constexpr std::int64_t kBytesForAnItem = 4;

template <typename Kind>
const Kind& expected(const Object& object, std::string_view wanted) {
  const Kind* found = object.as<Kind>();
  if (found == nullptr) {
    fail_expected(wanted, object);
  }
  return *found;
}

}  // namespace

void fail_expected(std::string_view wanted, const Object& found) {
  fail(ErrorCode::BadInput, "expected {}, found {}", wanted, describe(found));
}

bool Object::to_bool() const {
  if (is<Tensor>()) {
    fail(ErrorCode::BadInput, "a condition must be known when compiling, but this is {}; use where()",
         describe(*this));
  }
  return expected<bool>(*this, "true or false");
}

Size Object::to_size() const { return expected<Size>(*this, "an integer"); }

std::int64_t Object::to_integer() const {
  if (!to_size().is_constant()) {
    fail_expected("an integer known when compiling", *this);
  }
  return to_size().constant();
}

double Object::to_real() const {
  if (const bool* truth = as<bool>()) {
    return *truth ? 1 : 0;
  }
  return is<Size>() ? static_cast<double>(to_integer()) : expected<double>(*this, "a number");
}

DType Object::to_dtype() const { return expected<DType>(*this, "a type such as f32"); }

const Objects& Object::to_list() const { return *expected<List>(*this, "a list"); }

Sizes Object::to_sizes() const {
  if (!is<List>()) {
    return {to_size()};
  }
  Sizes sizes;
  for (const Object& item : to_list()) {
    sizes.push_back(item.to_size());
  }
  return sizes;
}

std::vector<std::int64_t> Object::to_integers() const {
  std::vector<std::int64_t> integers;
  for (const Size& size : to_sizes()) {
    integers.push_back(Object{size}.to_integer());
  }
  return integers;
}

std::int64_t weight_of(const Object& object) {
  if (const auto* text = object.as<std::string>()) {
    return std::ssize(*text) / kBytesForAnItem;
  }
  return object.is<List>() ? (*object.as<List>())->weight : 0;
}

void check_list_weight(std::int64_t weight) {
  if (weight > kMaxListWeight) {
    fail(ErrorCode::BadInput, "a list holds at most {} items or {} bytes of text", kMaxListWeight,
         kMaxListWeight * kBytesForAnItem);
  }
}

Object make_list(Objects items) {
  ListItems list{std::move(items)};
  for (const Object& item : list) {
    list.weight += 1 + weight_of(item);
    list.depth = std::max(list.depth, item.is<List>() ? (*item.as<List>())->depth + 1 : 1);
  }
  check_list_weight(list.weight);
  if (list.depth > kMaxListDepth) {
    fail(ErrorCode::BadInput, "lists are nested at most {} deep", kMaxListDepth);
  }
  return {std::make_shared<const ListItems>(std::move(list))};
}

Object make_list(const Sizes& sizes) {
  Objects items;
  for (const Size& size : sizes) {
    items.push_back({size});
  }
  return make_list(std::move(items));
}

std::string to_string(const Object& object) {
  return std::visit(Overloaded{
                        [](None) -> std::string { return "none"; },
                        [](bool truth) -> std::string { return truth ? "true" : "false"; },
                        [](const Size& size) { return tape::to_string(size); },
                        [](double real) { return fmt::format("{}", real); },
                        [](const std::string& text) { return text; },
                        [](DType type) { return std::string(name_of(type)); },
                        [](const TensorType& type) { return tape::to_string(type.type, type.shape); },
                        [](const List& list) {
                          return "[" + join(*list, ", ", [](const Object& item) { return to_string(item); }) +
                                 "]";
                        },
                        [](const Range&) -> std::string { return ":"; },
                        [](Ellipsis) -> std::string { return "..."; },
                        [](const Tensor& tensor) { return describe(tensor.value); },
                        [](const Closure& closure) { return closure.definition->name; },
                        [](const Instance& instance) {
                          return instance.definition == nullptr ? "a file" : instance.definition->name;
                        },
                        [](const Builtin*) -> std::string { return "built in"; },
                    },
                    object.value);
}

std::string describe(const Object& object) {
  constexpr std::array<std::string_view, std::variant_size_v<decltype(object.value)>> kForms = {
      "{}",
      "{}",
      "the integer {}",
      "the number {}",
      "the string \"{}\"",
      "the type {}",
      "the type {}",
      "the list {}",
      "a slice",
      "'{}'",
      "a tensor {}",
      "the function {}",
      "an instance of {}",
      "a function"};
  return fmt::format(fmt::runtime(kForms.at(object.value.index())), to_string(object).substr(0, 200));
}

const Object* Scope::find_here(std::string_view name) const {
  const auto found = objects_.find(name);
  return found == objects_.end() ? nullptr : &found->second;
}

const Object* Scope::find(std::string_view name) const {
  const Object* object = nullptr;
  for (const Scope* scope = this; scope != nullptr && object == nullptr; scope = scope->parent_) {
    object = scope->find_here(name);
  }
  return object;
}

void Scope::bind(const std::string& name, Object object) {
  if (objects_.insert_or_assign(name, std::move(object)).second) {
    names_.push_back(name);
  }
}

}  // namespace tape::compiler

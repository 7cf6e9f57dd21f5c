// Compiles a source, or records a program with no source text, into the bytes of a tape. Link with
// tape::compiler. A Builder's values do all that the language's do, and reach its whole library by name.
#pragma once

#include <functional>
#include <variant>

#include "tape/compiler.h"
#include "tape/tape.hpp"

namespace tape {
inline namespace v1 {
namespace detail {

inline void check_compiler(tape_status status) {
  if (status != TAPE_OK) {
    throw Error(status, tape_compiler_last_error());
  }
}

inline std::int32_t append_bytes(void* context, const void* data, std::size_t bytes) {
  auto& all = *static_cast<std::vector<std::byte>*>(context);
  all.insert(all.end(), static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + bytes);
  return 0;
}

}  // namespace detail

/// `options.struct_size` need not be set.
inline std::vector<std::byte> compile(const std::string& path, tape_compile_options options = {}) {
  std::vector<std::byte> bytes;
  options.struct_size = sizeof options;
  detail::check_compiler(tape_compile(path.c_str(), &options, detail::append_bytes, &bytes));
  return bytes;
}

struct VerifyReport {
  bool passed;
  std::string json;
};

/// `options.struct_size` need not be set.
inline VerifyReport verify_file(const std::string& path, tape_verify_options options = {}) {
  std::vector<std::byte> bytes;
  std::int32_t passed = 0;
  options.struct_size = sizeof options;
  detail::check_compiler(tape_verify(path.c_str(), &options, &passed, detail::append_bytes, &bytes));
  return {passed != 0, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

class Operand;

/// A tensor, a number, a list, a function or a module. It is valid for as long as its builder is.
class Value {
 public:
  Value(tape_builder builder, tape_value id) : builder_(builder), id_(id) {}

  tape_builder builder() const { return builder_; }
  tape_value id() const { return id_; }

  template <typename... Arguments>
  Value operator()(const Arguments&... arguments) const;
  /// A field of a module, a name in `nn` or `optim`, or an attribute of a tensor.
  Value operator[](const std::string& name) const;
  /// Indexes a tensor or a list.
  template <typename... Indices>
  Value at(const Indices&... indices) const;

  /// "f32[n, 8]" for a tensor.
  std::string describe() const {
    const char* text = nullptr;
    detail::check_compiler(tape_builder_describe(builder_, id_, &text));
    return text;
  }

 private:
  tape_builder builder_;
  tape_value id_;
};

/// A Value, or a C++ number, string or list that becomes one when it is used.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value value) : held_(value) {}
  Operand(const char* text) : held_(std::string(text)) {}
  Operand(std::initializer_list<Operand> items) : held_(std::vector(items)) {}
  template <typename Number>
  requires std::is_arithmetic_v<Number> Operand(Number number)
      : held_(static_cast<
              std::conditional_t<std::is_same_v<Number, bool>, bool,
                                 std::conditional_t<std::is_integral_v<Number>, std::int64_t, double>>>(
            number)) {}
  // NOLINTEND(google-explicit-constructor)

  /// As a named argument of a call.
  friend Operand named(std::string keyword, Operand operand);

  /// Carries out one operation of tape_builder_apply.
  static Value apply(tape_builder builder, const std::string& operation,
                     const std::vector<Operand>& operands) {
    std::vector<tape_value> ids;
    std::vector<const char*> keywords;
    for (const Operand& operand : operands) {
      ids.push_back(operand.in(builder));
      keywords.push_back(detail::or_null(operand.keyword_));
    }
    tape_value id = 0;
    detail::check_compiler(
        tape_builder_apply(builder, operation.c_str(), ids.data(), keywords.data(), ids.size(), &id));
    return {builder, id};
  }

  tape_value in(tape_builder builder) const {
    tape_value id = 0;
    if (const auto* value = std::get_if<Value>(&held_)) {
      id = value->builder() == builder
               ? value->id()
               : throw Error(TAPE_BAD_INPUT, "a value of another builder cannot be used");
    } else if (const auto* items = std::get_if<std::vector<Operand>>(&held_)) {
      id = apply(builder, ",", *items).id();
    } else if (const auto* truth = std::get_if<bool>(&held_)) {
      id = apply(builder, *truth ? "true" : "false", {}).id();
    } else if (const auto* text = std::get_if<std::string>(&held_)) {
      detail::check_compiler(tape_builder_string(builder, text->c_str(), &id));
    } else if (const auto* real = std::get_if<double>(&held_)) {
      detail::check_compiler(tape_builder_real(builder, *real, &id));
    } else {
      detail::check_compiler(tape_builder_integer(builder, std::get<std::int64_t>(held_), &id));
    }
    return id;
  }

 private:
  std::variant<bool, std::int64_t, double, std::string, Value, std::vector<Operand>> held_;
  std::string keyword_;
};

inline Operand named(std::string keyword, Operand operand) {
  operand.keyword_ = std::move(keyword);
  return operand;
}

template <typename... Arguments>
Value Value::operator()(const Arguments&... arguments) const {
  return Operand::apply(builder_, "()", {Operand(*this), Operand(arguments)...});
}

template <typename... Indices>
Value Value::at(const Indices&... indices) const {
  return Operand::apply(builder_, "[]", {Operand(*this), Operand(indices)...});
}

inline Value Value::operator[](const std::string& name) const {
  return Operand::apply(builder_, "." + name, std::vector(1, Operand(*this)));
}
inline Value operator-(const Value& value) {
  return Operand::apply(value.builder(), "-", std::vector(1, Operand(value)));
}
inline Value matmul(const Value& left, const Value& right) {
  return Operand::apply(left.builder(), "@", {left, right});
}

#define TAPE_OPERATOR(mark)                                                                    \
  inline Value operator mark(const Value& left, const Operand& right) {                        \
    return Operand::apply(left.builder(), #mark, {left, right});                               \
  }                                                                                            \
  template <typename Number>                                                                   \
  requires std::is_arithmetic_v<Number> Value operator mark(Number left, const Value& right) { \
    return Operand::apply(right.builder(), #mark, {left, right});                              \
  }
TAPE_OPERATOR(+)
TAPE_OPERATOR(-)
TAPE_OPERATOR(*)
TAPE_OPERATOR(/)
TAPE_OPERATOR(<)
TAPE_OPERATOR(>)
#undef TAPE_OPERATOR

class Builder : public detail::Owner<tape_builder, tape_builder_destroy> {
 public:
  Builder() : Owner(created()) {}

  /// Anything that a .tl file can name: "softmax", "grad", "param", "f32", "none", "nn", "optim".
  Value operator[](const std::string& name) const { return Operand::apply(handle(), name, {}); }
  Value list(const std::vector<Operand>& items) const { return Operand::apply(handle(), ",", items); }
  Value slice(const Operand& start, const Operand& stop, const Operand& step = 1) const {
    return Operand::apply(handle(), ":", {start, stop, step});
  }

  Value dimension(const std::string& name, std::int64_t upper, std::int64_t lower = 0) {
    return made(tape_builder_dimension, name.c_str(), lower, upper);
  }

  template <std::ranges::contiguous_range Values>
  Value constant(const Shape& shape, const Values& values) {
    const std::span view(std::ranges::data(values), std::ranges::size(values));
    return made(tape_builder_data, dtype_of<std::ranges::range_value_t<Values>>(), shape.size(), shape.data(),
                view.data(), view.size_bytes());
  }

  /// Gives paths to the tensors of a parameter, state or module. This comes before any function.
  Value name(const std::string& name, Value value) {
    detail::check_compiler(tape_builder_name(handle(), name.c_str(), Operand(value).in(handle())));
    return value;
  }

  /// Records an exported function. `body` calls input() and output().
  void function(const std::string& name, const std::function<void()>& body) {
    detail::check_compiler(tape_builder_begin_function(handle(), name.c_str()));
    body();
    detail::check_compiler(tape_builder_end_function(handle()));
  }

  Value input(const std::string& name, tape_dtype dtype, const std::vector<Operand>& shape) {
    return made(tape_builder_input, name.c_str(), dtype, list(shape).id());
  }
  void output(const std::string& name, const Operand& value) {
    detail::check_compiler(tape_builder_output(handle(), name.c_str(), value.in(handle())));
  }

  std::vector<std::byte> compile() const {
    std::vector<std::byte> bytes;
    detail::check_compiler(tape_builder_compile(handle(), detail::append_bytes, &bytes));
    return bytes;
  }

 private:
  static tape_builder created() {
    tape_builder builder = nullptr;
    detail::check_compiler(tape_builder_create(&builder));
    return builder;
  }

  template <typename Function, typename... Arguments>
  Value made(Function make, Arguments... arguments) {
    tape_value id = 0;
    detail::check_compiler(make(handle(), arguments..., &id));
    return {handle(), id};
  }
};

}  // namespace v1
}  // namespace tape

#include "compiler/frontends/tl/recorder.h"

#include <algorithm>

#include "compiler/graph/builder.h"
#include "compiler/library/library.h"

namespace tape::compiler {
namespace {

Expression::Kind kind_of(const std::string& operation, std::size_t operands) {
  using enum Expression::Kind;
  constexpr std::array kBinary = {"+", "-",  "*",  "/",  "//", "%", "**", "@", "&", "|",
                                  "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="};
  const std::vector<std::pair<bool, Expression::Kind>> forms = {
      {operation == ",", List},
      {operation == "()" && operands > 0, Call},
      {operation == "[]" && operands > 0, Index},
      {operation == ":" && operands == 3, Slice},
      {operation.starts_with('.') && operands == 1, Attribute},
      {(operation == "-" || operation == "~") && operands == 1, Unary},
      {std::ranges::count(kBinary, operation) > 0 && operands == 2, Binary},
      {operands == 0, Name},
  };
  const auto form = std::ranges::find(forms, true, &std::pair<bool, Expression::Kind>::first);
  if (form == forms.end()) {
    fail(ErrorCode::BadInput, "there is no operation '{}' of {} operands", operation, operands);
  }
  return form->second;
}

}  // namespace

Recorder::Recorder()
    : interpreter_(tracer_, {}),
      libraries_(interpreter_.new_scope(&interpreter_.prelude())),
      names_(interpreter_.new_scope(&libraries_)) {
  interpreter_.load_prelude();
  for (const char* name : kLibraryModules) {
    libraries_.bind(name, interpreter_.library_module(name).value_or(Object()));
  }
}

Recorder::Id Recorder::add(Object object) {
  const bool is_plain = object.is_number() || object.is<DType>() || object.is<std::string>();
  entries_.push_back({std::move(object), function_ && !is_plain ? functions_begun_ : 0});
  return static_cast<Id>(entries_.size());
}

Recorder::Id Recorder::add_data(HostTensor tensor) {
  return add(make_tensor(constant(tracer_.graph(), std::move(tensor))));
}

Recorder::Id Recorder::add_symbol(const Symbol& symbol) {
  if (symbol.lower < 0 || symbol.lower > symbol.upper) {
    fail(ErrorCode::BadInput, "the bounds of '{}' are negative or crossed", symbol.name);
  }
  std::vector<Symbol>& symbols = tracer_.model().symbols;
  symbols.push_back(symbol);
  return add({Size::symbol(static_cast<SymbolId>(symbols.size() - 1), symbol)});
}

const Object& Recorder::object(Id id) const {
  if (id == 0 || id > entries_.size()) {
    fail(ErrorCode::BadInput, "this builder has no value {}", id);
  }
  const Entry& entry = entries_[id - 1];
  if (entry.function != 0 && (!function_ || entry.function != functions_begun_)) {
    fail(ErrorCode::BadInput, "value {} belongs to a function that has ended", id);
  }
  return entry.object;
}

Recorder::Id Recorder::apply(const std::string& operation, const std::vector<Id>& operands,
                             const std::vector<std::string>& keywords) {
  const Place place{&source_};
  Expression expression{kind_of(operation, operands.size()), place,
                        operation.substr(operation.starts_with('.') ? 1 : 0)};
  Scope scope(&names_);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Expression operand{Expression::Kind::Name, place, std::to_string(index)};
    scope.bind(operand.text, object(operands[index]));
    const bool named = expression.kind == Expression::Kind::Call && index > 0 && index < keywords.size() &&
                       !keywords[index].empty();
    expression.parts.push_back(
        named ? Expression{Expression::Kind::Keyword, place, keywords[index], {operand}} : operand);
  }
  try {
    return add(interpreter_.evaluate(expression, scope));
  } catch (const Error& error) {
    throw Error(ErrorCode::BadSource, interpreter_.recover(error));
  }
}

void Recorder::name(const std::string& name, Id id) {
  if (functions_begun_ > 0 || name.empty() || names_.find_here(name) != nullptr) {
    fail(ErrorCode::BadInput,
         "cannot name a value '{}': names are distinct, and are given before the first function", name);
  }
  names_.bind(name, object(id));
}

GraphFunction& Recorder::current() {
  if (!function_) {
    fail(ErrorCode::BadInput, "no function has begun");
  }
  return *function_;
}

void Recorder::begin_function(const std::string& name) {
  if (function_) {
    fail(ErrorCode::BadInput, "the function '{}' has not ended", function_->name);
  }
  if (functions_begun_ == 0) {
    tracer_.name_variables({&names_});
  }
  ++functions_begun_;
  tracer_.begin_function(name.starts_with("train"));
  function_ = GraphFunction{name};
}

Recorder::Id Recorder::input(const std::string& name, DType type, Id shape) {
  std::vector<Buffer>& inputs = current().inputs;
  const Value value = tracer_.graph().add(
      {.op = Op::Input, .type = type, .shape = object(shape).to_sizes(), .numbers = {std::ssize(inputs)}});
  inputs.push_back({name, BufferClass::Input, type, value.shape()});
  return add(make_tensor(value));
}

void Recorder::output(const std::string& name, Id id) {
  current().outputs.push_back({name, tracer_.to_value(object(id)).id()});
}

void Recorder::end_function() {
  tracer_.model().functions.push_back(tracer_.end_function(std::move(current())));
  function_.reset();
}

const Model& Recorder::model() {
  if (function_ || functions_begun_ == 0) {
    fail(ErrorCode::BadInput, "a tape needs at least one function, and each must have ended");
  }
  return tracer_.model();
}

}  // namespace tape::compiler

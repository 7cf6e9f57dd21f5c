#include "compiler/frontends/tl/tracer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/graph/builder.h"
#include "compiler/graph/effects.h"
#include "compiler/passes/autodiff.h"
#include "compiler/passes/first_value.h"

namespace tape::compiler {
namespace {

constexpr int kMaxModuleDepth = 200;

Scalar scalar_of(const Object& number, DType type) {
  if (number.is<double>() || is_float(type) || type == DType::Bool) {
    return Scalar::of(type, number.to_real());
  }
  const std::int64_t integer =
      number.is<bool>() ? static_cast<std::int64_t>(number.to_bool()) : number.to_integer();
  const Scalar value = Scalar::of(type, integer);
  if (value.as<double>() != static_cast<double>(integer)) {
    fail(ErrorCode::BadInput, "{} does not fit {}", integer, name_of(type));
  }
  return value;
}

/// The type of the numbers in nested lists, or nothing if they hold anything not known now.
std::optional<DType> literal_type(const Object& object) {
  if (!object.is<List>()) {
    const bool known = object.is_number() && (!object.is<Size>() || object.to_size().is_constant());
    return known ? std::optional(object.is<bool>()   ? DType::Bool
                                 : object.is<Size>() ? DType::I64
                                                     : DType::F32)
                 : std::nullopt;
  }
  DType type = object.to_list().empty() ? DType::F32 : DType::Bool;
  for (const Object& item : object.to_list()) {
    const std::optional<DType> own = literal_type(item);
    if (!own) {
      return std::nullopt;
    }
    type = promoted(type, *own);
  }
  return type;
}

void fill_from(const Object& object, std::size_t axis, HostTensor& tensor, std::int64_t& next) {
  const bool is_list = object.is<List>();
  if (is_list != (axis < tensor.shape().size()) ||
      (is_list && std::ssize(object.to_list()) != tensor.shape()[axis])) {
    fail(ErrorCode::BadInput, "the rows of this list differ in length");
  }
  if (!is_list) {
    tensor.set(next++, scalar_of(object, tensor.type()));
    return;
  }
  for (const Object& item : object.to_list()) {
    fill_from(item, axis + 1, tensor, next);
  }
}

struct Path {
  /// These are empty, or end in a dot.
  std::string module = {};
  std::string whole = {};
  bool is_item = false;
  int depth = 0;
};

/// Calls visit(variable, path) for each variable under an object, and enter(instance, path) for each module,
/// which it enters once.
template <typename Visit>
void for_each_variable(const Object& object, const Path& path, std::set<const Scope*>& entered,
                       const Visit& visit,
                       const std::function<void(const Instance&, const Path&)>& enter = {}) {
  if (path.depth > kMaxModuleDepth) {
    fail(ErrorCode::BadInput, "modules are nested more than {} deep", kMaxModuleDepth);
  }
  if (const auto* tensor = object.as<Tensor>(); tensor != nullptr && tensor->variable) {
    visit(*tensor->variable, path);
  } else if (const auto* list = object.as<List>()) {
    for (std::size_t index = 0; index < (*list)->size(); ++index) {
      for_each_variable((**list)[index],
                        {path.module, fmt::format("{}{}.", path.whole, index), true, path.depth + 1}, entered,
                        visit, enter);
    }
  } else if (const auto* instance = object.as<Instance>();
             instance != nullptr && entered.insert(instance->fields).second) {
    if (enter) {
      enter(*instance, path);
    }
    for (const std::string& name : instance->fields->names()) {
      for_each_variable(*instance->fields->find_here(name),
                        {path.whole, path.whole + name + ".", false, path.depth + 1}, entered, visit, enter);
    }
  }
}

}  // namespace

void Tracer::set_location(const Place& place, std::string_view op) {
  if (pinned_) {
    return;
  }
  const auto [entry, added] =
      locations_.try_emplace({place.source, place.offset, std::string(op)}, model_.locations.size());
  if (added) {
    model_.locations.push_back(place.location());
    model_.locations.back().op = op;
  }
  graph_.location = entry->second;
}

std::optional<LocationId> Tracer::pin_location(Location location) {
  graph_.location = static_cast<LocationId>(model_.locations.size());
  model_.locations.push_back(std::move(location));
  return std::exchange(pinned_, graph_.location);
}

void Tracer::unpin_location(std::optional<LocationId> outer) {
  pinned_ = outer;
  graph_.location = outer.value_or(graph_.location);
}

Value Tracer::to_value(const Object& object, std::optional<DType> type) {
  if (const auto* tensor = object.as<Tensor>()) {
    const Value value =
        tensor->live && tensor->variable ? variables_[*tensor->variable].current : tensor->value;
    if (tensor->precise && type == DType::F64) {
      return *tensor->precise;
    }
    return tensor->weak && type ? cast(value, *type) : value;
  }
  if (object.is<List>()) {
    return from_list(object, type);
  }
  if (const std::optional<DType> natural = literal_type(object)) {
    return literal(graph_, scalar_of(object, type.value_or(*natural)));
  }
  if (!object.is<Size>()) {
    fail_expected("a tensor", object);
  }
  return cast(dimension(graph_, object.to_size()), type.value_or(DType::I64));
}

Value Tracer::from_list(const Object& list, std::optional<DType> type) {
  if (const std::optional<DType> natural = literal_type(list)) {
    Shape shape;
    for (const Object* level = &list; level != nullptr && level->is<List>();
         level = level->to_list().empty() ? nullptr : level->to_list().data()) {
      shape.push_back(std::ssize(level->to_list()));
    }
    HostTensor tensor(type.value_or(*natural), shape);
    std::int64_t next = 0;
    fill_from(list, 0, tensor, next);
    return constant(graph_, std::move(tensor));
  }
  Values rows;
  for (const Object& item : list.to_list()) {
    const Value row = to_value(item, type);
    Sizes shape = row.shape();
    shape.insert(shape.begin(), 1);
    rows.push_back(reshape(row, shape));
  }
  return concat(rows, 0);
}

std::size_t Tracer::add_variable(Buffer buffer, Declaration declaration) {
  const Value value = graph_.add(
      {.op = Op::Variable, .type = buffer.type, .shape = buffer.shape, .numbers = {std::ssize(variables_)}});
  variables_.push_back({value, value, std::move(declaration), {value}});
  model_.variables.push_back(std::move(buffer));
  return variables_.size() - 1;
}

Tensor Tracer::declare(Value first, const Declaration& declaration) {
  if (in_function_) {
    fail(ErrorCode::BadInput,
         "parameters, state and the modules that hold them are made at the top level, not in an exported "
         "function");
  }
  if (!is_static(first.shape())) {
    fail(ErrorCode::BadInput, "a parameter or state needs a fixed shape, not {}", describe(first));
  }
  if (declaration.role == Declaration::Role::Trained && !is_float(first.type())) {
    fail(ErrorCode::BadInput, "a parameter holds floats, not {}; use state()", describe(first));
  }
  const std::size_t variable = add_variable({"",
                                             BufferClass::State,
                                             first.type(),
                                             first.shape(),
                                             first_value(first),
                                             {},
                                             declaration.role != Declaration::Role::State},
                                            declaration);
  return {variables_[variable].at_entry, variable, true};
}

Tensor Tracer::declare(const HostTensor& first, const Declaration& declaration) {
  Tensor declared = declare(zeros(graph_, {first.type(), sizes_of(first.shape())}), declaration);
  model_.variables.back().fill = {FillKind::Data, first};
  return declared;
}

void Tracer::assign(std::size_t variable, const Object& object) {
  const Buffer& buffer = model_.variables[variable];
  if (!in_function_) {
    fail(ErrorCode::BadInput, "state can be assigned only while an exported function runs");
  }
  if (is_frozen(variable)) {
    fail(ErrorCode::BadInput, "'{}' is frozen, and cannot be assigned; freeze before making an optimizer",
         buffer.name);
  }
  Value value = to_value(object, buffer.type);
  value = object.is_number() ? broadcast_to(value, buffer.shape) : value;
  if (value.type() != buffer.type || value.shape() != buffer.shape) {
    fail(ErrorCode::BadInput, "'{}' is {}, and cannot be assigned {}", buffer.name,
         tape::to_string(buffer.type, buffer.shape), describe(value));
  }
  variables_[variable].set(alias(value));
}

void Tracer::Variable::set(Value value) {
  current = value;
  if (value.id() > history.back().id()) {
    history.push_back(value);
  }
}

bool Tracer::is_current(const Tensor& tensor) const {
  return tensor.variable && (tensor.live || tensor.value.id() == variables_[*tensor.variable].current.id());
}

Object Tracer::snapshot(Object object) const {
  const auto* tensor = object.as<Tensor>();
  if (in_function_ && tensor != nullptr && tensor->live && tensor->variable) {
    return {Tensor{variables_[*tensor->variable].current, tensor->variable}};
  }
  return object;
}

Objects Tracer::parameters_of(const Object& object) const {
  Objects parameters;
  std::set<std::size_t> seen;
  std::set<const Scope*> entered;
  for_each_variable(object, {}, entered, [&](std::size_t variable, const Path& /*path*/) {
    if (variables_[variable].declaration.role == Declaration::Role::Trained && !is_frozen(variable) &&
        seen.insert(variable).second) {
      parameters.push_back({Tensor{variables_[variable].at_entry, variable, true}});
    }
  });
  return parameters;
}

std::vector<std::pair<std::string, Instance>> Tracer::modules_of(const Object& object) {
  std::vector<std::pair<std::string, Instance>> modules;
  std::set<const Scope*> entered;
  const auto add = [&](const Instance& instance, const Path& path) {
    // A file may be imported by many, so its own functions take no mode from a module that holds it.
    if (instance.definition != nullptr) {
      modules.emplace_back(path.whole.substr(0, path.whole.size() - 1), instance);
    }
  };
  for_each_variable(
      object, {}, entered, [](std::size_t /*variable*/, const Path& /*path*/) {}, add);
  return modules;
}

void Tracer::set_frozen(const Object& object, bool frozen) {
  if (in_function_) {
    fail(ErrorCode::BadInput,
         "weights are frozen at the top level; in a function, detach() stops a gradient");
  }
  std::set<const Scope*> entered;
  for_each_variable(object, {}, entered, [&](std::size_t variable, const Path& /*path*/) {
    variables_[variable].is_frozen =
        frozen && variables_[variable].declaration.role != Declaration::Role::State;
  });
}

void Tracer::set_mode(const Instance& module, std::optional<bool> training) {
  module_modes_[module.fields] = training;
  if (!in_function_) {
    top_level_modes_[module.fields] = training;
  }
}

void Tracer::enter(const Scope* scope) {
  for (; scope != nullptr && !module_modes_.empty(); scope = scope->parent()) {
    if (const auto found = module_modes_.find(scope); found != module_modes_.end()) {
      mode_.of_module = found->second;
      return;
    }
  }
}

std::size_t Tracer::own_variable(std::optional<std::size_t>& known, const char* name, Fill fill) {
  if (!known) {
    known = add_variable({name, BufferClass::State, DType::U64, {}, std::move(fill)}, {});
  }
  return *known;
}

Value Tracer::random_seed() {
  const std::size_t variable = own_variable(seed_, kSeedName, {FillKind::Seed});
  return variables_[variable].at_entry;
}

Value& Tracer::random_counter() {
  const Fill start{.kind = FillKind::Value, .value = static_cast<std::uint64_t>(top_level_words_)};
  const std::size_t variable = own_variable(counter_, kCounterName, start);
  return variables_[variable].current;
}

void Tracer::advance_counter() {
  if (function_words_ != 0) {
    random_counter() =
        random_counter() + cast(dimension(graph_, std::exchange(function_words_, 0)), DType::U64);
  }
}

Values Tracer::variable_values() {
  if (!in_function_) {
    fail(ErrorCode::BadInput,
         "a condition or a scan that depends on a tensor belongs in an exported function");
  }
  random_seed();
  random_counter();
  advance_counter();
  Values values;
  std::ranges::transform(variables_, std::back_inserter(values), &Variable::current);
  values.push_back(effects());
  return values;
}

void Tracer::set_variable_values(std::span<const Value> values) {
  for (std::size_t index = 0; index < variables_.size(); ++index) {
    variables_[index].set(values[index]);
  }
  effects_ = values[variables_.size()];
}

Value& Tracer::effects() {
  if (!effects_) {
    fail(ErrorCode::BadInput, "an assertion about a tensor belongs in an exported function");
  }
  return *effects_;
}

Value Tracer::autocast(Value value) const {
  return autocast_ && is_float(value.type()) && value.type() != DType::F64 ? cast(value, *autocast_) : value;
}

/// The top level takes the start of the stream, and the counter starts where that ends.
Value Tracer::draw(const Sizes& shape, bool normal) {
  const Value seed = random_seed();
  const auto words_for = [](const Size& count) { return floor_divide(count + 3, 4) * 4; };
  if (!in_function_) {
    const Value position = literal(graph_, Scalar::of(DType::U64, top_level_words_));
    top_level_words_ = (Object{words_for(product_of(shape)) + top_level_words_}).to_integer();
    return compiler::draw(seed, position, shape, normal);
  }
  const auto as_words = [&](const Size& size) { return cast(dimension(graph_, size), DType::U64); };
  const auto axis = std::ranges::find_if(shape, [&](const Size& extent) {
    return training() && batch_ &&
           (batch_->is_constant() ? extent == *batch_ && extent != 0
                                  : exact_quotient(extent, *batch_).has_value());
  });
  if (axis == shape.end()) {
    const Value position = random_counter() + as_words(function_words_);
    function_words_ = function_words_ + words_for(product_of(shape));
    return compiler::draw(seed, position, shape, normal);
  }
  const Size batch = batch_.value_or(1);
  const Size each = exact_quotient(product_of({axis, shape.end()}), batch).value_or(0);
  const Size all = rank_size(RankSymbol::AllSamples) * each;
  Sizes outer(shape.size(), 1);
  std::copy(shape.begin(), axis, outer.begin());
  Value position = random_counter() + as_words(function_words_ + rank_size(RankSymbol::FirstSample) * each);
  if (product_of(outer) != 1) {
    const Value runs = cast(reshape(iota(graph_, product_of(outer)), outer), DType::U64);
    position = broadcast_to(position + runs * as_words(all - batch * each), shape);
  }
  function_words_ = function_words_ + words_for(product_of(outer) * all);
  return compiler::draw(seed, position, shape, normal);
}

Size Tracer::rank_size(RankSymbol which) {
  if (!in_function_) {
    fail(ErrorCode::BadInput, "the ranks are known only in an exported function");
  }
  return size_of(which, model_.symbols);
}

void Tracer::note_input(const Sizes& shape) {
  if (!batch_ && !shape.empty()) {
    batch_ = shape[0];
  }
}

void Tracer::name_variables(const std::vector<const Scope*>& files) {
  std::set<const Scope*> entered(files.begin(), files.end());
  const auto give_name = [&](std::size_t variable, const Path& path) {
    std::string& name = model_.variables[variable].name;
    const Declaration& declared = variables_[variable].declaration;
    const std::string own = path.whole.substr(0, path.whole.size() - 1);
    if (name.empty()) {
      const bool keyed = path.is_item && declared.key && !model_.variables[*declared.key].name.empty();
      name = !declared.name.empty() ? path.module + declared.name
             : keyed                ? own.substr(0, own.rfind('.') + 1) + model_.variables[*declared.key].name
                                    : own;
    }
  };
  bool has_model = false;
  for (const Scope* file : files) {
    for (const std::string& name : file->names()) {
      const Object& object = *file->find_here(name);
      const auto* instance = object.as<Instance>();
      const bool is_model = !has_model && instance != nullptr && instance->definition != nullptr &&
                            instance->definition->is_module &&
                            !instance->definition->place.source->is_library;
      has_model = has_model || is_model;
      for_each_variable(object, {"", is_model ? "" : name + "."}, entered, give_name);
    }
  }
  std::set<std::string> names;
  for (Buffer& variable : model_.variables) {
    variable.name = variable.name.empty() ? fmt::format("unnamed.{}", names.size()) : variable.name;
    if (!names.insert(variable.name).second) {
      fail(ErrorCode::BadInput, "two tensors would be named '{}'", variable.name);
    }
  }
  top_level_requirements_ = graph_.requirements.size();
}

void Tracer::begin_function(bool training) {
  in_function_ = true;
  mode_ = {training};
  module_modes_ = top_level_modes_;
  batch_.reset();
  function_words_ = 0;
  no_effects_ = effects_.emplace(literal(graph_, Scalar::of(DType::I64, 0))).id();
  graph_.requirements.resize(top_level_requirements_);
  for (Variable& variable : variables_) {
    variable.current = variable.at_entry;
    variable.history = {variable.at_entry};
  }
}

GraphFunction Tracer::end_function(GraphFunction function) {
  advance_counter();
  if (effects().id() != no_effects_) {
    function.outputs.push_back({kEffectsName, effects().id()});
  }
  for (std::size_t index = 0; index < variables_.size(); ++index) {
    if (variables_[index].current.id() != variables_[index].at_entry.id()) {
      function.updates.push_back({index, variables_[index].current.id()});
    }
  }
  return extracted(std::move(function));
}

GraphFunction Tracer::extracted(GraphFunction function) {
  std::swap(function.graph, graph_);
  GraphFunction result = pruned(function);
  std::swap(function.graph, graph_);
  if (std::ranges::count(result.graph.nodes, Op::Placeholder, &Node::op) > 0) {
    fail(ErrorCode::BadInput, "a value from inside a loop is used outside it");
  }
  return result;
}

}  // namespace tape::compiler

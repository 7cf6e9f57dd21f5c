#include "compiler/frontends/tl/builtins.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "compiler/frontends/tl/carried.h"
#include "compiler/frontends/tl/operators.h"
#include "compiler/graph/builder.h"
#include "ops/fault.h"

namespace tape::compiler {
namespace {

using Builtins = std::vector<Builtin>;

constexpr std::int64_t kMaxRange = 1 << 20;

/// f(2, 3) and f([2, 3]) mean the same.
Object unwrapped(const Object& variadic) {
  const Objects& items = variadic.to_list();
  return items.size() == 1 && items[0].is<List>() ? items[0] : variadic;
}

Sizes new_shape(Graph& graph, const Object& object) {
  Sizes shape = object.to_sizes();
  for (const Size& size : shape) {
    graph.require(size, fmt::format("the shape {} has a negative size", tape::to_string(shape)));
  }
  return shape;
}

Value without_axes(Value reduced, const Axes& axes) {
  Sizes shape;
  for (std::int64_t axis = 0; axis < reduced.rank(); ++axis) {
    if (std::ranges::count(axes, axis) + std::ranges::count(axes, axis - reduced.rank()) == 0) {
      shape.push_back(reduced.shape()[axis]);
    }
  }
  return reshape(reduced, shape);
}

template <typename Reduce>
Builtin reduction(const char* name, Reduce apply) {
  return {name, "x, axis = none, keepdims = false", [apply](const Arguments& in) {
            const Value x = in.tensor(0);
            const Axes axes = in[1].is<None>() ? all_axes(x) : in[1].to_integers();
            const Value reduced = apply(x, axes);
            return make_tensor(in[2].to_bool() ? reduced : without_axes(reduced, axes));
          }};
}

Value extreme_position(Opcode kind, Value x, const Axes& axes) {
  if (axes.size() == 1) {
    return arg_extreme(kind, x, axes[0]);
  }
  if (axes != all_axes(x)) {
    fail(ErrorCode::BadInput, "expected one axis or none, found [{}]", join(axes));
  }
  return reshape(arg_extreme(kind, reshape(x, {x.node().count()}), 0), Sizes(x.rank(), 1));
}

void add_reductions(Builtins& all) {
  for (const auto& [name, kind] :
       {std::pair("sum", Opcode::ReduceSum), std::pair("prod", Opcode::ReduceProduct),
        std::pair("amax", Opcode::ReduceMaximum), std::pair("amin", Opcode::ReduceMinimum)}) {
    all.push_back(
        reduction(name, [kind = kind](Value x, const Axes& axes) { return reduce(kind, x, axes); }));
  }
  all.push_back(reduction("mean", mean));
  all.push_back(reduction("argmax", std::bind_front(extreme_position, Opcode::ReduceMaximum)));
  all.push_back(reduction("argmin", std::bind_front(extreme_position, Opcode::ReduceMinimum)));
  for (const bool logarithm : {false, true}) {
    all.push_back({logarithm ? "log_softmax" : "softmax", "x, axis = -1", [logarithm](const Arguments& in) {
                     return make_tensor(softmax(in.tensor(0), in[1].to_integer(), logarithm));
                   }});
  }
  all.push_back({"_normalize", "x, eps, centred", [](const Arguments& in) {
                   return make_tensor(normalize(in.tensor(0), in[1].to_real(), in[2].to_bool()));
                 }});
  all.push_back({"_cross_entropy", "logits, labels", [](const Arguments& in) {
                   const Value logits = in.tensor(0);
                   return make_tensor(cross_entropy(logits, in.tensor(1)));
                 }});
}

void add_scalar_functions(Builtins& all) {
  constexpr std::array<const char*, 3> kParameters = {"x", "x, y", "x, y, z"};
  for (auto code = static_cast<int>(Opcode::Negate); code < static_cast<int>(Opcode::RandomBits); ++code) {
    const auto function = static_cast<Opcode>(code);
    all.push_back(
        {std::string(name_of(function)),
         function == Opcode::Select ? "condition, x, y" : kParameters.at(info_of(function).arguments - 1),
         [function](const Arguments& in) { return apply_function(in.tracer, function, in.objects); }});
  }
}

Object pad_tensor(const Arguments& in) {
  const Value x = in.tensor(0);
  const Objects& widths = in[1].to_list();
  if (std::ssize(widths) != x.rank()) {
    fail(ErrorCode::BadInput, "{} needs a (before, after) pair for each of its {} axes", describe(x),
         x.rank());
  }
  Sizes starts;
  Sizes shape;
  for (const Object& width : widths) {
    const Sizes pair = new_shape(x.graph(), width);
    if (pair.size() != 2) {
      fail_expected("a (before, after) pair", width);
    }
    starts.push_back(pair[0]);
    shape.push_back(pair[0] + x.shape()[shape.size()] + pair[1]);
  }
  return make_tensor(pad(x, starts, Axes(x.rank(), 1), shape, Scalar::of(DType::F64, in[2].to_real())));
}

Object joined(const Arguments& in) {
  Values parts;
  for (const Object& part : in[0].to_list()) {
    parts.push_back(in.tracer.to_value(part));
  }
  return make_tensor(concat(parts, in[1].to_integer()));
}

Object converted(const Arguments& in) {
  if (in[1].is<None>()) {
    return make_tensor(in.tensor(0));
  }
  return make_tensor(cast(in.tracer.to_value(in[0], in[1].to_dtype()), in[1].to_dtype()));
}

/// A number has no gradient to stop, and stays a number.
Object detached(const Arguments& in) {
  const bool is_number = in[0].is_number() || (in[0].is<Tensor>() && in[0].as<Tensor>()->weak);
  return is_number ? in[0] : make_tensor(detach(in.tensor(0)));
}

/// x, but a run stops wherever the condition is false. The Check's place carries the rule, for the message.
Object asserted(const Arguments& in) {
  const Value x = in.tensor(0);
  const Value broken = cast(map(Opcode::Not, {in.tensor(1)}), DType::I64);
  const Value checked = checked_with_note(in.tracer, broken, 1, std::string(kRequires) + to_string(in[2]));
  return make_tensor(where(equal(checked, number(checked, 0)), x, number(x, 0)));
}

Builtins tensor_functions() {
  return {
      {"tensor", "x, dtype = none", converted},
      {"_bitcast", "x, dtype",
       [](const Arguments& in) { return make_tensor(bitcast(in.tensor(0), in[1].to_dtype())); }},
      {"_iota", "count",
       [](const Arguments& in) { return make_tensor(iota(in.tracer.graph(), in[0].to_size())); }},
      {"_draw", "shape, normal",
       [](const Arguments& in) {
         return make_tensor(in.tracer.draw(new_shape(in.tracer.graph(), in[0]), in[1].to_bool()));
       }},
      {"broadcast_to", "x, shape",
       [](const Arguments& in) {
         return make_tensor(broadcast_to(in.tensor(0), new_shape(in.tracer.graph(), in[1])));
       }},
      {"reshape", "x, *shape",
       [](const Arguments& in) { return make_tensor(reshape(in.tensor(0), unwrapped(in[1]).to_sizes())); }},
      {"permute", "x, *axes",
       [](const Arguments& in) {
         return make_tensor(permute(in.tensor(0), unwrapped(in[1]).to_integers()));
       }},
      {"swapaxes", "x, axis1, axis2",
       [](const Arguments& in) {
         return make_tensor(transpose(in.tensor(0), in[1].to_integer(), in[2].to_integer()));
       }},
      {"concat", "tensors, axis = 0", joined},
      {"pad", "x, widths, value = 0", pad_tensor},
      {"detach", "x", detached},
      {"_asserted", "x, condition, rule", asserted},
  };
}

std::size_t variable_of(const Object& object) {
  const auto* tensor = object.as<Tensor>();
  if (tensor == nullptr || !tensor->variable) {
    fail_expected("a parameter or state", object);
  }
  return *tensor->variable;
}

Builtin declaring(const char* name, Tracer::Declaration::Role role) {
  return {name, "value, key = none, name = \"\"", [role](const Arguments& in) {
            const std::optional<std::size_t> key =
                in[1].is<None>() ? std::nullopt : std::optional(variable_of(in[1]));
            return Object{in.tracer.declare(in.tensor(0), {role, key, to_string(in[2])})};
          }};
}

/// For a variable that starts as a draw.
Object with_zero_row(const Arguments& in) {
  in.tracer.model().variables[variable_of(in[0])].fill.zero_row = in[1].to_integer();
  return in[0];
}

Object call_with_autocast(const Arguments& in) {
  if (!is_float(in[0].to_dtype())) {
    fail_expected("a float type", in[0]);
  }
  const std::optional<DType> outer = std::exchange(in.tracer.autocast(), in[0].to_dtype());
  Object result = in.call(in[1], in[2].to_list());
  in.tracer.autocast() = outer;
  return result;
}

Builtins model_functions() {
  using Role = Tracer::Declaration::Role;
  return {
      declaring("param", Role::Trained),
      declaring("buffer", Role::Weight),
      declaring("state", Role::State),
      {"_with_zero_row", "variable, row", with_zero_row},
      {"scan", "function, carry, xs, reverse = false, unroll = none", call_scan},
      {"custom_gradient", "forward, backward, *arguments", call_with_gradient},
      {"autocast", "dtype, function, *arguments", call_with_autocast},
      {"_autocast", "x",
       [](const Arguments& in) {
         return in[0].is<None>() ? in[0] : make_tensor(in.tracer.autocast(in.tensor(0)));
       }},
      {"assign", "variable, value",
       [](const Arguments& in) {
         in.tracer.assign(variable_of(in[0]), in[1]);
         return Object{};
       }},
      {"parameters", "model", [](const Arguments& in) { return make_list(in.tracer.parameters_of(in[0])); }},
      {"grad", "y, x", call_grad},
      {"external", "name, definition, *arguments", call_external},
      {"print", "*values", call_print},
      {"is_training", "", [](const Arguments& in) { return Object{in.tracer.training()}; }},
  };
}

Object range_of(const Arguments& in) {
  const std::int64_t start = in[1].is<None>() ? 0 : in[0].to_integer();
  const std::int64_t stop = in[in[1].is<None>() ? 0 : 1].to_integer();
  const std::int64_t step = in[2].to_integer();
  const std::int64_t count = -floor_divide(Size(start) - stop, step).constant();
  if (step == 0 || count > kMaxRange) {
    fail(ErrorCode::BadInput, "a range needs a step other than 0, and has at most {} items", kMaxRange);
  }
  Sizes items;
  for (std::int64_t index = 0; index < count; ++index) {
    items.emplace_back(start + index * step);
  }
  return make_list(items);
}

Object zipped(const Arguments& in) {
  const Objects& lists = in[0].to_list();
  std::vector<Objects> rows(lists.empty() ? 0 : lists[0].to_list().size());
  for (const Object& list : lists) {
    if (list.to_list().size() != rows.size()) {
      fail(ErrorCode::BadInput, "the lists have {} and {} items", rows.size(), list.to_list().size());
    }
    for (std::size_t index = 0; index < rows.size(); ++index) {
      rows[index].push_back(list.to_list()[index]);
    }
  }
  Objects items;
  for (Objects& row : rows) {
    items.push_back(make_list(std::move(row)));
  }
  return make_list(std::move(items));
}

Object length_of(const Arguments& in) {
  if (in[0].is<Tensor>() && in.tensor(0).rank() > 0) {
    return {in.tensor(0).shape()[0]};
  }
  return {Size(std::ssize(in[0].to_list()))};
}

Builtins plain_functions() {
  return {
      {"range", "start, stop = none, step = 1", range_of},
      {"zip", "*lists", zipped},
      {"len", "x", length_of, false},
      {"int", "x",
       [](const Arguments& in) {
         return in[0].is<Size>() ? in[0] : Object{Size(convert<std::int64_t>(in[0].to_real()))};
       }},
      {"get", "object, key, default = none",
       [](const Arguments& in) {
         if (!in[0].is<Instance>() && !in[0].is<None>()) {
           fail_expected("a module, an object from the config, or none", in[0]);
         }
         const Object* field =
             in[0].is<None>() ? nullptr : in[0].as<Instance>()->fields->find_here(to_string(in[1]));
         return field == nullptr || field->is<None>() ? in[2] : in.tracer.snapshot(*field);
       }},
      {"is_tensor", "x", [](const Arguments& in) { return Object{in[0].is<Tensor>()}; }, false},
      {"is_list", "x", [](const Arguments& in) { return Object{in[0].is<List>()}; }, false},
      {"is_floating_point", "x",
       [](const Arguments& in) {
         return Object{is_float(in[0].is<DType>() ? in[0].to_dtype() : in.tensor(0).type())};
       }},
      {"_is_fixed", "x",
       [](const Arguments& in) { return Object{!in[0].is<Size>() || in[0].to_size().is_constant()}; }},
      {"_bound", "size", [](const Arguments& in) { return Object{Size(in[0].to_size().range().upper)}; }},
      {"_axis", "axis, rank",
       [](const Arguments& in) {
         return Object{Size(checked_axis(in[0].to_integer(), in[1].to_integer()))};
       }},
  };
}

}  // namespace

const std::vector<Builtin>& builtins() {
  static const Builtins kAll = [] {
    Builtins all = plain_functions();
    std::ranges::move(tensor_functions(), std::back_inserter(all));
    std::ranges::move(model_functions(), std::back_inserter(all));
    std::ranges::move(indexing_and_layer_builtins(), std::back_inserter(all));
    std::ranges::move(training_builtins(), std::back_inserter(all));
    add_scalar_functions(all);
    add_reductions(all);
    return all;
  }();
  return kAll;
}

void bind_builtins(Scope& scope) {
  for (const Builtin& builtin : builtins()) {
    scope.bind(builtin.name, {&builtin});
  }
  for (int type = 0; type < kDTypeCount; ++type) {
    scope.bind(std::string(name_of(static_cast<DType>(type))), {static_cast<DType>(type)});
  }
  scope.bind("true", {true});
  scope.bind("false", {false});
  scope.bind("none", {});
  scope.bind("pi", {std::numbers::pi});
  scope.bind("inf", {std::numeric_limits<double>::infinity()});
  scope.bind("nan", {std::numeric_limits<double>::quiet_NaN()});
}

}  // namespace tape::compiler

// The builtins behind the library's indexing, collectives and composites.
#include <algorithm>

#include "compiler/composites/rules.h"
#include "compiler/frontends/tl/builtins.h"
#include "compiler/frontends/tl/operators.h"
#include "compiler/graph/collectives.h"
#include "compiler/graph/computed_sizes.h"

namespace tape::compiler {
namespace {

/// From the arguments (x, axis, index, ...).
Value checked_places(const Arguments& in) {
  const Value x = in.tensor(0);
  return checked_index(in.tensor(2), x.shape()[checked_axis(in[1].to_integer(), x.rank())]);
}

template <typename Write>
Builtin writing(const char* name, Write write) {
  return {name, "x, axis, index, src", [write](const Arguments& in) {
            const Value x = in.tensor(0);
            const Value places = checked_places(in);
            return make_tensor(write(x, in.tracer.to_value(in[3], x.type()), places,
                                     checked_axis(in[1].to_integer(), x.rank())));
          }};
}

Value added_to(Value x, Value values, Value places, std::int64_t axis) {
  values = broadcast_to(cast(values, x.type()),
                        with_size(x.shape(), axis, places.rank() == x.rank() ? places.shape()[axis] : 0));
  return scatter_add(values, places, axis, x.shape()[axis], x);
}

Object contraction(const Arguments& in) {
  if (!in[0].is<std::string>()) {
    fail_expected("an equation", in[0]);
  }
  Values operands;
  const Objects& given = in[1].to_list();
  // As in PyTorch, the operands may come as one list.
  const bool listed = given.size() == 1 && given[0].is<List>() &&
                      std::ranges::any_of(given[0].to_list(), &Object::is<Tensor>);
  for (const Object& operand : listed ? given[0].to_list() : given) {
    operands.push_back(in.tracer.autocast(in.tracer.to_value(operand)));
  }
  return make_tensor(einsum(to_string(in[0]), operands));
}

Attribute attribute_from(const Object& object) {
  if (const auto* flag = object.as<bool>()) {
    return Size(*flag ? 1 : 0);
  }
  if (object.is<std::string>() || object.is<DType>()) {
    return to_string(object);
  }
  if (object.is<List>()) {
    return object.to_sizes();
  }
  return object.is<Size>() ? Attribute(object.to_size()) : Attribute(object.to_real());
}

/// `_composite(name, [tensors], [attribute, value], ...)` gives the list of the op's results. A tensor or a
/// value that is `none` is left out.
Object composite_call(const Arguments& in) {
  Values inputs;
  for (const Object& input : in[1].to_list()) {
    if (!input.is<None>()) {
      inputs.push_back(in.tracer.to_value(input));
    }
  }
  Attributes attributes;
  for (const Object& entry : in[2].to_list()) {
    const Objects& pair = entry.to_list();
    if (pair.size() != 2) {
      fail_expected("a name and a value", entry);
    }
    if (!pair[1].is<None>()) {
      attributes.set(to_string(pair[0]), attribute_from(pair[1]));
    }
  }
  Objects results;
  std::ranges::transform(build_composite(to_string(in[0]), inputs, attributes), std::back_inserter(results),
                         make_tensor);
  return make_list(std::move(results));
}

Object averaged_list(const Arguments& in) {
  Values gradients;
  std::ranges::transform(in[0].to_list(), std::back_inserter(gradients),
                         [&](const Object& each) { return in.tracer.to_value(each); });
  Objects means;
  std::ranges::transform(averaged(gradients), std::back_inserter(means),
                         [](Value mean) { return make_tensor(mean); });
  return make_list(std::move(means));
}

Object sliced_along(const Arguments& in) {
  const auto bound = [&](std::size_t index) {
    return in[index].is<None>() ? std::nullopt : std::optional(in[index].to_size());
  };
  Objects indices(checked_axis(in[1].to_integer(), in.tensor(0).rank()), {Range{}});
  indices.push_back({Range{bound(2), bound(3), in[4].to_integer()}});
  return apply_index(in.tracer, make_tensor(in.tensor(0)), indices);
}

std::vector<Symbol>& symbols_of_function(Tracer& tracer) {
  if (!tracer.in_function()) {
    fail(ErrorCode::BadInput, "a size that depends on a tensor's values belongs in an exported function");
  }
  return tracer.model().symbols;
}

/// `_computed_size(count, most)` is a tensor of one integer as a size. `most` is a size that it never passes.
Object size_of_count(const Arguments& in) {
  const std::int64_t bound = in[1].is<None>() ? kMaxComputedSize : in[1].to_size().range().upper;
  return {computed_size(in.tensor(0), symbols_of_function(in.tracer), bound)};
}

/// With symbolic sizes, the caller must see to it that the elements exist.
Object strided(const Arguments& in) {
  const Value x = in.tensor(0);
  const std::int64_t axis = checked_axis(in[1].to_integer(), x.rank());
  const Size count = in[3].to_size();
  const Size start = count == 0 ? 0 : in[2].to_size();
  Axes steps(x.rank(), 1);
  steps[axis] = known_at_most(count, 1) ? 1 : in[4].to_integer();
  const Size last = start + (count - 1) * steps[axis];
  const Size& length = x.shape()[axis];
  const bool is_outside =
      known_at_most(minimum(start, last), -1) || known_at_most(length, maximum(start, last));
  if (known_at_most(count, -1) || (known_at_most(1, count) && is_outside)) {
    fail(ErrorCode::BadInput, "axis {} of {} does not have {} elements from {}", axis, describe(x),
         tape::to_string(count), tape::to_string(start));
  }
  return make_tensor(
      slice(x, with_size(Sizes(x.rank(), 0), axis, start), steps, with_size(x.shape(), axis, count)));
}

Windows windows_from(const Arguments& in) {
  return {in[1].to_integer(), in[3].to_integer(), in[4].to_integer()};
}

}  // namespace

std::vector<Builtin> indexing_and_layer_builtins() {
  return {
      {"_gather", "x, axis, index",
       [](const Arguments& in) {
         const Value places = checked_places(in);
         return make_tensor(gather(in.tensor(0), places, in[1].to_integer()));
       }},
      writing("_scatter_distinct", scatter),
      writing("_scatter_last", scatter_last),
      writing("_scatter_add", added_to),
      {"_window", "x, axis, size, step, dilation",
       [](const Arguments& in) {
         return make_tensor(window(in.tensor(0), in[2].to_size(), windows_from(in)));
       }},
      {"_fold", "x, axis, length, step, dilation",
       [](const Arguments& in) {
         return make_tensor(fold(in.tensor(0), in[2].to_size(), windows_from(in)));
       }},
      {"_search", "sorted, values, right",
       [](const Arguments& in) {
         const Value sorted = in.tensor(0);
         return make_tensor(search_sorted(sorted, in.tensor(1), in[2].to_bool()));
       }},
      {"_random_bits", "seed, position",
       [](const Arguments& in) {
         const Value seed = cast(in.tensor(0), DType::U64);
         return make_tensor(map(Opcode::RandomBits, {seed, cast(in.tensor(1), DType::U64)}));
       }},
      {"_computed_size", "count, most = none", size_of_count},
      {"_true_positions", "mask",
       [](const Arguments& in) {
         return make_tensor(true_positions(cast(in.tensor(0), DType::Bool), symbols_of_function(in.tracer)));
       }},
      {"ranks", "", [](const Arguments& in) { return Object{in.tracer.rank_size(RankSymbol::Count)}; }},
      {"rank", "", [](const Arguments& in) { return Object{in.tracer.rank_size(RankSymbol::Own)}; }},
      {"all_reduce", "x", [](const Arguments& in) { return make_tensor(all_reduce(in.tensor(0))); }},
      {"_broadcast_from", "x, root",
       [](const Arguments& in) {
         return make_tensor(broadcast_from(detach(in.tensor(0)), in[1].to_integer()));
       }},
      {"_all_gather", "x",
       [](const Arguments& in) {
         return make_tensor(all_gather(detach(in.tensor(0)), in.tracer.rank_size(RankSymbol::Count)));
       }},
      {"_shared_count", "count", [](const Arguments& in) { return make_tensor(shared_count(in.tensor(0))); }},
      {"_averaged", "gradients", averaged_list},
      {"einsum", "equation, *operands", contraction},
      {"_slice", "x, axis, start, stop, step", sliced_along},
      {"_strided", "x, axis, start, count, step", strided},
      {"_composite", "name, inputs, *attributes", composite_call},
  };
}

}  // namespace tape::compiler

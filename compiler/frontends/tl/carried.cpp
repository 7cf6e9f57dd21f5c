#include "compiler/frontends/tl/carried.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/builder.h"
#include "compiler/graph/unrolling.h"

namespace tape::compiler {
namespace {

bool is_leaf(const Object& object) { return object.is<Tensor>() || object.is_number(); }

bool is_same_object(const Object& left, const Object& right) {
  if (left.value.index() != right.value.index() || left.is<Tensor>() || left.is<List>()) {
    return false;
  }
  if (left.is<Closure>()) {
    return left.as<Closure>()->definition == right.as<Closure>()->definition &&
           left.as<Closure>()->scope == right.as<Closure>()->scope;
  }
  if (left.is<Instance>()) {
    return left.as<Instance>()->fields == right.as<Instance>()->fields;
  }
  return left.is<const Builtin*>() ? *left.as<const Builtin*>() == *right.as<const Builtin*>()
                                   : to_string(left) == to_string(right);
}

bool are_like_lists(const Object& left, const Object& right) {
  return left.is<List>() && right.is<List>() && left.to_list().size() == right.to_list().size();
}

/// Gives the form that the two share, with a Tensor wherever they may differ.
Object paired(Tracer& tracer, const Object& yes, const Object& no, std::pair<Values, Values>& leaves) {
  if (is_same_object(yes, no)) {
    return yes;
  }
  if (are_like_lists(yes, no)) {
    Objects items;
    for (const Object& item : yes.to_list()) {
      items.push_back(paired(tracer, item, no.to_list()[items.size()], leaves));
    }
    return make_list(std::move(items));
  }
  if (!is_leaf(yes) || !is_leaf(no)) {
    fail(ErrorCode::BadInput, "a condition that is known only at run time cannot choose between {} and {}",
         describe(yes), describe(no));
  }
  append_leaves(tracer, yes, leaves.first,
                no.is<Tensor>() || no.is<double>() ? make_tensor(tracer.to_value(no)) : Object());
  append_leaves(tracer, no, leaves.second, make_tensor(leaves.first.back()));
  if (leaves.first.back().tensor_type() != leaves.second.back().tensor_type()) {
    fail(ErrorCode::BadInput, "one branch gives {}, and the other {}", describe(leaves.first.back()),
         describe(leaves.second.back()));
  }
  return make_tensor(leaves.first.back());
}

Object with_replaced_leaves(const Object& object, std::span<const Value>& leaves, bool numbers_too) {
  if (object.is<List>()) {
    Objects items;
    for (const Object& item : object.to_list()) {
      items.push_back(with_replaced_leaves(item, leaves, numbers_too));
    }
    return make_list(std::move(items));
  }
  return object.is<Tensor>() || (numbers_too && object.is_number())
             ? make_tensor(std::exchange(leaves, leaves.subspan(1)).front())
             : object;
}

class Scanner {
 public:
  explicit Scanner(const Arguments& in) : in_(in) {
    append_leaves(in.tracer, in[1], start_);
    append_leaves(in.tracer, in[2], sequences_);
    const auto is_unlike = [&](Value each) {
      return each.rank() == 0 || each.shape()[0] != sequences_[0].shape()[0];
    };
    if (sequences_.empty() || std::ranges::any_of(sequences_, is_unlike)) {
      fail(ErrorCode::BadInput, "xs must be tensors whose first axes agree, not {}", describe(in[2]));
    }
  }

  Object run() {
    const Size& length = sequences_[0].shape()[0];
    const bool unroll = in_[4].is<None>() ? is_worth_unrolling(length) : in_[4].to_bool();
    const Values results = unroll && length != 0 ? unrolled(length) : looped();
    std::span<const Value> rest = results;
    const Object carry = with_leaves(in_[1], rest);
    return make_list({carry, with_leaves(item_form_, rest)});
  }

 private:
  /// From the carry's leaves and the items', gives the new carry's and the outputs'.
  Values turn(std::span<const Value> given) {
    const Object carry = with_leaves(in_[1], given);
    const Object returned = in_.call(in_[0], {carry, with_leaves(in_[2], given)});
    if (!returned.is<List>() || returned.to_list().size() != 2) {
      fail_expected("the function to return (carry, y)", returned);
    }
    Values leaves;
    append_leaves(in_.tracer, returned.to_list()[0], leaves, carry);
    item_form_ = returned.to_list()[1];
    append_leaves(in_.tracer, item_form_, leaves);
    return leaves;
  }

  Values unrolled(const Size& length) {
    // This throws unless the length is a constant.
    Object{length}.to_integer();
    return unrolled_scan(start_, sequences_, in_[3].to_bool(),
                         [&](const Values& given) { return turn(given); });
  }

  Values looped() {
    Tracer& tracer = in_.tracer;
    Values carried = tracer.variable_values();
    const std::size_t variables = carried.size();
    carried.insert(carried.end(), start_.begin(), start_.end());
    const Values results = scan(carried, sequences_, in_[3].to_bool(), [&](const Values& given) {
      tracer.set_variable_values(given);
      const Values own = turn(std::span(given).subspan(variables));
      Values after = tracer.variable_values();
      after.insert(after.end(), own.begin(), own.end());
      return after;
    });
    tracer.set_variable_values(results);
    return {results.begin() + static_cast<std::ptrdiff_t>(variables), results.end()};
  }

  const Arguments& in_;
  Values start_;
  Values sequences_;
  Object item_form_;
};

}  // namespace

void append_leaves(Tracer& tracer, const Object& object, Values& leaves, const Object& like) {
  if (is_leaf(object) && like.is<Tensor>() && (!object.is<Tensor>() || object.as<Tensor>()->weak) &&
      (is_float(tracer.to_value(like).type()) || !is_float(tracer.to_value(object).type()))) {
    const Value other = tracer.to_value(like);
    leaves.push_back(broadcast_to(tracer.to_value(object, other.type()), other.shape()));
  } else if (is_leaf(object) && (like.is<None>() || is_leaf(like))) {
    leaves.push_back(tracer.to_value(object));
  } else if (object.is<List>() && (like.is<None>() || are_like_lists(object, like))) {
    for (std::size_t index = 0; index < object.to_list().size(); ++index) {
      append_leaves(tracer, object.to_list()[index], leaves, like.is<None>() ? like : like.to_list()[index]);
    }
  } else if (!like.is<None>() && !is_same_object(object, like)) {
    fail(ErrorCode::BadInput, "what a loop carries must keep its form, and {} becomes {}", describe(like),
         describe(object));
  }
}

Object with_leaves(const Object& object, std::span<const Value>& leaves) {
  return with_replaced_leaves(object, leaves, true);
}

Value condition_from(Tracer& tracer, const Object& object) {
  const Value value = tracer.to_value(object);
  if (value.type() != DType::Bool || value.node().count() != 1) {
    fail(ErrorCode::BadInput,
         "a condition is one bool, not {}; any() and all() make one, and where() chooses for each element",
         describe(value));
  }
  return reshape(value, {});
}

Object choose(Tracer& tracer, const Object& condition, const std::function<Object()>& yes,
              const std::function<Object()>& no) {
  const Values before = tracer.variable_values();
  Object form;
  ++tracer.open_conditions();
  const Values results = branch(condition_from(tracer, condition), [&] {
    std::pair<Values, Values> leaves;
    const Object first = yes();
    leaves.first = tracer.variable_values();
    tracer.set_variable_values(before);
    const Object second = no();
    leaves.second = tracer.variable_values();
    form = paired(tracer, first, second, leaves);
    return leaves;
  });
  --tracer.open_conditions();
  tracer.set_variable_values(results);
  std::span<const Value> rest = std::span(results).subspan(before.size());
  return with_replaced_leaves(form, rest, false);
}

Object call_scan(const Arguments& in) { return Scanner(in).run(); }

Object call_with_gradient(const Arguments& in) {
  Values arguments;
  Objects tensors;
  for (const Object& argument : in[2].to_list()) {
    tensors.push_back(make_tensor(arguments.emplace_back(in.tracer.to_value(argument))));
  }
  const Value result = in.tracer.to_value(in.call(in[0], tensors));
  return make_tensor(with_gradient(result, arguments, [&](const Values& incoming) {
    tensors.insert(tensors.begin(), {make_tensor(incoming[0]), make_tensor(result)});
    const Object returned = call_without_effects(in, in[1], tensors, "a backward function");
    Values gradients;
    for (const Object& each : returned.is<List>() ? returned.to_list() : Objects{returned}) {
      const bool is_zero = each.is<None>() && gradients.size() < arguments.size();
      gradients.push_back(is_zero ? zeros(result.graph(), arguments[gradients.size()].tensor_type())
                                  : in.tracer.to_value(each));
    }
    return gradients;
  }));
}

}  // namespace tape::compiler

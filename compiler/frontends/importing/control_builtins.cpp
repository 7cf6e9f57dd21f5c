#include "compiler/frontends/importing/control_builtins.h"

#include <algorithm>

#include "compiler/frontends/tl/carried.h"
#include "compiler/graph/computed_sizes.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {
namespace {

/// What tracing has assumed and drawn up to some point.
class TracePoint {
 public:
  TracePoint(Tracer& tracer, Equations& equations)
      : tracer_(tracer),
        equations_(equations),
        equations_then_(equations),
        variables_(tracer.in_function() ? tracer.variable_values() : Values()),
        requirements_(tracer.graph().requirements.size()),
        binds_(tracer.graph().reusable_binds.size()) {}

  void restore() const {
    equations_ = equations_then_;
    tracer_.graph().requirements.resize(requirements_);
    tracer_.graph().reusable_binds.resize(binds_);
    if (tracer_.in_function()) {
      tracer_.variable_values();
      tracer_.set_variable_values(variables_);
    }
  }

  /// Makes what has been assumed since then depend on a symbol that only the present body binds. A run checks
  /// a requirement once its symbols are bound. This gives `condition`, in a form that needs that symbol.
  Value guarded(Value condition) const {
    Graph& graph = tracer_.graph();
    equations_ = equations_then_;
    if (graph.requirements.size() == requirements_) {
      return condition;
    }
    const Size guard = new_size(tracer_.model().symbols, 1);
    for (Requirement& requirement : std::span(graph.requirements).subspan(requirements_)) {
      requirement.size = requirement.size * guard;
    }
    return map(Opcode::And, {condition, cast(bind(guard, dimension(graph, 1)), DType::Bool)});
  }

 private:
  Tracer& tracer_;
  Equations& equations_;
  Equations equations_then_;
  Values variables_;
  std::size_t requirements_;
  std::size_t binds_;
};

/// Calls a function only for the form of its results, and forgets what it assumed.
Object rehearsed(Equations& equations, const Arguments& in) {
  const TracePoint before(in.tracer, equations);
  Object results = in.call(in[0], {in[1]});
  before.restore();
  return results;
}

/// `_branch(condition, yes, no, check)`. `yes` and `no` each take an empty list, and `check` the results of
/// both.
Object either_branch(Equations& equations, const Arguments& in) {
  Tracer& tracer = in.tracer;
  const Value condition = condition_from(tracer, in[0]);
  const Values variables = tracer.variable_values();
  Object form;
  const auto traced = [&](const Object& function) {
    tracer.set_variable_values(variables);
    const TracePoint before(tracer, equations);
    const Object results = in.call(function, {make_list(Objects())});
    Values values = tracer.variable_values();
    values.insert(values.begin(), before.guarded(condition));
    append_leaves(tracer, results, values, form);
    form = results;
    return values;
  };
  const Values results = resizing_branch(condition, tracer.model().symbols, [&] {
    Values first = traced(in[1]);
    const Object first_form = form;
    Values second = traced(in[2]);
    in.call(in[3], {first_form, form});
    return std::pair(std::move(first), std::move(second));
  });
  tracer.set_variable_values(results);
  std::span<const Value> rest = std::span(results).subspan(variables.size());
  return with_leaves(form, rest);
}

/// `_loop(carried, body)`. The first of the carried tensors is the condition, and the body takes and gives a
/// list of them all. It is traced again for as long as that shows further sizes that change.
class LoopTracer {
 public:
  LoopTracer(Equations& equations, const Arguments& in)
      : equations_(equations), in_(in), tracer_(in.tracer) {}

  Object run() {
    const Values start = gathered(in_[0]);
    std::ranges::transform(start, std::back_inserter(types_), &Value::tensor_type);
    while (true) {
      const TracePoint before(tracer_, equations_);
      const Sizes changing = changing_;
      Values end = resizing_loop(start, std::vector(types_), changing, [&](const Values& given) {
        Values after = gathered(in_.call(in_[1], {scattered(given)}));
        if (find_changes(after)) {
          return given;
        }
        after[0] = changing.empty() ? after[0] : before.guarded(after[0]);
        return with_own_sizes(std::move(after));
      });
      if (changing == changing_) {
        // What is required of the last sizes is not required of those on the way.
        return scattered(with_own_sizes(std::move(end)));
      }
      before.restore();
    }
  }

 private:
  /// The condition, the variables, and then the other carried values.
  Values gathered(const Object& carried) {
    Values own;
    append_leaves(tracer_, carried, own);
    Values all = tracer_.variable_values();
    all.insert(all.begin(), condition_from(tracer_, make_tensor(own.at(0))));
    all.insert(all.end(), own.begin() + 1, own.end());
    return all;
  }

  Object scattered(const Values& values) {
    tracer_.set_variable_values(std::span(values).subspan(1));
    Objects own = {make_tensor(values[0])};
    std::ranges::transform(std::span(values).subspan(1 + tracer_.variable_values().size()),
                           std::back_inserter(own), [](Value value) { return make_tensor(value); });
    return make_list(std::move(own));
  }

  bool is_changing(const Size& size) const { return std::ranges::count(changing_, size) > 0; }

  bool find_changes(const Values& after) {
    const std::size_t known = changing_.size();
    for (std::size_t slot = 0; slot < types_.size(); ++slot) {
      Sizes& shape = types_[slot].shape;
      if (after.size() != types_.size() || after[slot].type() != types_[slot].type ||
          after[slot].shape().size() != shape.size()) {
        fail(ErrorCode::BadInput, "only a loop that can be unrolled may change a type or a rank");
      }
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != after[slot].shape()[axis] && !is_changing(shape[axis])) {
          shape[axis] = changing_.emplace_back(new_size(tracer_.model().symbols));
        }
      }
    }
    return changing_.size() > known;
  }

  /// With a new symbol for each size that changes.
  Values with_own_sizes(Values values) {
    for (std::size_t slot = 0; slot < values.size(); ++slot) {
      Sizes shape = values[slot].shape();
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (is_changing(types_[slot].shape[axis])) {
          const Value size = dimension(tracer_.graph(), shape[axis]);
          bind(shape[axis] = new_size(tracer_.model().symbols), size);
        }
      }
      values[slot] = relabelled(values[slot], shape);
    }
    return values;
  }

  Equations& equations_;
  const Arguments& in_;
  Tracer& tracer_;
  std::vector<TensorType> types_;
  Sizes changing_;
};

}  // namespace

std::vector<Builtin> control_builtins(Equations& equations) {
  return {
      {"_rehearsed", "function, argument", std::bind_front(rehearsed, std::ref(equations))},
      {"_branch", "condition, yes, no, check", std::bind_front(either_branch, std::ref(equations))},
      {"_loop", "carried, body",
       [&equations](const Arguments& in) { return LoopTracer(equations, in).run(); }},
  };
}

}  // namespace tape::compiler

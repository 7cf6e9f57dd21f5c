// The gradients of the nodes that have bodies or several results.
#include <algorithm>

#include "compiler/composites/rules.h"
#include "compiler/graph/regions.h"
#include "compiler/passes/autodiff.h"
#include "compiler/passes/sparse_terms.h"

namespace tape::compiler {
namespace {

/// The gradients of the wanted arguments through `function`. Each is first made a node of its own, so that
/// arguments that are equal or related stay apart.
Values through(const Body& function, Values arguments, const Gradients& incoming,
               const std::vector<bool>& wanted) {
  Values varied;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    Value& argument = arguments[index];
    if (wanted[index]) {
      argument = alias(argument);
      varied.push_back(argument);
    }
  }
  return backpropagate(function(arguments), incoming, varied);
}

Gradients at_wanted(const Values& values, const std::vector<bool>& wanted) {
  Gradients all(wanted.size());
  for (std::size_t index = 0, next = 0; index < wanted.size(); ++index) {
    if (wanted[index]) {
      all[index] = values[next++];
    }
  }
  return all;
}

Body calling(Value whole, std::size_t body) {
  return [whole, body](const Values& arguments) {
    return inlined(whole.graph(), *whole.node().bodies[body], arguments);
  };
}

/// By the op's own rule if that applies, and otherwise through its decomposition.
Gradients composite_gradients(Value whole, const Gradients& incoming, const std::vector<bool>& wanted) {
  const Node& node = whole.node();
  const CompositeRules& rules = rules_of(node.name);
  if (rules.gradient != nullptr) {
    if (std::optional<Gradients> own = rules.gradient(whole, incoming, wanted)) {
      return std::move(*own);
    }
  }
  const Body decomposition = [&](const Values& inputs) { return decomposed_composite(node, inputs); };
  Gradients all = at_wanted(through(decomposition, whole.inputs(), incoming, wanted), wanted);
  // An input that the decomposition ignores gets no gradient. Zeros would cost a backward pass of their own.
  for (std::optional<Value>& gradient : all) {
    if (gradient && gradient->node().op == Op::Literal && gradient->node().value.bits == 0) {
      gradient.reset();
    }
  }
  return all;
}

/// The body runs again on copies of its inputs, which keeps common subexpression elimination from merging it
/// with the first run. Each copy waits for the incoming gradient, so that fusion cannot move the work
/// earlier.
Gradients recomputed_gradients(Value whole, Value incoming, std::vector<bool> wanted) {
  Values inputs = whole.inputs();
  for (Value& input : inputs) {
    if (input.node().op != Op::Variable || input.rank() == 0) {
      input = whole.graph().add({Op::Copy, input.type(), input.shape(), {input.id(), incoming.id()}});
    }
  }
  wanted[0] = false;
  return at_wanted(through(calling(whole, 0), inputs, {incoming}, wanted), wanted);
}

/// Runs the other way, and works each turn out again from what it started with. It carries the gradients of
/// the carried values and the totals for the captures, and stacks those of the items.
class ScanGradient {
 public:
  ScanGradient(Value whole, const Gradients& incoming, std::vector<bool> wanted)
      : whole_(whole),
        incoming_(incoming),
        wanted_(std::move(wanted)),
        carried_(whole.node().numbers[0]),
        items_end_(carried_ + whole.node().numbers[1]) {
    for (std::size_t index = 0; index < carried_; ++index) {
      wanted_[index] = is_float(whole.input(index).type());
    }
    for (const bool items : {false, true}) {
      for (std::size_t index = 0; index < wanted_.size(); ++index) {
        if (wanted_[index] && is_item(index) == items) {
          order_.push_back(index);
        }
      }
    }
  }

  Gradients run() {
    Values start;
    for (const std::size_t index : order_) {
      if (!is_item(index)) {
        start.push_back(index < carried_ && incoming_[index]
                            ? *incoming_[index]
                            : zeros(whole_.graph(), whole_.input(index).tensor_type()));
      }
    }
    Values sequences;
    for (std::size_t index = 0; index < items_end_; ++index) {
      sequences.push_back(index < carried_ ? result_of(whole_, incoming_.size() - carried_ + index)
                                           : whole_.input(index));
    }
    for (const std::optional<Value>& stacked : std::span(incoming_).subspan(carried_)) {
      if (stacked) {
        sequences.push_back(*stacked);
      }
    }
    const Values results = scan(start, sequences, whole_.node().numbers[2] == 0,
                                [&](const Values& given) { return turn(given, start.size()); });
    Gradients all(wanted_.size());
    for (std::size_t place = 0; place < order_.size(); ++place) {
      all[order_[place]] = results[place];
    }
    for (std::size_t next = order_.size(); const auto& [index, term] : deferred_) {
      all[index] = *all[index] + term.summed(results[next], results[next + 1]);
      next += 2;
    }
    return all;
  }

 private:
  bool is_item(std::size_t index) const { return index >= carried_ && index < items_end_; }

  Values turn(const Values& given, std::size_t totals) {
    Values arguments = whole_.inputs();
    std::copy_n(&given[totals], items_end_, arguments.begin());
    Gradients incoming(incoming_.size());
    for (std::size_t place = 0; place < totals && order_[place] < carried_; ++place) {
      incoming[order_[place]] = given[place];
    }
    for (std::size_t index = carried_, next = totals + items_end_; index < incoming.size(); ++index) {
      if (incoming_[index]) {
        incoming[index] = given[next++];
      }
    }
    const Gradients found = at_wanted(through(calling(whole_, 0), arguments, incoming, wanted_), wanted_);
    Values results;
    for (const std::size_t index : order_) {
      results.push_back(index >= items_end_ ? add_or_defer(index, given[results.size()], *found[index])
                                            : *found[index]);
    }
    for (const auto& [index, term] : deferred_) {
      std::ranges::copy(term.scattered.inputs(), std::back_inserter(results));
    }
    return results;
  }

  Value add_or_defer(std::size_t capture, Value total, Value gradient) {
    const Terms terms = terms_of(gradient);
    for (const SparseTerm& term : terms.sparse) {
      deferred_.emplace_back(capture, term);
    }
    return terms.dense ? total + *terms.dense : total;
  }

  Value whole_;
  const Gradients& incoming_;
  std::vector<bool> wanted_;
  std::size_t carried_;
  std::size_t items_end_;
  /// The inputs whose gradients the backward scan gives, in its order.
  std::vector<std::size_t> order_;
  /// The terms of the captures' gradients whose inputs it stacks after those.
  std::vector<std::pair<std::size_t, SparseTerm>> deferred_;
};

}  // namespace

Gradients input_gradients(Value whole, const Gradients& incoming, const std::vector<bool>& wanted) {
  const Node& node = whole.node();
  if (node.binds()) {
    fail(ErrorCode::BadInput, "a gradient cannot pass through a branch or a loop that changes a shape");
  }
  switch (node.op) {
    case Op::Custom: {
      if (node.numbers.empty()) {
        return recomputed_gradients(whole, *incoming[0], wanted);
      }
      Values arguments = whole.inputs();
      arguments[0] = *incoming[0];
      Gradients all(wanted.size());
      std::ranges::copy(calling(whole, 0)(arguments), all.begin() + 1);
      return all;
    }
    case Op::If: {
      const auto taken = [&](std::size_t body) {
        return through(calling(whole, body), whole.inputs(), incoming, wanted);
      };
      return at_wanted(branch(whole.input(), [&] { return std::pair{taken(0), taken(1)}; }), wanted);
    }
    case Op::Scan: return ScanGradient(whole, incoming, wanted).run();
    case Op::Composite: return composite_gradients(whole, incoming, wanted);
    default:
      fail(ErrorCode::BadInput,
           "a gradient cannot pass through `while`; use scan, or detach the loop's results");
  }
}

}  // namespace tape::compiler

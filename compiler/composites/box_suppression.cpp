#include "ops/definitions/composites/box_suppression.h"

#include "compiler/composites/rules.h"
#include "compiler/graph/regions.h"
#include "compiler/graph/searching.h"

namespace tape::compiler {
namespace {

Value coordinate(Value boxes, std::int64_t which) {
  return reshape(narrow(boxes, 2, which, 1), {boxes.shape()[0], boxes.shape()[1]});
}

Value area_of(Value boxes) {
  return (coordinate(boxes, 2) - coordinate(boxes, 0)) * (coordinate(boxes, 3) - coordinate(boxes, 1));
}

Value overlaps(Value boxes, Value other, Value threshold) {
  const auto shared_along = [&](std::int64_t axis) {
    return map(Opcode::Relu,
               {map(Opcode::Minimum, {coordinate(boxes, axis + 2), coordinate(other, axis + 2)}) -
                map(Opcode::Maximum, {coordinate(boxes, axis), coordinate(other, axis)})});
  };
  const Value shared = shared_along(0) * shared_along(1);
  return both(less(number(shared, 0), shared),
              less(threshold, shared / (area_of(boxes) + area_of(other) - shared)));
}

/// Each turn keeps the first candidate that is left in every row, and drops those that it overlaps.
Values decompose_box_suppression(const Node& /*node*/, const Values& inputs) {
  const Value boxes = inputs[0];
  const Value limit = inputs[3];
  Graph& graph = boxes.graph();
  const Value places = iota_along(graph, boxes.shape()[1], 1, 2);
  const auto goes_on = [&](Value left, Value turns) {
    return both(reshape(reduce(Opcode::ReduceMaximum, left, {0, 1}), {}), less(turns, limit));
  };
  const Value none = number(limit, 0);
  return {while_loop(
      {goes_on(inputs[1], none), none, inputs[1], zeros(graph, inputs[1].tensor_type())},
      [&](const Values& before) {
        const Value first = reduce(Opcode::ReduceMinimum,
                                   where(before[2], places, dimension(graph, boxes.shape()[1] - 1)), {1});
        const Value is_first = equal(places, first);
        const Value dropped =
            map(Opcode::Or, {is_first, overlaps(boxes, gather(boxes, unsqueeze(first, -1), 1), inputs[2])});
        const Value left = both(before[2], negated(dropped));
        return Values{goes_on(left, before[1] + 1), before[1] + 1, left,
                      map(Opcode::Or, {before[3], both(is_first, before[2])})};
      })[3]};
}

}  // namespace

std::vector<CompositeRules> box_suppression_rules() {
  return {{.name = kBoxSuppression, .decompose = decompose_box_suppression}};
}

}  // namespace tape::compiler

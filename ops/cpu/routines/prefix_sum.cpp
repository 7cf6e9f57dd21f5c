// Prefix sums of a dense [outer, length, inner] tensor. A task walks down some columns of one matrix.
#include "ops/definitions/composites/prefix_sum.h"

#include "ops/cpu/routine.h"
#include "ops/cpu/routines/column_sums.h"

namespace tape::cpu {
namespace {

template <typename Element>
class PrefixSumRoutine final : public Routine {
 public:
  PrefixSumRoutine(const Composite& composite, const Request& request)
      : reverse_(PrefixSumSettings::of(composite).reverse),
        shape_(PrefixSumSettings::of(composite).in_three_axes(request.shape_of(composite.inputs[0]))),
        terms_(request.dense(composite.inputs[0])),
        sums_(request.dense(composite.outputs[0])) {}

  void run(const RunContext& context) const override {
    const std::int64_t length = shape_[1];
    const std::int64_t inner = shape_[2];
    const std::int64_t bands = divide_rounding_up(inner, kSummedColumns);
    context.run_ranges(shape_[0] * bands, length * std::min(inner, kSummedColumns), [&](std::int64_t task) {
      const std::int64_t column = task % bands * kSummedColumns;
      const std::int64_t first = task / bands * length * inner + column;
      const Element* terms = terms_.in<Element>(context) + first;
      Element* sums = sums_.in<Element>(context) + first;
      // With one column, the constant lets the sum stay in a register.
      inner == 1 ? walk(ColumnSums<Element>(1), terms, sums)
                 : walk(ColumnSums<Element>(inner - column), terms, sums);
    });
  }

 private:
  [[gnu::always_inline]] void walk(ColumnSums<Element>&& running, const Element* terms, Element* sums) const {
    for (std::int64_t step = 0; step < shape_[1]; ++step) {
      const std::int64_t at = (reverse_ ? shape_[1] - 1 - step : step) * shape_[2];
      running.add(terms + at);
      running.store(sums + at);
    }
  }

  bool reverse_;
  std::array<std::int64_t, 3> shape_;
  DenseOperand terms_;
  DenseOperand sums_;
};

}  // namespace

Proposal propose_prefix_sum(const Request& request) {
  const Composite* composite = request.composite(kPrefixSum);
  if (composite == nullptr) {
    return Declined();
  }
  const auto of_type = [&](auto element) {
    return proposed<PrefixSumRoutine<decltype(element)>>(*composite, request);
  };
  return visit_summed(request.type_of(composite->inputs[0]), of_type);
}

}  // namespace tape::cpu

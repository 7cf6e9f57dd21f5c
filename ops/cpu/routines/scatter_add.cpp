// Sums at indices. A counting sort of each row of indices lists every place's values in their first order,
// and then each place is summed by one thread.
#include "ops/definitions/composites/scatter_add.h"

#include <numeric>

#include "ops/cpu/routine.h"
#include "ops/cpu/routines/column_sums.h"

namespace tape::cpu {
namespace {

template <typename Element>
class ScatterAddRoutine final : public Routine {
 public:
  ScatterAddRoutine(const Composite& composite, const Request& request)
      : shape_(request.shape_of(composite.outputs[0])),
        index_rows_(request.shape_of(composite.inputs[1])[0]),
        count_(request.shape_of(composite.inputs[1])[1]),
        values_(request.dense(composite.inputs[0])),
        indices_(request.dense(composite.inputs[1])),
        base_(composite.inputs.size() == 3 ? std::optional(request.dense(composite.inputs[2]))
                                           : std::nullopt),
        sums_(request.dense(composite.outputs[0])) {}

  Bytes workspace(int /*threads*/) const override { return bytes_of(DType::I64, {index_rows_, list_size()}); }

  void run(const RunContext& context) const override {
    const std::int64_t places = shape_[1];
    const std::int64_t columns = shape_[2];
    context.run_ranges(index_rows_, list_size(), [&](std::int64_t row) { list_values(context, row); });
    const std::int64_t cost = columns * (1 + count_ / std::max<std::int64_t>(places, 1));
    if (columns == 1) {
      const std::int64_t pieces = divide_rounding_up(places, kSummedColumns);
      return context.run_ranges(
          shape_[0] * pieces, cost * std::min(places, kSummedColumns),
          [&](std::int64_t item) { sum_numbers(context, item / pieces, item % pieces * kSummedColumns); });
    }
    context.run_ranges(shape_[0] * places, cost,
                       [&](std::int64_t item) { sum_place(context, item / places, item % places); });
  }

 private:
  /// A row's list has where each place's run starts, two more, and then the values' numbers.
  std::int64_t list_size() const { return shape_[1] + 2 + count_; }
  std::int64_t* list_of(const RunContext& context, std::int64_t row) const {
    return reinterpret_cast<std::int64_t*>(context.scratch) + row * list_size();
  }

  void list_values(const RunContext& context, std::int64_t row) const {
    const std::span indices(indices_.in<std::uint64_t>(context) + row * count_, count_);
    const auto places = static_cast<std::uint64_t>(shape_[1]);
    std::int64_t* const starts = list_of(context, row);
    std::int64_t* const order = starts + places + 2;
    std::fill(starts, order, 0);
    for (const std::uint64_t index : indices) {
      if (index < places) {
        ++starts[index + 2];
      }
    }
    // Entry p + 1 is now where place p starts. Filling its run moves it on to where place p + 1 does.
    std::partial_sum(starts, order, starts);
    for (std::int64_t number = 0; number < count_; ++number) {
      if (indices[number] < places) {
        order[starts[indices[number] + 1]++] = number;
      }
    }
  }

  /// The same as sum_place() for a run of places, when each value is one number.
  void sum_numbers(const RunContext& context, std::int64_t batch, std::int64_t first) const {
    using Sum = typename ColumnSums<Element>::Sum;
    const std::int64_t* const starts = list_of(context, index_rows_ == 1 ? 0 : batch);
    const std::int64_t* const order = starts + shape_[1] + 2;
    const Element* const values = values_.in<Element>(context) + batch * count_;
    const Element* const base = base_ ? base_->in<Element>(context) + batch * shape_[1] : nullptr;
    Element* const sums = sums_.in<Element>(context) + batch * shape_[1];
    for (std::int64_t place = first, end = std::min(first + kSummedColumns, shape_[1]); place < end;
         ++place) {
      Sum sum = 0;
      sum += base != nullptr ? convert<Sum>(base[place]) : 0;
      for (std::int64_t rank = starts[place]; rank < starts[place + 1]; ++rank) {
        sum += convert<Sum>(values[order[rank]]);
      }
      sums[place] = convert<Element>(sum);
    }
  }

  void sum_place(const RunContext& context, std::int64_t batch, std::int64_t place) const {
    const std::int64_t columns = shape_[2];
    const std::int64_t* const starts = list_of(context, index_rows_ == 1 ? 0 : batch);
    const std::int64_t* const order = starts + shape_[1] + 2;
    const std::int64_t first = (batch * shape_[1] + place) * columns;
    for (std::int64_t column = 0; column < columns; column += kSummedColumns) {
      ColumnSums<Element> sums(columns - column);
      if (base_) {
        sums.add(base_->in<Element>(context) + first + column);
      }
      for (std::int64_t rank = starts[place]; rank < starts[place + 1]; ++rank) {
        const Element* const values = values_.in<Element>(context) + batch * count_ * columns + column;
        // The rows lie anywhere, so one that is needed soon is asked for now.
        const Element* const soon = values + order[std::min(rank + 6, starts[shape_[1]] - 1)] * columns;
        for (Index at = 0; at < std::min(columns - column, kSummedColumns); at += 64 / sizeof(Element)) {
          __builtin_prefetch(soon + at);
        }
        sums.add(values + order[rank] * columns);
      }
      sums.store(sums_.in<Element>(context) + first + column);
    }
  }

  /// Of the sums: [batch, places, columns].
  Shape shape_;
  std::int64_t index_rows_;
  std::int64_t count_;
  DenseOperand values_;
  DenseOperand indices_;
  std::optional<DenseOperand> base_;
  DenseOperand sums_;
};

}  // namespace

Proposal propose_scatter_add(const Request& request) {
  const Composite* composite = request.composite(kScatterAdd);
  if (composite == nullptr) {
    return Declined();
  }
  const auto of_type = [&](auto element) {
    return proposed<ScatterAddRoutine<decltype(element)>>(*composite, request);
  };
  return visit_summed(request.type_of(composite->inputs[0]), of_type);
}

}  // namespace tape::cpu

// Plans radix_select.cuh, for thresholds and for a top_k whose k is large.
#include <algorithm>

#include "ops/cuda/kernels/sort/sort.h"
#include "ops/definitions/composites/threshold.h"

namespace tape::cuda {
namespace {

constexpr std::int64_t kSelectThreads = 512;
constexpr std::int64_t kSelectBits = 11;

/// Each row has 16 KB of bins for each pass.
Need bins_are_worth_it(const SortRows& rows) {
  return {rows.length > 8192 || rows.rows <= 256,
          "many short rows would need more memory for bins than for themselves"};
}

/// Adds the passes that settle every bit of each row's key. What follows them is the caller's to choose.
class RadixSelection {
 public:
  RadixSelection(SortRows rows, const PassArgument& amounts, const PassArgument& weights, PassList& passes)
      : rows_(std::move(rows)), passes_(passes), digits_(divide_rounding_up(rows_.key_bits, kSelectBits)) {
    constexpr std::int64_t kBatch = 8 * kSelectThreads;
    const std::int64_t blocks = std::int64_t{4} * passes.request().target.gpu.multiprocessors;
    const std::int64_t slice = std::min<std::int64_t>(
        divide_rounding_up(rows_.rows * rows_.length, blocks * kBatch) * kBatch, 1 << 16);
    slices_ = divide_rounding_up(rows_.length, slice);
    before_digit_ = {amounts, weights, slices_, slice};
    after_digit_ = {passes.reserve_zeroed((8 * digits_ * rows_.rows) << kSelectBits),
                    passes.reserve(16 * digits_ * rows_.rows), passes.reserve(8 * rows_.rows * slices_)};
    for (std::int64_t digit = 0; digit < digits_; ++digit) {
      add("count_bins", std::holds_alternative<View>(weights) ? ", true" : ", false", digit, slices_);
    }
  }

  void add_for_each_row(std::string_view function) const { add(function, "", digits_, 1); }
  void add_for_each_slice(std::string_view function) const { add(function, "", digits_, slices_); }

 private:
  void add(std::string_view function, const std::string& settings, std::int64_t digit,
           std::int64_t blocks_in_row) const {
    std::vector<PassArgument> arguments = before_digit_;
    arguments.emplace_back(digit);
    arguments.insert(arguments.end(), after_digit_.begin(), after_digit_.end());
    passes_.add(rows_.pass({"radix_select.cuh"}, function, settings, arguments, rows_.rows * blocks_in_row,
                           kSelectThreads));
  }

  SortRows rows_;
  PassList& passes_;
  std::int64_t digits_;
  std::int64_t slices_ = 0;
  std::vector<PassArgument> before_digit_;
  std::vector<PassArgument> after_digit_;
};

}  // namespace

Proposal propose_threshold(const Request& request) {
  const Composite* composite = request.composite(kThreshold);
  if (composite == nullptr) {
    return Declined();
  }
  const std::vector<View>& inputs = composite->inputs;
  SortRows rows = SortRows::of_elements(request, inputs[0], true);
  rows.values = composite->outputs[0];
  if (auto unmet = rows.objection() ? rows.objection() : first_unmet({bins_are_worth_it(rows)})) {
    return *unmet;
  }
  PassList passes(request);
  RadixSelection(rows, inputs[1], inputs.size() == 3 ? PassArgument(inputs[2]) : PassArgument(), passes)
      .add_for_each_row("write_threshold");
  return passes.finish();
}

/// Copies out the first k in their old order, and sorts only those.
Proposal propose_selected_top_k(const Request& request) {
  const OrDeclined<SortRows> rows = rows_to_sort(request, false);
  if (!rows) {
    return rows.declined();
  }
  if (auto unmet = first_unmet({{rows->length > 8192, "one block sorts a row of up to 8,192"},
                                {rows->kept <= rows->length / 3, "k is over a third of the row"}})) {
    return *unmet;
  }
  PassList passes(request);
  SortRows selecting = *rows;
  selecting.values = passes.reserve(rows->rows * rows->kept * rows->key_bits / 8);
  selecting.order = passes.reserve(rows->rows * rows->kept * 4);
  const RadixSelection selection(selecting, {}, {}, passes);
  selection.add_for_each_slice("count_kept");
  selection.add_for_each_slice("copy_kept");
  SortRows sorting = *rows;
  sorting.input = selecting.values;
  sorting.places = selecting.order;
  sorting.length = rows->kept;
  add_sort(sorting, passes);
  return passes.finish();
}

}  // namespace tape::cuda

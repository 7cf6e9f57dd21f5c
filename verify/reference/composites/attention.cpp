#include "ops/definitions/composites/attention.h"

#include <algorithm>
#include <cmath>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

/// The work for one query of one head.
class Query {
 public:
  Query(const Node& node, const CellInputs& inputs, const Shape& at)
      : inputs_(inputs),
        scale_(AttentionSettings::of(node.attributes).scale),
        batch_(at[0]),
        position_(at[1]),
        head_(at[2]),
        key_head_(head_ / (inputs[0].shape[2] / inputs[1].shape[2])) {
    const AttentionSettings settings = AttentionSettings::of(node.attributes);
    std::int64_t seen = settings.lengths ? static_cast<std::int64_t>(inputs[*settings.lengths].cells[batch_])
                                         : inputs[1].shape[1];
    if (settings.causal) {
      seen = settings.lengths ? seen - (inputs[0].shape[1] - 1 - position_) : std::min(seen, position_ + 1);
    }
    double top = -HUGE_VAL;
    for (std::int64_t key = 0; key < seen; ++key) {
      const double bias =
          settings.bias ? std::bit_cast<double>(row_at(inputs[*settings.bias], batch_, head_, position_)[key])
                        : 0;
      shares_.push_back(scale_ * dot_cells(own(inputs[0]), of_key(inputs[1], key), inputs[0].shape[3]) +
                        bias);
      top = std::max(top, shares_.back());
    }
    double total = 0;
    for (double& share : shares_) {
      total += share = std::exp(share - top);
    }
    for (double& share : shares_) {
      share /= total;
    }
    log_total_ = top + std::log(total);
  }

  void forward(const std::vector<Dense<Cell>>& results) const {
    for (std::int64_t key = 0; key < std::ssize(shares_); ++key) {
      add_scaled(own(results[0]), shares_[key], of_key(inputs_[2], key), inputs_[2].shape[3]);
    }
    *row_at(results[1], batch_, head_, position_) = std::bit_cast<Cell>(log_total_);
  }

  void backward(const std::vector<Dense<Cell>>& results) const {
    const Cell* incoming = own(inputs_.back());
    const auto of_share = [&](std::int64_t key) {
      return dot_cells(incoming, of_key(inputs_[2], key), inputs_[2].shape[3]);
    };
    double mean = 0;
    for (std::int64_t key = 0; key < std::ssize(shares_); ++key) {
      mean += shares_[key] * of_share(key);
    }
    for (std::int64_t key = 0; key < std::ssize(shares_); ++key) {
      const double of_product = scale_ * shares_[key] * (of_share(key) - mean);
      add_scaled(own(results[0]), of_product, of_key(inputs_[1], key), inputs_[0].shape[3]);
      add_scaled(of_key(results[1], key), of_product, own(inputs_[0]), inputs_[0].shape[3]);
      add_scaled(of_key(results[2], key), shares_[key], incoming, inputs_[2].shape[3]);
    }
  }

 private:
  template <typename Item>
  Item* own(const Dense<Item>& tensor) const {
    return row_at(tensor, batch_, position_, head_);
  }
  template <typename Item>
  Item* of_key(const Dense<Item>& tensor, std::int64_t key) const {
    return row_at(tensor, batch_, key, key_head_);
  }

  const CellInputs& inputs_;
  double scale_;
  std::int64_t batch_;
  std::int64_t position_;
  std::int64_t head_;
  std::int64_t key_head_;
  std::vector<double> shares_;
  double log_total_ = 0;
};

void attend(const CompositeCall& call) {
  const Shape queries(call.inputs[0].shape.begin(), call.inputs[0].shape.end() - 1);
  for (std::int64_t index = 0; index < count_of(queries); ++index) {
    const Query query(call.node, call.inputs, position_of(index, queries));
    if (call.node.name == kAttention) {
      query.forward(call.results);
    } else {
      query.backward(call.results);
    }
  }
}

}  // namespace

std::vector<CompositeReference> attention_references() {
  return {{kAttention, attend}, {kAttentionGradient, attend}};
}

}  // namespace tape::compiler

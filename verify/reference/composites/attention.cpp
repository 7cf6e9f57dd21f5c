#include "ops/definitions/composites/layers/attention.h"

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
    const std::int64_t causal_end =
        settings.lengths ? seen - (inputs[0].shape[1] - 1 - position_) : position_ + 1;
    seen = settings.causal ? std::min(seen, causal_end) : seen;
    first_ = settings.window > 0 ? std::max<std::int64_t>(causal_end - settings.window, 0) : 0;
    shares_.resize(std::clamp<std::int64_t>(seen, 0, first_));
    double top = -HUGE_VAL;
    for (std::int64_t key = first_; key < seen; ++key) {
      const double bias =
          settings.bias ? std::bit_cast<double>(row_at(inputs[*settings.bias], batch_, head_, position_)[key])
                        : 0;
      const double score = scale_ * dot_cells(own(inputs[0]), of_key(inputs[1], key), inputs[0].shape[3]);
      shares_.push_back(
          (settings.softcap > 0 ? settings.softcap * std::tanh(score / settings.softcap) : score) + bias);
      top = std::max(top, shares_.back());
    }
    double total = 0;
    for (std::int64_t key = first_; key < seen; ++key) {
      total += shares_[key] = std::exp(shares_[key] - top);
    }
    for (double& share : shares_) {
      share /= total;
    }
    kept_.assign(shares_.size(), 1);
    for (std::uint32_t key = 0; settings.noise && key < kept_.size(); ++key) {
      const Dense<const Cell>& noise = inputs[*settings.noise];
      auto bits = static_cast<std::uint32_t>(
                      noise.cells[(batch_ * noise.shape[1] + head_) * noise.shape[2] + position_]) +
                  key * DropoutHash::kStep;
      for (const auto& [shift, factor] : DropoutHash::kRounds) {
        bits = (bits ^ bits >> shift) * factor;
      }
      kept_[key] = bits >= settings.drop_below() ? 1 / (1 - settings.dropout) : 0;
    }
    log_total_ = top + std::log(total);
  }

  void forward(const std::vector<Dense<Cell>>& results) const {
    for (std::int64_t key = first_; key < std::ssize(shares_); ++key) {
      add_scaled(own(results[0]), shares_[key] * kept_[key], of_key(inputs_[2], key), inputs_[2].shape[3]);
    }
    *row_at(results[1], batch_, head_, position_) = std::bit_cast<Cell>(log_total_);
  }

  void backward(const std::vector<Dense<Cell>>& results) const {
    const Cell* incoming = own(inputs_.back());
    const auto of_share = [&](std::int64_t key) {
      return kept_[key] * dot_cells(incoming, of_key(inputs_[2], key), inputs_[2].shape[3]);
    };
    double mean = 0;
    for (std::int64_t key = first_; key < std::ssize(shares_); ++key) {
      mean += shares_[key] * of_share(key);
    }
    for (std::int64_t key = first_; key < std::ssize(shares_); ++key) {
      const double of_product = scale_ * shares_[key] * (of_share(key) - mean);
      add_scaled(own(results[0]), of_product, of_key(inputs_[1], key), inputs_[0].shape[3]);
      add_scaled(of_key(results[1], key), of_product, own(inputs_[0]), inputs_[0].shape[3]);
      add_scaled(of_key(results[2], key), shares_[key] * kept_[key], incoming, inputs_[2].shape[3]);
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
  /// The first key that it sees.
  std::int64_t first_ = 0;
  /// By key. Dropout multiplies each share by its factor in `kept_`.
  std::vector<double> shares_;
  std::vector<double> kept_;
  double log_total_ = 0;
};

void attend(const CompositeCall& call) {
  const Shape queries(call.inputs[0].shape.begin(), call.inputs[0].shape.end() - 1);
  for (std::int64_t index = 0; index < count_of(queries); ++index) {
    const Query query(call.node, call.inputs, position_of(index, queries));
    if (call.node.name != kAttentionGradient) {
      query.forward(call.results);
    } else {
      query.backward(call.results);
    }
  }
}

}  // namespace

std::vector<CompositeReference> attention_references() {
  return {{kAttention, attend}, {kCappedAttention, attend}, {kAttentionGradient, attend}};
}

}  // namespace tape::compiler

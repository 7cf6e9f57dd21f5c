#include <algorithm>
#include <cmath>

#include "ops/definitions/composites.h"
#include "verify/reference/reference_loops.h"

namespace tape::compiler {
namespace {

using Index = std::int64_t;

template <typename Item>
Item* row_at(const Dense<Item>& tensor, Index first, Index second, Index third) {
  return tensor.cells + ((first * tensor.shape[1] + second) * tensor.shape[2] + third) * tensor.shape[3];
}

double dot(const Cell* left, const Cell* right, Index count) {
  double total = 0;
  for (Index index = 0; index < count; ++index) {
    total += std::bit_cast<double>(left[index]) * std::bit_cast<double>(right[index]);
  }
  return total;
}

void add_scaled(Cell* to, double scale, const Cell* from, Index count) {
  for (Index index = 0; index < count; ++index) {
    to[index] =
        std::bit_cast<Cell>(std::bit_cast<double>(to[index]) + scale * std::bit_cast<double>(from[index]));
  }
}

/// All three kinds visit the same triples of an output channel's pixel, a tap of its filter, and an input
/// pixel.
void convolve(const Node& node, const CellInputs& inputs, const Dense<Cell>& output) {
  const ConvolutionSettings settings = ConvolutionSettings::of(node.numbers);
  const ConvolutionRoles roles = ConvolutionRoles::of(node.kind);
  const CellInputs tensors = {inputs[0], inputs[1], {output.shape, output.cells}};
  const Dense<const Cell>& images = tensors[roles.images];
  const Dense<const Cell>& weights = tensors[roles.weights];
  const Dense<const Cell>& result = tensors[roles.result];
  const Index channels = weights.shape[3];
  const auto writable = [&](const Cell* cell) { return output.cells + (cell - output.cells); };
  for (Index index = 0, count = count_of(result.shape); index < count; ++index) {
    const Shape at = position_of(index, result.shape);
    const Index group = at[3] / (weights.shape[0] / settings.groups);
    for (Index tap = 0; tap < weights.shape[1] * weights.shape[2]; ++tap) {
      const Index row =
          at[1] * settings.strides[0] - settings.paddings[0] + tap / weights.shape[2] * settings.dilations[0];
      const Index column =
          at[2] * settings.strides[1] - settings.paddings[1] + tap % weights.shape[2] * settings.dilations[1];
      if (row < 0 || row >= images.shape[1] || column < 0 || column >= images.shape[2]) {
        continue;
      }
      const Cell* pixel = row_at(images, at[0], row, column) + group * channels;
      const Cell* filter = row_at(weights, at[3], 0, tap);
      const auto own = std::bit_cast<double>(result.cells[index]);
      if (node.kind == CompositeKind::Convolution) {
        output.cells[index] = std::bit_cast<Cell>(own + dot(pixel, filter, channels));
      } else if (node.kind == CompositeKind::ConvolutionInputGradient) {
        add_scaled(writable(pixel), own, filter, channels);
      } else {
        add_scaled(writable(filter), own, pixel, channels);
      }
    }
  }
}

/// The work for one query of one head.
class Query {
 public:
  Query(const Node& node, const CellInputs& inputs, const Shape& at)
      : inputs_(inputs),
        scale_(node.value.as<double>()),
        batch_(at[0]),
        position_(at[1]),
        head_(at[2]),
        key_head_(head_ / (inputs[0].shape[2] / inputs[1].shape[2])) {
    const AttentionSettings settings = AttentionSettings::of(node.numbers);
    Index seen =
        settings.lengths ? static_cast<Index>(inputs[*settings.lengths].cells[batch_]) : inputs[1].shape[1];
    if (settings.causal) {
      seen = settings.lengths ? seen - (inputs[0].shape[1] - 1 - position_) : std::min(seen, position_ + 1);
    }
    double top = -HUGE_VAL;
    for (Index key = 0; key < seen; ++key) {
      const double bias =
          settings.bias ? std::bit_cast<double>(row_at(inputs[*settings.bias], batch_, head_, position_)[key])
                        : 0;
      shares_.push_back(scale_ * dot(own(inputs[0]), of_key(inputs[1], key), inputs[0].shape[3]) + bias);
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
    for (Index key = 0; key < std::ssize(shares_); ++key) {
      add_scaled(own(results[0]), shares_[key], of_key(inputs_[2], key), inputs_[2].shape[3]);
    }
    *row_at(results[1], batch_, head_, position_) = std::bit_cast<Cell>(log_total_);
  }

  void backward(const std::vector<Dense<Cell>>& results) const {
    const Cell* incoming = own(inputs_.back());
    const auto of_share = [&](Index key) {
      return dot(incoming, of_key(inputs_[2], key), inputs_[2].shape[3]);
    };
    double mean = 0;
    for (Index key = 0; key < std::ssize(shares_); ++key) {
      mean += shares_[key] * of_share(key);
    }
    for (Index key = 0; key < std::ssize(shares_); ++key) {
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
  Item* of_key(const Dense<Item>& tensor, Index key) const {
    return row_at(tensor, batch_, key, key_head_);
  }

  const CellInputs& inputs_;
  double scale_;
  Index batch_;
  Index position_;
  Index head_;
  Index key_head_;
  std::vector<double> shares_;
  double log_total_ = 0;
};

}  // namespace

void reference_layer(const Node& node, const CellInputs& inputs, const std::vector<Dense<Cell>>& results) {
  if (is_collective(node.kind)) {
    for (std::size_t index = 0; index < results.size(); ++index) {
      std::copy_n(inputs[index].cells, count_of(inputs[index].shape), results[index].cells);
    }
    return;
  }
  if (!is_attention(node.kind)) {
    convolve(node, inputs, results[0]);
    return;
  }
  const Shape queries(inputs[0].shape.begin(), inputs[0].shape.end() - 1);
  for (Index index = 0; index < count_of(queries); ++index) {
    const Query query(node, inputs, position_of(index, queries));
    if (node.kind == CompositeKind::Attention) {
      query.forward(results);
    } else {
      query.backward(results);
    }
  }
}

}  // namespace tape::compiler

#include "ops/definitions/composites/layers/paged_attention.h"

#include <algorithm>
#include <cmath>

#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

std::vector<std::int64_t> visible_slots(const CompositeCall& call, std::int64_t token) {
  const PagedAttentionSettings settings = PagedAttentionSettings::of(call.node.attributes);
  const Dense<const Cell>& table = call.inputs[3];
  const Cell* pages = table.cells + static_cast<std::int64_t>(call.inputs[4].cells[token]) * table.shape[1];
  const auto position = static_cast<std::int64_t>(call.inputs[5].cells[token]);
  std::vector<std::int64_t> slots;
  for (std::int64_t key = settings.first_key(position); key <= position; ++key) {
    slots.push_back(static_cast<std::int64_t>(pages[key / settings.page_size]) * settings.page_size +
                    key % settings.page_size);
  }
  return slots;
}

void attend_to_pages(const CompositeCall& call) {
  const PagedAttentionSettings settings = PagedAttentionSettings::of(call.node.attributes);
  const auto row = [](const auto& tensor, std::int64_t first, std::int64_t second) {
    return tensor.cells + (first * tensor.shape[1] + second) * tensor.shape[2];
  };
  const Shape& shape = call.inputs[0].shape;
  for (std::int64_t token = 0; token < shape[0]; ++token) {
    const std::vector<std::int64_t> slots = visible_slots(call, token);
    for (std::int64_t head = 0; head < shape[1]; ++head) {
      const std::int64_t key_head = head / (shape[1] / call.inputs[1].shape[0]);
      std::vector<double> shares;
      for (const std::int64_t slot : slots) {
        const double score = settings.scale * dot_cells(row(call.inputs[0], token, head),
                                                        row(call.inputs[1], key_head, slot), shape[2]);
        shares.push_back(settings.softcap > 0 ? settings.softcap * std::tanh(score / settings.softcap)
                                              : score);
      }
      const double top = std::ranges::max(shares);
      double total = 0;
      for (double& share : shares) {
        total += share = std::exp(share - top);
      }
      for (std::size_t key = 0; key < slots.size(); ++key) {
        add_scaled(row(call.results[0], token, head), shares[key] / total,
                   row(call.inputs[2], key_head, slots[key]), call.inputs[2].shape[2]);
      }
    }
  }
}

}  // namespace

std::vector<CompositeReference> paged_attention_references() { return {{kPagedAttention, attend_to_pages}}; }

}  // namespace tape::compiler

// Causal attention for the tokens of many sequences, whose keys and values lie in pages of one pool.
//
// Queries are [tokens, heads, size]. Keys and values are [key heads, slots, size], so one head's part of a
// page is contiguous. Each key head serves a run of query heads. The page table is I32 [sequences, pages],
// and each token has an I32 sequence and position. Key k of sequence s lies in the slot `table[s][k /
// page_size] * page_size + k % page_size`. A token sees the keys up to its own position, or the last `window`
// of those. What other slots hold never matters. An index out of range gives an undefined result, but reads
// nothing outside the tensors.
//
// A token's result must not depend on the other tokens, or on which pages hold its keys. So a kernel cuts the
// keys into slices at fixed positions, and joins the slices in order by their maxima and sums. A split-KV
// kernel may give each slice to a thread block, as long as the slices' length does not follow from the batch.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (queries, keys, values, page table, sequences, positions) -> ([tokens, heads, the values' size]), all
/// dense.
inline constexpr std::string_view kPagedAttention = "paged_attention";

struct PagedAttentionSettings {
  double scale = 1;
  std::int64_t page_size = 1;
  /// Each is 0 if there is none.
  std::int64_t window = 0;
  /// A scaled score becomes `softcap * tanh(score / softcap)`.
  double softcap = 0;

  static PagedAttentionSettings of(const Attributes& attributes);

  std::int64_t first_key(std::int64_t position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }
};

}  // namespace tape

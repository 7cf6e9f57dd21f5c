// Scaled dot-product attention, and its gradient.
//
// Queries, keys and values are [batch, positions, heads, size]. Keys and values may have fewer heads, each of
// which serves a run of query heads. The bias, [batch, heads, queries, keys], is added to the scaled scores.
// The lengths, I32 [batch], count the valid keys. With them, a causal mask lines the last query up with the
// last valid key; without, the first with the first. The result for a query that sees no key is not defined.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (queries, keys, values, [bias], [lengths]) -> (result, [logsumexp]). The logsumexp of the scores is
/// [batch, heads, queries, 1], in the compute type.
inline constexpr std::string_view kAttention = "attention";
/// (attention's inputs, result, logsumexp, the result's gradient) -> (the queries', keys' and values')
inline constexpr std::string_view kAttentionGradient = "attention_gradient";

inline bool is_attention(std::string_view name) { return name == kAttention || name == kAttentionGradient; }

struct AttentionSettings {
  double scale = 1;
  bool causal = false;
  /// Where the optional inputs are.
  std::optional<std::size_t> bias = {};
  std::optional<std::size_t> lengths = {};
  /// The number of forward inputs. A gradient's result, logsumexp and result's gradient follow them.
  std::size_t inputs = 3;

  static AttentionSettings of(const Attributes& attributes);
  static AttentionSettings of(const Composite& composite) { return of(composite.attributes); }
  Attributes attributes() const;
};

/// Throws unless queries, keys and values agree.
void check_attention_shapes(const Sizes& queries, const Sizes& keys, const Sizes& values);

}  // namespace tape

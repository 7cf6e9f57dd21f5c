// Scaled dot-product attention, and its gradient.
//
// Queries, keys and values are [batch, positions, heads, size]. Keys and values may have fewer heads, each of
// which serves a run of query heads. The bias, [batch, heads, queries, keys], is added to the scaled scores.
// The lengths, I32 [batch], count the valid keys. With them, a causal mask lines the last query up with the
// last valid key; without, the first with the first. The result for a query that sees no key is not defined.
// A window of w hides all but the last w of the keys that a causal query sees.
//
// With dropout, the noise is U32 [batch, heads, queries], and a query's weight for key k is kept if
// `hash(noise + k * kStep) >= dropout * 2^32`. The mask is then never stored, and any kernel can recompute
// it.
#pragma once

#include <array>

#include "ops/definitions/op_definition.h"

namespace tape {

/// (queries, keys, values, [bias], [lengths], [noise]) -> (result, [logsumexp]). The logsumexp of the scores
/// is [batch, heads, queries, 1], in the compute type.
inline constexpr std::string_view kAttention = "attention";
/// (attention's inputs, result, logsumexp, the result's gradient) -> (the queries', keys' and values')
inline constexpr std::string_view kAttentionGradient = "attention_gradient";

/// As attention, but a scaled score s becomes softcap * tanh(s / softcap) before the bias is added. It has a
/// name of its own, so that no kernel of plain attention takes it.
inline constexpr std::string_view kCappedAttention = "capped_attention";

inline bool is_attention(std::string_view name) { return name == kAttention || name == kAttentionGradient; }

/// Two rounds of `bits = (bits ^ bits >> shift) * factor`, with the constants of Chris Wellons's lowbias32.
struct DropoutHash {
  static constexpr std::uint32_t kStep = 0x9e3779b9;
  static constexpr std::array<std::pair<std::uint32_t, std::uint32_t>, 2> kRounds = {
      {{16, 0x7feb352d}, {15, 0x846ca68b}}};
};

struct AttentionSettings {
  double scale = 1;
  bool causal = false;
  /// Each is 0 if there is none.
  std::int64_t window = 0;
  double dropout = 0;
  double softcap = 0;
  /// Where the optional inputs are.
  std::optional<std::size_t> bias = {};
  std::optional<std::size_t> lengths = {};
  std::optional<std::size_t> noise = {};
  /// The number of forward inputs. A gradient's result, logsumexp and result's gradient follow them.
  std::size_t inputs = 3;

  static AttentionSettings of(const Attributes& attributes);
  static AttentionSettings of(const Composite& composite) { return of(composite.attributes); }
  Attributes attributes() const;

  std::uint32_t drop_below() const { return static_cast<std::uint32_t>(dropout * 0x1p32); }
};

/// Throws unless queries, keys and values agree.
void check_attention_shapes(const Sizes& queries, const Sizes& keys, const Sizes& values);

}  // namespace tape

#include "ops/definitions/composites/layers/paged_attention.h"

#include <cmath>

namespace tape {
namespace {

OpResults paged_attention_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), 6);
  PagedAttentionSettings::of(attributes);
  const auto& [type, queries] = inputs[0];
  const Sizes& keys = inputs[1].shape;
  const Sizes& values = inputs[2].shape;
  if (!is_float(type) || queries.size() != 3 || values.size() != 3 || inputs[2].type != type ||
      inputs[1] != TensorType{type, {values[0], values[1], queries[2]}} ||
      !exact_quotient(queries[1], keys[0])) {
    fail(ErrorCode::BadInput,
         "it needs floats of one type, as queries [tokens, heads, size] and keys and values [key heads, "
         "slots, "
         "size], not {}",
         to_string(TensorTypes(inputs.begin(), inputs.begin() + 3)));
  }
  const TensorType for_each_token{DType::I32, {queries[0]}};
  if (inputs[3].type != DType::I32 || inputs[3].shape.size() != 2 || inputs[4] != for_each_token ||
      inputs[5] != for_each_token) {
    fail(ErrorCode::BadInput,
         "it needs an i32 page table [sequences, pages], and an i32 sequence and position for each token, "
         "not {}",
         to_string(TensorTypes(inputs.begin() + 3, inputs.end())));
  }
  return {{{type, {queries[0], queries[1], values[2]}}}};
}

}  // namespace

PagedAttentionSettings PagedAttentionSettings::of(const Attributes& attributes) {
  constexpr std::int64_t kLargest = 1 << 30;
  const PagedAttentionSettings settings{attributes.real("scale"), attributes.integer("page_size"),
                                        attributes.has("window") ? attributes.integer("window") : 0,
                                        attributes.has("softcap") ? attributes.real("softcap") : 0};
  if (settings.page_size < 1 || settings.window < (attributes.has("window") ? 1 : 0) ||
      settings.page_size > kLargest || settings.window > kLargest) {
    fail(ErrorCode::BadInput, "the page size and any window must be from 1 to 2^30");
  }
  if (attributes.has("softcap") && (!std::isfinite(settings.softcap) || settings.softcap <= 0)) {
    fail(ErrorCode::BadInput, "the softcap must be above 0, not {}", settings.softcap);
  }
  return settings;
}

std::vector<OpDefinition> paged_attention_definitions() {
  return {{.name = kPagedAttention,
           .attributes = {"scale", "page_size", "window", "softcap"},
           .results = paged_attention_results}};
}

}  // namespace tape

#include <algorithm>

#include "ops/composites.h"
#include "vm/validator.h"

namespace tape {
namespace {

using Signature = std::vector<std::pair<DType, Sizes>>;

/// What the views must be, given the first few.
Signature convolution_signature(const Composite& composite, Signature given) {
  const ConvolutionRoles roles = ConvolutionRoles::of(composite.kind);
  given.resize(3);
  given[roles.result].second = ConvolutionSettings::of(composite.numbers)
                                   .result_shape(given[roles.images].second, given[roles.weights].second);
  given[1].first = given[2].first = given[0].first;
  return given;
}

Signature attention_signature(const Composite& composite, const Signature& given) {
  const AttentionSettings settings = AttentionSettings::of(composite.numbers);
  const auto& [type, queries] = given[0];
  const Sizes& keys = given[1].second;
  const Sizes& values = given[2].second;
  check_attention_shapes(queries, keys, values);
  Signature wanted = {{type, queries}, {type, keys}, {type, values}};
  if (settings.bias) {
    wanted.push_back({type, {queries[0], queries[2], queries[1], keys[1]}});
  }
  if (settings.lengths) {
    wanted.push_back({DType::I32, {queries[0]}});
  }
  const Sizes result = {queries[0], queries[1], queries[2], values[3]};
  wanted.emplace_back(type, result);
  if (composite.outputs.size() > 1) {
    wanted.push_back({compute_type(type), {queries[0], queries[2], queries[1], 1}});
  }
  if (composite.kind == CompositeKind::AttentionGradient) {
    wanted.insert(wanted.end(), {{type, result}, {type, queries}, {type, keys}, {type, values}});
  }
  return wanted;
}

}  // namespace

void validate_composite(const Composite& composite, const Tape& tape) {
  Signature given;
  std::vector<BufferId> buffers;
  for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
    for (const View& view : *list) {
      given.emplace_back(tape.buffers[view.buffer].type, view.shape);
      buffers.push_back(view.buffer);
    }
  }
  const std::size_t outputs = composite.kind == CompositeKind::AttentionGradient ? 3
                              : composite.kind == CompositeKind::Attention && composite.outputs.size() > 1
                                  ? 2
                                  : 1;
  if (given.size() < 3 || composite.outputs.size() != outputs || !is_float(given[0].first) ||
      given != (is_attention(composite.kind) ? attention_signature(composite, given)
                                             : convolution_signature(composite, given))) {
    fail(ErrorCode::BadTape, "{} does not take ({})", name_of(composite.kind),
         join(given, ", ", [](const auto& each) { return to_string(each.first, each.second); }));
  }
  for (const View& output : composite.outputs) {
    if (tape.buffers[output.buffer].storage == BufferClass::State ||
        std::ranges::count(buffers, output.buffer) > 1) {
      fail(ErrorCode::BadTape, "an output must not be state, or share another view's buffer");
    }
  }
}

}  // namespace tape

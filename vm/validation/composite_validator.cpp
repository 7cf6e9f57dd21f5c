#include <algorithm>

#include "ops/definitions/composites.h"
#include "vm/validation/validator.h"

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

bool is_valid_collective(const Composite& collective, const Signature& given) {
  const auto is_dense = [](const View& view) {
    const Sizes dense = row_major_strides(view.shape);
    bool packed = true;
    for (std::size_t axis = 0; axis < dense.size(); ++axis) {
      packed = packed && (view.shape[axis] == 1 || view.strides[axis] == dense[axis]);
    }
    return packed;
  };
  const std::size_t count = collective.inputs.size();
  const bool sums = collective.kind == CompositeKind::AllReduce;
  bool valid = count > 0 && collective.outputs.size() == count &&
               (sums ? bytes_of(given[0].first) >= 4 : count == 1) &&
               collective.numbers.size() == (collective.kind == CompositeKind::Broadcast ? 1 : 0) &&
               std::ranges::all_of(collective.inputs, is_dense) &&
               std::ranges::all_of(collective.outputs, is_dense);
  for (std::size_t index = 0; valid && index < count; ++index) {
    auto [type, shape] = given[count + index];
    const bool gathers = collective.kind == CompositeKind::AllGather;
    valid = type == given[0].first && given[index].first == type && !(gathers && shape.empty()) &&
            Sizes(shape.begin() + (gathers ? 1 : 0), shape.end()) == given[index].second;
  }
  return valid;
}

bool is_valid_layer(const Composite& composite, const Signature& given) {
  const std::size_t outputs = composite.kind == CompositeKind::AttentionGradient ? 3
                              : composite.kind == CompositeKind::Attention && composite.outputs.size() > 1
                                  ? 2
                                  : 1;
  return given.size() >= 3 && composite.outputs.size() == outputs && is_float(given[0].first) &&
         given == (is_attention(composite.kind) ? attention_signature(composite, given)
                                                : convolution_signature(composite, given));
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
  if (!(is_collective(composite.kind) ? is_valid_collective(composite, given)
                                      : is_valid_layer(composite, given))) {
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

#include "compiler/graph/builder.h"
#include "ops/definitions/composites.h"

namespace tape::compiler {
namespace {

DType float_type_of(const Values& values) {
  DType type = DType::Bool;
  for (const Value value : values) {
    type = promoted(type, value.type());
  }
  if (!is_float(type)) {
    fail(ErrorCode::BadInput, "it needs floats, not {}", join(values, " and ", describe));
  }
  return type;
}

}  // namespace

Value convolution(CompositeKind kind, Value first, Value second, const Axes& numbers, Sizes shape) {
  const DType type = float_type_of({first, second});
  const ConvolutionRoles roles = ConvolutionRoles::of(kind);
  std::array shapes = {first.shape(), second.shape(), std::move(shape)};
  const Sizes result =
      ConvolutionSettings::of(numbers).result_shape(shapes[roles.images], shapes[roles.weights]);
  if (kind == CompositeKind::Convolution) {
    shapes[2] = result;
  }
  if (result != shapes[roles.result]) {
    fail(ErrorCode::BadInput, "with channels last, convolving {} gives {} and not {}",
         to_string(shapes[roles.images]), to_string(result), to_string(shapes[roles.result]));
  }
  for (const Size& size : {result[1], result[2], shapes[roles.images][1], shapes[roles.images][2],
                           shapes[roles.weights][1], shapes[roles.weights][2]}) {
    first.graph().require(size - 1,
                          fmt::format("with channels last, the kernel {} does not fit in the padded input {}",
                                      to_string(shapes[roles.weights]), to_string(shapes[roles.images])));
  }
  return add_with_results(first.graph(), {.op = Op::Library,
                                          .shape = {},
                                          .inputs = {cast(first, type).id(), cast(second, type).id()},
                                          .numbers = numbers,
                                          .value = Scalar::of(DType::F64, 1),
                                          .kind = kind,
                                          .results = {{type, shapes[2]}}})[0];
}

Value attention(Value queries, Value keys, Value values, const AttentionOptions& options) {
  const DType type = float_type_of({queries, keys, values});
  check_attention_shapes(queries.shape(), keys.shape(), values.shape());
  const Sizes& shape = queries.shape();
  const Sizes scores = {shape[0], shape[2], shape[1], keys.shape()[1]};
  const TensorType result{type, with_size(shape, 3, values.shape()[3])};
  if (scores[3] == 0) {
    return zeros(queries.graph(), result);
  }
  Values inputs = {cast(queries, type), cast(keys, type), cast(values, type)};
  if (options.bias) {
    inputs.push_back(broadcast_to(cast(*options.bias, type), scores));
  }
  if (options.lengths) {
    if (!is_integer(options.lengths->type())) {
      fail(ErrorCode::BadInput, "the length must be an integer, not {}", describe(*options.lengths));
    }
    const Value all = cast(*options.lengths, DType::I64);
    // Each query sees at least one key, and no more keys than there are.
    const Value least = dimension(all.graph(), options.causal ? shape[1] : 1);
    const Value checked = checked_index(all - least, scores[3] - (options.causal ? shape[1] : 1) + 1) + least;
    inputs.push_back(broadcast_to(cast(checked, DType::I32), {shape[0]}));
  }
  return add_with_results(queries.graph(),
                          {.op = Op::Library,
                           .shape = {},
                           .inputs = ids_of(inputs),
                           .numbers = {options.causal ? 1 : 0, options.bias ? 1 : 0, options.lengths ? 1 : 0},
                           .value = Scalar::of(DType::F64, options.scale),
                           .kind = CompositeKind::Attention,
                           .results = {result, {compute_type(type), with_size(scores, 3, 1)}}})[0];
}

}  // namespace tape::compiler

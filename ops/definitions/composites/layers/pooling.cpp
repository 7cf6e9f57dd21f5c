#include "ops/definitions/composites/layers/pooling.h"

namespace tape {
namespace {

constexpr std::int64_t kMostPoolingStep = 1 << 24;

template <const std::string_view& kName>
OpResults pooling_results(const TensorTypes& inputs, const Attributes& attributes) {
  check_input_count(inputs.size(), kName == kMaxPoolGradient ? 2 : 1);
  const PoolingSettings settings = PoolingSettings::of(attributes);
  const auto& [type, shape] = inputs[0];
  if (shape.size() != 4 || (kName != kMaxPool && !is_float(type))) {
    fail(ErrorCode::BadInput, "it needs {}four axes, not {}", kName == kMaxPool ? "" : "floats with ",
         to_string(inputs));
  }
  const TensorType images{type, settings.image_shape(shape)};
  const TensorType pooled{type, settings.result_shape(shape)};
  const TensorType positions{settings.position_type(), pooled.shape};
  TensorTypes wanted = is_pooling_gradient(kName) ? TensorTypes{pooled, positions} : TensorTypes{images};
  wanted.resize(inputs.size());
  if (inputs != wanted) {
    fail(ErrorCode::BadInput, "it needs {}, not {}", to_string(wanted), to_string(inputs));
  }
  OpResults results{{is_pooling_gradient(kName) ? images : pooled}};
  if (kName == kMaxPool) {
    results.types.push_back(positions);
  }
  for (const PoolingAxis& axis : settings.axes) {
    for (const Size& size :
         {axis.window - 1, axis.windows - 1, axis.padding, axis.counted_before, axis.counted_after}) {
      results.requirements.push_back({size, "pooling needs a window that fits, and no negative padding"});
    }
  }
  return results;
}

template <const std::string_view& kName>
OpDefinition pooling_definition() {
  return {.name = kName,
          .attributes = {"length", "windows", "window", "stride", "dilation", "padding", "counted_before",
                         "counted_after"},
          .results = pooling_results<kName>,
          .optional_results = kName == kMaxPool ? 1U : 0U,
          .layout = InputLayout::Strided};
}

}  // namespace

PoolingSettings PoolingSettings::of(const Attributes& attributes) {
  const auto along = [&](std::size_t axis) {
    const auto size = [&](std::string_view name) {
      const Sizes& pair = attributes.sizes(name);
      if (pair.size() != 2) {
        fail(ErrorCode::BadInput, "its {} must be two numbers, not {}", name, to_string(pair));
      }
      return pair[axis];
    };
    const auto step = [&](std::string_view name) {
      const Size given = size(name);
      if (!given.is_constant() || given.constant() < 1 || given.constant() > kMostPoolingStep) {
        fail(ErrorCode::BadInput, "its {} must be from 1 to {}, not {}", name, kMostPoolingStep,
             to_string(given));
      }
      return given.constant();
    };
    const auto margin = [&](std::string_view name) { return attributes.has(name) ? size(name) : Size(0); };
    return PoolingAxis{size("length"),           size("windows"),        size("window"),
                       step("stride"),           step("dilation"),       margin("padding"),
                       margin("counted_before"), margin("counted_after")};
  };
  return {{along(0), along(1)}};
}

std::vector<OpDefinition> pooling_definitions() {
  return {pooling_definition<kMaxPool>(), pooling_definition<kMaxPoolGradient>(),
          pooling_definition<kAveragePool>(), pooling_definition<kAveragePoolGradient>()};
}

}  // namespace tape

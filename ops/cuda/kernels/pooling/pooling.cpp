// Plans pooling.cuh.
#include "ops/definitions/composites/layers/pooling.h"

#include <algorithm>

#include "ops/cuda/kernels/passes.h"

namespace tape::cuda {
namespace {

const Composite* pooling_of(const Request& request) {
  const auto* composite = request.as<Composite>();
  const bool pools =
      composite != nullptr && (composite->name == kMaxPool || composite->name == kAveragePool ||
                               is_pooling_gradient(composite->name));
  return pools ? composite : nullptr;
}

bool is_unrolled(const PoolingAxis& axis) {
  return axis.window.is_constant() && axis.window.constant() <= 16 &&
         (axis.window.constant() - 1) * axis.dilation < 16;
}

}  // namespace

Proposal propose_pooling(const Request& request) {
  const Composite* composite = pooling_of(request);
  if (composite == nullptr) {
    return Declined();
  }
  const PoolingSettings settings = PoolingSettings::of(*composite);
  const View& input = composite->inputs[0];
  const View& output = composite->outputs[0];
  std::vector<View> views = composite->inputs;
  views.insert(views.end(), composite->outputs.begin(), composite->outputs.end());
  const auto is_packed = [&](const View& view) { return is_dense(view, request.block.symbols); };
  const auto is_short = [&](const PoolingAxis& axis) {
    return std::ranges::all_of(
        Sizes{axis.length, axis.windows * axis.stride, axis.padding, axis.counted_before, axis.counted_after},
        [&](const Size& size) { return request.value(size) < 1 << 28; });
  };
  const std::int64_t count = request.value(product_of(output.shape));
  if (auto unmet = first_unmet({
          {is_float(request.type_of(input)), "it pools integers"},
          {std::ranges::all_of(views, is_packed), "the images are not dense with channels last"},
          {std::ranges::all_of(settings.axes, is_unrolled),
           "the window is not static, or spans more than 16 pixels"},
          {count > 0 && request.value(product_of(input.shape)) > 0, "it has no elements"},
          {count < std::int64_t{1} << 31 && std::ranges::all_of(settings.axes, is_short),
           "it is too large for 32-bit indices"},
      })) {
    return *unmet;
  }
  const std::int64_t channels = request.value(output.shape[3]);
  const int width = access_width(request, views, channels);
  const PassArgument positions = composite->inputs.size() == 2    ? PassArgument(composite->inputs[1])
                                 : composite->outputs.size() == 2 ? PassArgument(composite->outputs[1])
                                                                  : PassArgument();
  std::vector<PassArgument> arguments = {input, output, positions, request.value(output.shape[0]), channels};
  std::string axes;
  for (const PoolingAxis& axis : settings.axes) {
    axes += fmt::format("PoolingAxis<{}, {}, {}>, ", axis.window.constant(), axis.stride, axis.dilation);
    for (const Size& size :
         {axis.length, axis.windows, axis.padding, axis.counted_before, axis.counted_after}) {
      arguments.emplace_back(request.value(size));
    }
  }
  PassList passes(request);
  passes.add({{"pooling.cuh"},
              fmt::format("pool<{}, {}, {}{}, {}>", name_of(request.type_of(input)), width, axes,
                          composite->name == kMaxPool || composite->name == kMaxPoolGradient,
                          is_pooling_gradient(composite->name)),
              arguments,
              divide_rounding_up(count / width, kPassThreads),
              kPassThreads});
  return passes.finish();
}

}  // namespace tape::cuda

// A convolution of any of the three kinds, with its sizes evaluated.
#pragma once

#include "ops/cpu/routines/sweeping.h"
#include "ops/definitions/composites/layers/convolution.h"

namespace tape::cpu {

struct ConvolutionShape {
  const Composite* composite;
  Index batch;
  Index groups;
  /// In each group: the channels of the images, and of the result.
  Index inputs;
  Index outputs;
  Sweep forward;

  bool is_depthwise() const { return inputs == 1 && outputs == 1; }

  /// Declines without a reason unless the request is for one of these ops.
  static OrDeclined<ConvolutionShape> of(const Request& request,
                                         std::initializer_list<std::string_view> names) {
    const auto* composite = std::get_if<Composite>(&request.operation);
    if (composite == nullptr || std::ranges::count(names, composite->name) == 0) {
      return Declined();
    }
    if (auto unmet = request.lacks_vectors(composite->outputs[0])) {
      return *unmet;
    }
    if (has_empty_view(*composite, request)) {
      return decline("a tensor is empty");
    }
    const ConvolutionSettings settings = ConvolutionSettings::of(*composite);
    const ConvolutionRoles roles = ConvolutionRoles::of(composite->name);
    const std::array shapes = {request.shape_of(composite->inputs[0]), request.shape_of(composite->inputs[1]),
                               request.shape_of(composite->outputs[0])};
    const auto along = [&](std::size_t axis) {
      return SweepAxis::forward(shapes[roles.images][axis + 1], shapes[roles.result][axis + 1],
                                shapes[roles.weights][axis + 1], settings.strides[axis],
                                settings.paddings[axis], settings.dilations[axis]);
    };
    return ConvolutionShape{composite,
                            shapes[roles.images][0],
                            settings.groups,
                            shapes[roles.weights][3],
                            shapes[roles.weights][0] / settings.groups,
                            {along(0), along(1)}};
  }
};

}  // namespace tape::cpu

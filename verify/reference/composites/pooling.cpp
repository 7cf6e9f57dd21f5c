#include "ops/definitions/composites/layers/pooling.h"

#include <algorithm>

#include "ops/definitions/signatures.h"
#include "verify/reference/reference_composites.h"

namespace tape::compiler {
namespace {

struct WindowTap {
  /// Its position in the images, unless it is padding.
  std::optional<Shape> pixel;
  bool counted = true;
};

/// The elements of the window of the result's element `at`, in row-major order.
std::vector<WindowTap> taps_of(const PoolingSettings& settings, const Shape& at,
                               const SymbolValues& symbols) {
  std::vector<WindowTap> taps = {{at}};
  for (const std::size_t axis : {1U, 2U}) {
    const PoolingAxis& own = settings.axes[axis - 1];
    const std::int64_t length = own.length.evaluate(symbols);
    std::vector<WindowTap> more;
    for (const WindowTap& tap : taps) {
      for (std::int64_t number = 0; number < own.window.evaluate(symbols); ++number) {
        const std::int64_t place =
            at[axis] * own.stride + number * own.dilation - own.padding.evaluate(symbols);
        WindowTap& next = more.emplace_back(tap);
        next.counted &= place >= -own.counted_before.evaluate(symbols) &&
                        place < length + own.counted_after.evaluate(symbols);
        if (next.pixel && place >= 0 && place < length) {
          (*next.pixel)[axis] = place;
        } else {
          next.pixel.reset();
        }
      }
    }
    taps = std::move(more);
  }
  return taps;
}

void take_largest(const CompositeCall& call, const Shape& at, const std::vector<WindowTap>& taps) {
  const DType type = call.input_types[0];
  Cell& largest = call.results[0].at(at) = identity_of(Opcode::ReduceMaximum, type).bits;
  for (std::size_t number = 0; number < taps.size(); ++number) {
    if (const std::optional<Shape>& pixel = taps[number].pixel;
        pixel && is_ordered(type, largest, call.inputs[0].at(*pixel))) {
      largest = call.inputs[0].at(*pixel);
      call.results[1].at(at) = number;
    }
  }
}

void give_to_largest(const CompositeCall& call, const Shape& at, const std::vector<WindowTap>& taps) {
  if (const std::optional<Shape>& pixel = taps.at(call.inputs[1].at(at)).pixel) {
    add_scaled(&call.results[0].at(*pixel), 1, &call.inputs[0].at(at), 1);
  }
}

void average(const CompositeCall& call, const Shape& at, const std::vector<WindowTap>& taps) {
  const bool backwards = is_pooling_gradient(call.node.name);
  const double share = 1 / static_cast<double>(std::ranges::count(taps, true, &WindowTap::counted));
  for (const WindowTap& tap : taps) {
    if (tap.pixel) {
      add_scaled(&call.results[0].at(backwards ? *tap.pixel : at), share,
                 &call.inputs[0].at(backwards ? at : *tap.pixel), 1);
    } else if (!backwards) {
      constexpr Cell kZero = 0;
      add_scaled(&call.results[0].at(at), share, &kZero, 1);
    }
  }
}

template <auto kVisit>
void visit_windows(const CompositeCall& call) {
  const PoolingSettings settings = PoolingSettings::of(call.node.attributes);
  const Shape& pooled = is_pooling_gradient(call.node.name) ? call.inputs[0].shape : call.results[0].shape;
  for (std::int64_t index = 0, count = count_of(pooled); index < count; ++index) {
    const Shape at = position_of(index, pooled);
    kVisit(call, at, taps_of(settings, at, call.symbols));
  }
}

}  // namespace

std::vector<CompositeReference> pooling_references() {
  return {{kMaxPool, visit_windows<take_largest>},
          {kMaxPoolGradient, visit_windows<give_to_largest>},
          {kAveragePool, visit_windows<average>},
          {kAveragePoolGradient, visit_windows<average>}};
}

}  // namespace tape::compiler

// A window that slides over [batch, height, width, channels]. Convolution, pooling and their gradients are
// all sweeps. A gradient with a stride takes one sweep for each residue of the position, over only the taps
// that reach it, so no zero is multiplied.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tape::cpu {

struct SweepAxis {
  /// Step i, of `steps`, writes position first + i * spacing of a result that has `extent`.
  std::int64_t steps;
  std::int64_t extent;
  std::int64_t first = 0;
  std::int64_t spacing = 1;
  /// Its tap t, of `taps`, reads position origin + i * stride + t * dilation of a source that has `length`.
  std::int64_t length;
  std::int64_t origin;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t taps;
  /// That is element first_tap + t * tap_spacing of a window that has `window`.
  std::int64_t window;
  std::int64_t first_tap = 0;
  std::int64_t tap_spacing = 1;

  struct Taps {
    std::int64_t begin;
    std::int64_t end;
  };

  static SweepAxis forward(std::int64_t images, std::int64_t results, std::int64_t window,
                           std::int64_t stride, std::int64_t padding, std::int64_t dilation) {
    return {results, results, 0, 1, images, -padding, stride, dilation, window, window};
  }

  std::int64_t source(std::int64_t step, std::int64_t tap) const {
    return origin + step * stride + tap * dilation;
  }
  std::int64_t element(std::int64_t tap) const { return first_tap + tap * tap_spacing; }

  /// The taps whose positions are in [from, to).
  Taps between(std::int64_t step, std::int64_t from, std::int64_t to) const {
    const std::int64_t start = source(step, 0);
    if (start >= from && source(step, taps - 1) < to) {
      return {0, taps};
    }
    const auto before = [&](std::int64_t limit) {
      return std::clamp<std::int64_t>((limit - start + dilation - 1) / dilation, 0, taps);
    };
    return {before(from), before(to)};
  }
  Taps inside(std::int64_t step) const { return between(step, 0, length); }

  /// The first step in [from, to] at which the tap has reached this position.
  std::int64_t step_reaching(std::int64_t position, std::int64_t tap, std::int64_t from,
                             std::int64_t to) const {
    if (source(from, tap) >= position || source(to, tap) < position) {
      return source(from, tap) >= position ? from : to;
    }
    return (position - source(0, tap) + stride - 1) / stride;
  }

  bool is_identity() const { return taps == 1 && origin == 0 && stride == 1 && steps == length; }

  /// The sweeps from a forward one's result back to its source.
  std::vector<SweepAxis> transposed() const {
    const std::int64_t common = std::gcd(stride, dilation);
    const std::int64_t period = stride / common;
    std::vector<SweepAxis> phases;
    for (std::int64_t phase = 0; phase < std::min(stride, length); ++phase) {
      phases.push_back({(length - phase + stride - 1) / stride, length, phase, stride, steps, 0, 1,
                        dilation / common, 0, window, 0, -period});
    }
    for (std::int64_t last = std::max<std::int64_t>(window - period, 0); last < window; ++last) {
      const std::int64_t phase = (source(0, last) % stride + stride) % stride;
      if (phase < length) {
        phases[phase].origin = (phase - source(0, last)) / stride;
        phases[phase].taps = last / period + 1;
        phases[phase].first_tap = last;
      }
    }
    return phases;
  }
};

struct Sweep {
  SweepAxis y;
  SweepAxis x;

  /// Of one image.
  std::int64_t steps() const { return y.steps * x.steps; }
  std::int64_t taps() const { return y.taps * x.taps; }
  bool is_identity() const { return y.is_identity() && x.is_identity(); }

  std::vector<Sweep> transposed() const {
    std::vector<Sweep> phases;
    const std::vector<SweepAxis> columns = x.transposed();
    for (const SweepAxis& row : y.transposed()) {
      for (const SweepAxis& column : columns) {
        phases.push_back({row, column});
      }
    }
    return phases;
  }
};

/// Some consecutive steps of a sweep, counted through the whole batch.
struct SweepSteps {
  const Sweep& sweep;
  std::int64_t first;
  std::int64_t count;

  /// Calls visit(number of the first step among these, image, y, x, steps) for each part of a row.
  template <typename Visit>
  void for_each_line(const Visit& visit) const {
    std::int64_t x = first % sweep.x.steps;
    std::int64_t y = first / sweep.x.steps % sweep.y.steps;
    std::int64_t image = first / sweep.steps();
    for (std::int64_t done = 0; done < count; x = 0) {
      const std::int64_t steps = std::min(count - done, sweep.x.steps - x);
      visit(done, image, y, x, steps);
      done += steps;
      if (++y == sweep.y.steps) {
        y = 0;
        ++image;
      }
    }
  }
};

}  // namespace tape::cpu

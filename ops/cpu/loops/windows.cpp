// Loops over a sweep's windows, with channels in the lanes. Each step visits only its taps inside the source.
#include "ops/cpu/loops/vector_parts.h"

namespace tape::cpu::TAPE_SET {
namespace {

const float* pixel_of(const Pixels& source, const Sweep& sweep, Index image, Index y, Index x) {
  return source.data + ((image * sweep.y.length + y) * sweep.x.length + x) * source.pitch;
}

void zero_lines(float* to, Index pitch, Index count, Index lines) {
  static constexpr std::array<float, kDepthRun> kZeros = {};
  copy_lines(to, pitch, kZeros.data(), 0, count, lines);
}

/// Elements [begin, end) of one row of taps, for some steps along a row of the source.
struct TapRow {
  Index pitch;
  const SweepAxis& axis;
  const float* row;
  const Pixels& source;
  Index begin;
  Index end;

  void gather_each_tap(float* to, Index first, Index last) const {
    const Index channels = source.channels;
    for (Index tap = first < last ? begin / channels : end; tap * channels < end; ++tap) {
      const Index at = std::max(begin, tap * channels);
      const Index count = std::min(end, (tap + 1) * channels) - at;
      const Index low = axis.step_reaching(0, tap, first, last);
      const Index high = axis.step_reaching(axis.length, tap, first, last);
      float* const part = to + (at - begin);
      zero_lines(part, pitch, count, low - first);
      copy_lines(part + (low - first) * pitch, pitch,
                 row + (axis.source(low, tap) * source.pitch + at - tap * channels),
                 axis.stride * source.pitch, count, high - low);
      zero_lines(part + (high - first) * pitch, pitch, count, last - high);
    }
  }

  /// Away from the borders, taps that lie side by side are one run.
  void gather(float* to, Index first, Index last) const {
    const bool is_run = axis.dilation * source.pitch == source.channels;
    const Index low = is_run ? axis.step_reaching(0, 0, first, last) : last;
    const Index high = axis.step_reaching(axis.length, axis.taps - 1, low, last);
    gather_each_tap(to, first, low);
    copy_lines(to + (low - first) * pitch, pitch, row + (axis.source(low, 0) * source.pitch + begin),
               axis.stride * source.pitch, end - begin, high - low);
    gather_each_tap(to + (high - first) * pitch, high, last);
  }
};

void gather_patches(float* to, Index pitch, const SweepSteps& steps, const Pixels& source, Index first,
                    Index count) {
  const Sweep& sweep = steps.sweep;
  const Index row_length = sweep.x.taps * source.channels;
  steps.for_each_line([&](Index done, Index image, Index y, Index x, Index length) {
    for (Index tap = first / row_length; tap * row_length < first + count; ++tap) {
      const Index begin = std::max<Index>(first - tap * row_length, 0);
      const Index end = std::min(first + count - tap * row_length, row_length);
      float* const part = to + done * pitch + (tap * row_length + begin - first);
      const Index row = sweep.y.source(y, tap);
      if (row >= 0 && row < sweep.y.length) {
        TapRow{pitch, sweep.x, pixel_of(source, sweep, image, row, 0), source, begin, end}.gather(part, x,
                                                                                                  x + length);
      } else {
        zero_lines(part, pitch, end - begin, length);
      }
    }
  });
}

// NOLINTBEGIN(modernize-avoid-c-arrays): compilers keep plain arrays in registers.
/// One step's taps inside the source. Offsets count elements, and start at the first such tap.
struct Window {
  Index rows;
  Index columns;
  Index offset;
  Index row_stride;
  Index column_stride;
  /// Likewise among the window's elements.
  Index element;
  Index element_row_stride;
  Index element_column_stride;
  /// Among the job's steps.
  Index step;
};

template <WindowKind Kind, Index Lanes>
[[gnu::always_inline]] inline void take_tap(const Windows& job, Index offset, Index element, Index channel,
                                            auto& total, auto& winner) {
  const auto value = load<Lanes>(job.source.data + offset);
  const auto place = static_cast<std::int32_t>(element) - Vector<std::int32_t, Lanes>{};
  if constexpr (Kind == WindowKind::Weighted) {
    const auto weight = load<Lanes>(job.weights + element * job.source.pitch + channel);
    if constexpr (Lanes == kLanes) {
      total = multiply_add(value, weight, total);
    } else {
      total += value * weight;
    }
  } else if constexpr (Kind == WindowKind::Sum) {
    total += value;
  } else if constexpr (Kind == WindowKind::Maximum) {
    const auto wins =
        ~(value <= total) & (total == total);  // NOLINT(misc-redundant-expression): the first NaN stays.
    total = wins != 0 ? value : total;
    winner = wins != 0 ? place : winner;
  } else {
    total += load_integers<Lanes>(job.chosen + offset) == place ? value : Vector<float, Lanes>{};
  }
}

template <WindowKind Kind, bool Positions, int Vectors, Index Lanes>
[[gnu::always_inline]] inline void reduce_window(const Windows& job, const Window& window, Index channel) {
  using Values = Vector<float, Lanes>;
  using Places = Vector<std::int32_t, Lanes>;
  Values totals[Vectors];
  Places places[Vectors] = {};
  for (Values& total : totals) {
    total = (Kind == WindowKind::Maximum ? -std::numeric_limits<float>::infinity() : 0) - Values{};
  }
  for (Index row = 0; row < window.rows; ++row) {
    Index offset = window.offset + row * window.row_stride + channel;
    Index element = window.element + row * window.element_row_stride;
    for (Index column = 0; column < window.columns; ++column) {
#pragma GCC unroll 4
      for (int part = 0; part < Vectors; ++part) {
        take_tap<Kind, Lanes>(job, offset + part * Lanes, element, channel + part * Lanes, totals[part],
                              places[part]);
      }
      offset += window.column_stride;
      element += window.element_column_stride;
    }
  }
#pragma GCC unroll 4
  for (int part = 0; part < Vectors; ++part) {
    const Index at = window.step * job.source.channels + channel + part * Lanes;
    const bool divides = Kind == WindowKind::Sum && job.divisors != nullptr;
    store(job.results + at, divides ? totals[part] / job.divisors[window.step] : totals[part]);
    if constexpr (Positions) {
      store(job.positions + at, places[part]);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// The last vector overlaps the one before it. Fewer channels than a vector holds take narrower ones.
template <WindowKind Kind, bool Positions, Index Lanes = kLanes>
void reduce_channels(const Windows& given) {
  const Windows job = given;
  const Index channels = job.source.channels;
  if constexpr (Lanes > 1) {
    if (channels < Lanes) {
      return reduce_channels<Kind, Positions, (Lanes > 4 ? 4 : 1)>(job);
    }
  }
  const Sweep sweep = job.steps.sweep;
  const Index pitch = job.source.pitch;
  job.steps.for_each_line([&](Index done, Index image, Index y, Index first, Index length) {
    const SweepAxis::Taps rows = sweep.y.inside(y);
    const Index top = (image * sweep.y.length + sweep.y.source(y, rows.begin)) * sweep.x.length;
    for (Index x = first; x < first + length; ++x) {
      const SweepAxis::Taps columns = sweep.x.inside(x);
      const Window window = {rows.end - rows.begin,
                             columns.end - columns.begin,
                             (top + sweep.x.source(x, columns.begin)) * pitch,
                             sweep.y.dilation * sweep.x.length * pitch,
                             sweep.x.dilation * pitch,
                             sweep.y.element(rows.begin) * sweep.x.window + sweep.x.element(columns.begin),
                             sweep.y.tap_spacing * sweep.x.window,
                             sweep.x.tap_spacing,
                             done + x - first};
      Index channel = 0;
      if constexpr (Lanes == kLanes) {
        for (; channel + 4 * Lanes <= channels; channel += 4 * Lanes) {
          reduce_window<Kind, Positions, 4, Lanes>(job, window, channel);
        }
        if (channel + 2 * Lanes <= channels) {
          reduce_window<Kind, Positions, 2, Lanes>(job, window, channel);
          channel += 2 * Lanes;
        }
      }
      for (; channel < channels; channel += Lanes) {
        reduce_window<Kind, Positions, 1, Lanes>(job, window, std::min(channel, channels - Lanes));
      }
    }
  });
}

/// Up to this many channels, as in a filter of an image, a vector holds several pixels.
constexpr Index kFewChannels = 7;

/// Adds one tap of `count` neighbouring steps to their sums.
void add_tap_to_pixels(float* __restrict sums, const float* values, const float* weights, Index channels,
                       Index count) {
  std::array<float, kFewChannels * kLanes> repeated;
  for (Index lane = 0; lane < kLanes; ++lane) {
    for (Index channel = 0; channel < channels; ++channel) {
      repeated[lane * channels + channel] = weights[channel];
    }
  }
  for (; count >= kLanes; count -= kLanes) {
    for (Index at = 0; at < channels * kLanes; at += kLanes, sums += kLanes, values += kLanes) {
      store(sums, load(sums) + load(values) * load(&repeated[at]));
    }
  }
  for (Index at = 0; at < count * channels; ++at) {
    sums[at] += values[at] * repeated[at];
  }
}

void weigh_pixels(const Windows& job) {
  const Sweep& sweep = job.steps.sweep;
  const Index channels = job.source.channels;
  std::fill_n(job.results, job.steps.count * channels, 0.0F);
  job.steps.for_each_line([&](Index done, Index image, Index y, Index x, Index length) {
    const SweepAxis::Taps rows = sweep.y.inside(y);
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index column = 0; column < sweep.x.taps; ++column) {
        const Index begin = sweep.x.step_reaching(0, column, x, x + length);
        const Index element = sweep.y.element(row) * sweep.x.window + sweep.x.element(column);
        add_tap_to_pixels(
            job.results + (done + begin - x) * channels,
            pixel_of(job.source, sweep, image, sweep.y.source(y, row), sweep.x.source(begin, column)),
            job.weights + element * channels, channels,
            sweep.x.step_reaching(sweep.x.length, column, x, x + length) - begin);
      }
    }
  });
}

void reduce_windows(const Windows& job) {
  const SweepAxis& across = job.steps.sweep.x;
  const bool has_runs_of_pixels =
      job.source.pitch <= kFewChannels && across.stride == 1 && across.steps >= 32;
  switch (job.kind) {
    case WindowKind::Weighted:
      return has_runs_of_pixels ? weigh_pixels(job) : reduce_channels<WindowKind::Weighted, false>(job);
    case WindowKind::Sum: return reduce_channels<WindowKind::Sum, false>(job);
    case WindowKind::Chosen: return reduce_channels<WindowKind::Chosen, false>(job);
    case WindowKind::Maximum:
      return job.positions != nullptr ? reduce_channels<WindowKind::Maximum, true>(job)
                                      : reduce_channels<WindowKind::Maximum, false>(job);
  }
}

/// Adds to `sums` the products of `count` values and gradients, for the channels from `channel` on. Gives the
/// first channel that is left.
template <int Vectors, Index Lanes>
Index correlate_channels(float* sums, const float* values, Index stride, const float* gradients, Index count,
                         Index channel, Index channels) {
  for (; channel + Vectors * Lanes <= channels; channel += Vectors * Lanes) {
    Vector<float, Lanes> totals[Vectors] = {};  // NOLINT(modernize-avoid-c-arrays)
    for (Index step = 0; step < count; ++step) {
      for (int part = 0; part < Vectors; ++part) {
        totals[part] += load<Lanes>(values + step * stride + channel + part * Lanes) *
                        load<Lanes>(gradients + step * channels + channel + part * Lanes);
      }
    }
    for (int part = 0; part < Vectors; ++part) {
      store(sums + channel + part * Lanes, load<Lanes>(sums + channel + part * Lanes) + totals[part]);
    }
  }
  return channel;
}

void correlate(float* sums, const SweepSteps& steps, const Pixels& source, const float* gradients) {
  const Sweep& sweep = steps.sweep;
  const Index channels = source.channels;
  const Index stride = sweep.x.stride * source.pitch;
  steps.for_each_line([&](Index done, Index image, Index y, Index x, Index length) {
    const SweepAxis::Taps rows = sweep.y.inside(y);
    for (Index column = 0; column < sweep.x.taps; ++column) {
      const Index begin = sweep.x.step_reaching(0, column, x, x + length);
      const Index count = sweep.x.step_reaching(sweep.x.length, column, x, x + length) - begin;
      for (Index row = rows.begin; row < rows.end && count > 0; ++row) {
        float* const to = sums + (row * sweep.x.taps + column) * channels;
        const float* values =
            pixel_of(source, sweep, image, sweep.y.source(y, row), sweep.x.source(begin, column));
        const float* own = gradients + (steps.first + done + begin - x) * channels;
        Index channel = correlate_channels<4, kLanes>(to, values, stride, own, count, 0, channels);
        channel = correlate_channels<1, kLanes>(to, values, stride, own, count, channel, channels);
        correlate_channels<1, 1>(to, values, stride, own, count, channel, channels);
      }
    }
  });
}

}  // namespace

void add_window_loops(VectorLoops& loops) {
  loops.gather_patches = gather_patches;
  loops.reduce_windows = reduce_windows;
  loops.correlate = correlate;
}

}  // namespace tape::cpu::TAPE_SET

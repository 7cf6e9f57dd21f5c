// Max and average pooling of dense [batch, height, width, channels] images, and their gradients.
//
// A thread takes `Width` neighbouring channels of one pixel of the output, in one access, and its window is
// unrolled. A gradient gathers from the few windows that cover the thread's pixel, so it needs no atomics.
// Taps outside the image load a pixel inside it and ignore the value, which lets all of a thread's loads be
// in flight together.
//
// Elements are floats. A window spans at most 16 pixels each way, and the output has fewer than 2^31 threads.

struct PoolingSizes {
  i64 length, windows, padding, counted_before, counted_after;
};

struct PoolingArguments {
  const void* input;
  void* output;
  void* positions;  // u8, like the pooled result, or null.
  i64 batch, channels;
  PoolingSizes down, across;
};

// One of the pixels that a thread reads, along one axis.
struct PoolingTap {
  bool exists;
  i32 place;   // In what is read; a valid one even if the tap does not exist.
  i32 number;  // Within its window.
};

template <int Window, int Stride, int Dilation>
struct PoolingAxis {
  static constexpr int kWindow = Window;
  // The most windows that can cover one pixel.
  static constexpr int kCovering = ((Window - 1) * Dilation + Stride) / Stride;

  TAPE_INLINE PoolingTap in_window(const PoolingSizes& sizes, i32 window, int number) {
    const i32 place = window * Stride + number * Dilation - (i32)sizes.padding;
    const bool exists = (u32)place < (u32)sizes.length;
    return {exists, exists ? place : 0, number};
  }

  TAPE_INLINE PoolingTap covering(const PoolingSizes& sizes, i32 pixel, int back) {
    const u32 padded = pixel + (i32)sizes.padding;
    const i32 window = padded / Stride - back;
    const u32 offset = padded % Stride + back * Stride;
    const bool exists =
        (u32)window < (u32)sizes.windows && offset % Dilation == 0 && offset / Dilation < Window;
    return {exists, exists ? window : 0, (i32)(offset / Dilation)};
  }

  // How many of a window's taps an average counts.
  TAPE_INLINE i32 counted(const PoolingSizes& sizes, i32 window) {
    const i32 start = window * Stride - (i32)sizes.padding;
    const auto taps_before = [&](i32 limit) {
      return min(max(limit - start + Dilation - 1, 0) / Dilation, Window);
    };
    return taps_before(sizes.length + sizes.counted_after) - taps_before(-sizes.counted_before);
  }
};

template <class Stored, int Width, class Down, class Across, bool Largest, bool Gradient>
TAPE_INLINE void pool(const PoolingArguments& a) {
  typedef typename Summed<Stored>::type Value;
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, packs = (u32)a.channels / Width;
  const u32 height = Gradient ? a.down.length : a.down.windows,
            width = Gradient ? a.across.length : a.across.windows;
  const u32 pixel = thread / packs, line = pixel / width, image = line / height;
  if (image >= a.batch)
    return;
  const i32 row = line % height, column = pixel % width;
  const i64 read_height = Gradient ? a.down.windows : a.down.length,
            read_width = Gradient ? a.across.windows : a.across.length;

  Value results[Width];
  u8 positions[Width] = {};
#pragma unroll
  for (int lane = 0; lane < Width; ++lane)
    results[lane] = Largest && !Gradient ? -__int_as_float(0x7f800000) : 0;
#pragma unroll
  for (int down = 0; down < (Gradient ? Down::kCovering : Down::kWindow); ++down) {
    const PoolingTap y = Gradient ? Down::covering(a.down, row, down) : Down::in_window(a.down, row, down);
#pragma unroll
    for (int along = 0; along < (Gradient ? Across::kCovering : Across::kWindow); ++along) {
      const PoolingTap x =
          Gradient ? Across::covering(a.across, column, along) : Across::in_window(a.across, column, along);
      const i64 from =
          ((image * read_height + y.place) * read_width + x.place) * a.channels + thread % packs * Width;
      const bool exists = y.exists && x.exists;
      const u8 position = y.number * Across::kWindow + x.number;
      Value values[Width];
      load_terms(values, (const Stored*)a.input + from);
      Pack<u8, Width> chosen = {};
      if constexpr (Largest && Gradient)
        chosen = load_pack<Width>((const u8*)a.positions + from);
      const Value share =
          Gradient && !Largest
              ? (Value)1 / (Down::counted(a.down, y.place) * Across::counted(a.across, x.place))
              : 1;
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        if constexpr (Largest && !Gradient) {
          // NaN beats every number, and nothing beats NaN.
          if (exists && !(values[lane] <= results[lane]) && results[lane] == results[lane]) {
            results[lane] = values[lane];
            positions[lane] = position;
          }
        } else if (exists && (!Largest || chosen.at[lane] == position)) {
          results[lane] += values[lane] * share;
        }
      }
    }
  }
  if constexpr (!Largest && !Gradient) {
    const Value count = Down::counted(a.down, row) * Across::counted(a.across, column);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      results[lane] /= count;
  }
  store_sums((Stored*)a.output + (i64)thread * Width, results);
  if (Largest && !Gradient && a.positions)
    store_sums((u8*)a.positions + (i64)thread * Width, positions);
}

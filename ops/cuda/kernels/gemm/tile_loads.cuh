// Copies of tiles from global to shared memory. A tile is lines of 128 bytes along the depth, whose 16-byte
// pieces are swizzled as wgmma expect. `Stored` and `kThreads` are defined before
// this.

constexpr int kTileDepth = 128 / sizeof(Stored);

// A piece that is not `valid` becomes zeros.
template <int Bytes>
TAPE_INLINE void copy_piece(u8* tile, u32 line, u32 byte, const Stored* start, i32 offset, bool valid) {
  const u32 to = shared_address(tile) + line * 128 + (byte ^ (line % 8 * 16)), size = valid ? Bytes : 0;
  const u64 from = __cvta_generic_to_global(start + (valid ? offset : 0));
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(size), "n"(Bytes)
                 : "memory");
}

// The pieces of a tile that one thread copies. They are all at one depth.
template <int Lines, int Bytes>
struct Pieces {
  static constexpr int kPerLine = 128 / Bytes, kCount = (Lines * kPerLine + kThreads - 1) / kThreads;

  TAPE_INLINE u32 line(int piece) { return threadIdx.x / kPerLine + piece * (kThreads / kPerLine); }
  TAPE_INLINE u32 byte() { return threadIdx.x % kPerLine * Bytes; }
  TAPE_INLINE u32 depth() { return byte() / sizeof(Stored); }

  TAPE_INLINE void copy(u8* tile, int piece, const Stored* start, i32 offset, bool valid) {
    if (Lines * kPerLine >= kThreads || line(piece) < Lines)
      copy_piece<Bytes>(tile, line(piece), byte(), start, offset, valid);
  }

  // Rounds the f32 pieces that this thread copied to TF32, once they have arrived.
  TAPE_INLINE void round(u8* tile) {
    if (Lines * kPerLine < kThreads && line(0) >= Lines)
      return;
    const auto own = [&](int piece) {
      return (f32*)(tile + line(piece) * 128 + (byte() ^ (line(piece) % 8 * 16)));
    };
    Registers<f32, Bytes / 4> values[kCount];
#pragma unroll
    for (int piece = 0; piece < kCount; ++piece)
      values[piece].read(own(piece));
#pragma unroll
    for (int piece = 0; piece < kCount; ++piece) {
#pragma unroll
      for (f32& value : values[piece].whole.lanes)
        value = __uint_as_float(for_tf32(value));
      values[piece].write(own(piece));
    }
  }
};

// Its lines are the left's rows, or the right's columns. A tile has `Lines` of them, from `first`.
template <int Lines, int Bytes>
struct Matrix {
  typedef Pieces<Lines, Bytes> Own;
  static constexpr int kBytes = Bytes;
  const Stored* start;
  i32 lines, depth, line_stride, depth_stride, first;

  TAPE_MEMBER void copy(u8* tile, i32 first_depth) const {
#pragma unroll
    for (int piece = 0; piece < Own::kCount; ++piece) {
      const i32 line = first + Own::line(piece), at = first_depth + Own::depth();
      Own::copy(tile, piece, start, (u32)line * line_stride + at, line < lines && at < depth);
    }
  }
};

// A right operand whose columns are neighbours in memory. Its tile is one of 64 lines for every 64 columns,
// and those lines are steps of the depth.
template <int Columns, int Bytes>
struct NMajor {
  typedef Pieces<Columns, Bytes> Own;
  static constexpr int kPerLine = (Columns < 64 ? Columns : 64) / 8,
                       kCount = (64 * Columns / 8 + kThreads - 1) / kThreads;
  const Stored* start;
  i32 columns, depth, column_stride, depth_stride, first;

  TAPE_MEMBER void copy(u8* tile, i32 first_depth) const {
#pragma unroll
    for (int piece = 0; piece < kCount; ++piece) {
      const u32 line = threadIdx.x / kPerLine + piece * (kThreads / kPerLine), eight = threadIdx.x % kPerLine;
      const i32 column = first + line / 64 * 64 + eight * 8, at = first_depth + line % 64;
      if (64 * Columns / 8 < kThreads && line >= 64)
        return;
      copy_piece<16>(tile, line, 16 * eight, start, (u32)at * depth_stride + column,
                     column < columns && at < depth);
    }
  }
};

// Each pair is for the height and the width.
struct Window {
  i32 image[2], result[2], taps[2], strides[2], paddings[2], dilations[2], channels;
};

// The matrix with a line for each pixel of a convolution's result, which holds the patch that the pixel sees.
template <int Lines, int Bytes>
struct Patches {
  typedef Pieces<Lines, Bytes> Own;
  const Stored* start;
  Window window;
  i32 depth, corners[Own::kCount], tops[Own::kCount], lefts[Own::kCount];

  TAPE_MEMBER Patches(const Stored* images, i32 lines, i32 whole_depth, const Window& sliding, i32 first)
      : start(images), window(sliding), depth(whole_depth) {
#pragma unroll
    for (int piece = 0; piece < Own::kCount; ++piece) {
      const u32 pixel = min(first + (i32)Own::line(piece), lines - 1), row = pixel / (u32)window.result[1];
      tops[piece] = row % (u32)window.result[0] * window.strides[0] - window.paddings[0];
      lefts[piece] = pixel % (u32)window.result[1] * window.strides[1] - window.paddings[1];
      corners[piece] =
          ((row / (u32)window.result[0] * window.image[0] + tops[piece]) * window.image[1] + lefts[piece]) *
          window.channels;
    }
  }

  TAPE_MEMBER void copy(u8* tile, i32 first_depth) const {
    const u32 at = first_depth + Own::depth(), tap = at / (u32)window.channels;
    const u32 down = tap / (u32)window.taps[1] * window.dilations[0],
              right = tap % (u32)window.taps[1] * window.dilations[1];
    const u32 offset = (down * window.image[1] + right) * window.channels + at % (u32)window.channels;
#pragma unroll
    for (int piece = 0; piece < Own::kCount; ++piece) {
      Own::copy(tile, piece, start, corners[piece] + offset,
                at < depth && tops[piece] + down < (u32)window.image[0] &&
                    lefts[piece] + right < (u32)window.image[1]);
    }
  }
};

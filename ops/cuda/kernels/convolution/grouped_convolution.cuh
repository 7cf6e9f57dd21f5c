// Depthwise and grouped convolution, and its input gradient, by direct f32 multiply-adds. Groups this narrow
// would leave tensor cores mostly idle.
//
// Layout. Images are [batch, height, width, channels] and weights [outputs, height, width, inputs of a
// group]. The input gradient is the same sum over an upsampled image, with the filter flipped and each
// group's weights transposed.
//
// Algorithm. A block owns kVectors * kLanes output channels, and first copies their weights to shared memory
// as f32, with channels last. A thread owns kLanes of those channels in a tile of Rows::kOutputs x
// Columns::kOutputs pixels. For each input row under the tile it loads the pixels once, and adds them into
// every output row that they reach. Neighbouring threads take neighbouring channels, so loads coalesce, and
// tiles that overlap meet in the L1 cache. An output's terms are added in one order, whatever the tile.
//
// In a depthwise convolution each lane has an input channel of its own. Otherwise a thread's lanes lie in one
// group, and it takes that group's inputs kChunk at a time.
//
// Limits. Offsets are 32-bit, a row of the tile's inputs must fit in registers, and a block's weights in
// shared memory.
//
// Defined before this text: Stored, the constants, Rows and Columns (window_axis.cuh), images(), weights(),
// batch(), input_height(), input_width(), output_height(), output_width(), and the epilogue's Fetched,
// fetch() and finish().

constexpr bool kDepthwise = kGroupInputs == 1 && kGroupOutputs == 1;
constexpr int kInputChannels = kGroups * kGroupInputs, kOutputChannels = kGroups * kGroupOutputs;
constexpr int kBlockChannels = kVectors * kLanes,
              kSlices = (kOutputChannels + kBlockChannels - 1) / kBlockChannels;
constexpr int kTaps = Rows::kTaps * Columns::kTaps, kDepth = kTaps * kGroupInputs;
// The padding spreads the transposing stores over the banks.
constexpr int kPitch = (kBlockChannels + 3) / 4 * 4 | 4;
constexpr int kBlockTiles = kThreads / kVectors;

// staged[(tap * kGroupInputs + input) * kPitch + channel]
TAPE_INLINE void stage_weights(f32* staged, const Stored* all, i32 first_channel) {
#pragma unroll 8
  for (u32 index = threadIdx.x; index < kBlockChannels * kDepth; index += kThreads) {
    const u32 own = index / kDepth, term = index % kDepth,
              channel = min(first_channel + own, kOutputChannels - 1u);
    u32 from = channel * kDepth + term;
    if constexpr (kTransposed) {
      const u32 filter = channel / kGroupOutputs * kGroupInputs + term % kGroupInputs;
      from = (filter * kTaps + kTaps - 1 - term / kGroupInputs) * kGroupOutputs + channel % kGroupOutputs;
    }
    staged[term * kPitch + own] = widen(all[from]);
  }
}

typedef f32 RowSums[Columns::kOutputs][kLanes];
typedef f32 RowInputs[Columns::kInputs > 0 ? Columns::kInputs : 1][kDepthwise ? kLanes : kChunk];

// `filter` points to the thread's channels, at the chunk's first input in one row of the filter.
TAPE_INLINE void add_row(RowSums& sums, const RowInputs& inputs, const f32* filter) {
#pragma unroll
  for (int tap = 0; tap < Columns::kTaps; ++tap) {
#pragma unroll
    for (int input = 0; input < kChunk; ++input) {
      Registers<f32, kLanes> weight;
      weight.read(filter + (tap * kGroupInputs + input) * kPitch);
#pragma unroll
      for (int column = 0; column < Columns::kOutputs; ++column) {
        const int pixel = Columns::input(tap, column);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          if (pixel >= 0)
            sums[column][lane] =
                fmaf(inputs[pixel][kDepthwise ? lane : input], weight.whole.lanes[lane], sums[column][lane]);
        }
      }
    }
  }
}

TAPE_INLINE void convolve_tile(const u64* args, const f32* filters, i32 channel, i32 image, i32 top,
                               i32 left) {
  const i32 first_row = Rows::first_input(top), first_column = Columns::first_input(left);
  const i32 first_input = kDepthwise ? channel : channel / kGroupOutputs * kGroupInputs;
  RowSums sums[Rows::kOutputs] = {};
#pragma unroll kUnrolledRows
  for (int step = 0; step < Rows::kInputs; ++step) {
    const i32 row = first_row + step * Rows::kSpacing;
    const bool inside = (u32)row < input_height(args);
    const i32 start = ((image * input_height(args) + (inside ? row : 0)) * input_width(args) + first_column) *
                      kInputChannels;
#pragma unroll 1
    for (int chunk = 0; chunk < kGroupInputs; chunk += kChunk) {
      RowInputs inputs;
      load_pixels<Columns, kInputChannels>(inputs, images(args) + (start + first_input + chunk), first_column,
                                           inside ? input_width(args) : 0);
#pragma unroll
      for (int output = 0; output < Rows::kOutputs; ++output) {
        const int tap = Rows::tap(step, output);
        if (tap >= 0)
          add_row(sums[output], inputs, filters + (tap * Columns::kTaps * kGroupInputs + chunk) * kPitch);
      }
    }
  }

#pragma unroll
  for (int output = 0; output < Rows::kOutputs; ++output) {
    const i32 row = top + output * Rows::kSpacing;
    if (row >= output_height(args))
      break;
    const i32 start = (image * output_height(args) + row) * output_width(args);
    // The epilogue's operands are all requested before its first store, which the compiler must assume to
    // change them.
    Fetched fetched;
#pragma unroll
    for (int visit = 0; visit < Columns::kOutputs; ++visit) {
      const i32 column = min(left + visit * Columns::kSpacing, output_width(args) - 1);
      fetch(args, fetched, visit, (start + column) * kOutputChannels + channel, channel);
    }
#pragma unroll
    for (int visit = 0; visit < Columns::kOutputs; ++visit) {
      const i32 column = left + visit * Columns::kSpacing;
      Registers<Stored, kLanes> result;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        narrow(result.whole.lanes[lane], sums[output][visit][lane]);
      if (column < output_width(args))
        finish(args, fetched, visit, (start + column) * kOutputChannels + channel, result);
    }
  }
}

TAPE_INLINE void run(const u64* args, i32 group, bool settled) {
  f32* const staged = (f32*)block_memory;
  const i32 first_channel = (u32)group % kSlices * kBlockChannels,
            own_channel = threadIdx.x % kVectors * kLanes;
  warm(args, group);
  if (!settled)
    await_previous_launch();
  stage_weights(staged, weights(args), first_channel);
  await_previous_launch();
  // Every thread reads weights that others staged.
  __syncthreads();
  if (threadIdx.x >= kBlockTiles * kVectors || first_channel + own_channel >= kOutputChannels)
    return;

  const u32 across = Columns::tiles(output_width(args)), down = Rows::tiles(output_height(args));
  const u32 tile = (u32)group / kSlices * kBlockTiles + threadIdx.x / kVectors;
  if (tile >= batch(args) * down * across)
    return;
  convolve_tile(args, staged + own_channel, first_channel + own_channel, tile / across / down,
                Rows::first_output(tile / across % down), Columns::first_output(tile % across));
}

// The weight gradient of a depthwise or grouped convolution, by direct f32 multiply-adds.
//
// Layout. Images and the result's gradient are [batch, height, width, channels]. The weights' gradient is
// [outputs, height, width, inputs of a group], and each split of the pixels writes one f32 copy of it.
//
// Algorithm. A warp owns one row of the filter, for kVectors * kLanes output channels and kChunk of their
// inputs, over one split of the pixels. Its threads walk strips of Columns::kOutputs pixels, keep the row's
// sums in registers, and join them by shuffles. The warps of a block take the rows of one filter, and so
// share pixels in the L1 cache. A second launch adds the splits in a fixed order, so no atomic is needed.
//
// Limits. Offsets are 32-bit, and a strip's inputs and a filter row's sums must fit in registers.
//
// Defined before this text: Stored, the constants, Columns (window_axis.cuh), images(), gradient(),
// partials(), splits(), batch(), input_height(), input_width(), output_height() and output_width().

constexpr bool kDepthwise = kGroupInputs == 1 && kGroupOutputs == 1;
constexpr int kInputChannels = kGroups * kGroupInputs, kOutputChannels = kGroups * kGroupOutputs;
constexpr int kSlices = (kOutputChannels + kVectors * kLanes - 1) / (kVectors * kLanes),
              kChunks = kGroupInputs / kChunk;
constexpr int kWarpStrips = 32 / kVectors;

typedef f32 RowSums[Columns::kTaps][kChunk][kLanes];

TAPE_INLINE void add_strip(RowSums& sums, const u64* args, i32 channel, i32 input_channel, i32 filter_row,
                           u32 strip) {
  const u32 across = Columns::tiles(output_width(args)), line = strip / across,
            image = line / output_height(args);
  const i32 row = line % output_height(args) * kRowStride + filter_row * kRowDilation - kRowPadding;
  const i32 left = Columns::first_output(strip % across), first_column = Columns::first_input(left);
  const bool inside = (u32)row < input_height(args);
  const i32 start = (image * input_height(args) + (inside ? row : 0)) * input_width(args) + first_column;
  f32 incoming[Columns::kOutputs][kLanes], inputs[Columns::kInputs][kDepthwise ? kLanes : kChunk];
  load_pixels<Columns, kOutputChannels>(
      incoming, gradient(args) + (i32)((line * output_width(args) + left) * kOutputChannels + channel), left,
      output_width(args));
  load_pixels<Columns, kInputChannels>(inputs, images(args) + (start * kInputChannels + input_channel),
                                       first_column, inside ? input_width(args) : 0);
#pragma unroll
  for (int column = 0; column < Columns::kOutputs; ++column) {
    // Past the last column, a zero gradient would still turn an infinite input into NaN.
    if (left + column * Columns::kSpacing >= output_width(args))
      break;
#pragma unroll
    for (int tap = 0; tap < Columns::kTaps; ++tap) {
#pragma unroll
      for (int term = 0; term < kChunk * kLanes; ++term) {
        const int input = term / kLanes, lane = term % kLanes;
        f32& sum = sums[tap][input][lane];
        sum =
            fmaf(inputs[Columns::input(tap, column)][kDepthwise ? lane : input], incoming[column][lane], sum);
      }
    }
  }
}

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const u32 warp = group * (kThreads / 32) + threadIdx.x / 32;
  const i32 filter_row = warp % kFilterRows, first_input = warp / kFilterRows % kChunks * kChunk;
  const u32 slice = warp / (kFilterRows * kChunks) % kSlices,
            split = warp / (kFilterRows * kChunks * kSlices);
  const i32 channel = (slice * kVectors + threadIdx.x % kVectors) * kLanes;
  await_previous_launch();
  if (split >= splits(args))
    return;

  const u32 strips = batch(args) * output_height(args) * Columns::tiles(output_width(args));
  const u32 share = (strips + splits(args) - 1) / splits(args);
  const u32 end = channel < kOutputChannels ? min(strips, (split + 1) * share) : 0;
  RowSums sums = {};
#pragma unroll 1
  for (u32 strip = split * share + threadIdx.x % 32 / kVectors; strip < end; strip += kWarpStrips) {
    add_strip(sums, args, channel,
              kDepthwise ? channel : channel / kGroupOutputs * kGroupInputs + first_input, filter_row, strip);
  }

  constexpr int kRowTerms = Columns::kTaps * kGroupInputs;
  f32* const own = partials(args) +
                   ((split * kOutputChannels + channel) * kFilterRows + filter_row) * kRowTerms + first_input;
#pragma unroll
  for (int term = 0; term < Columns::kTaps * kChunk * kLanes; ++term) {
    const int tap = term / (kChunk * kLanes), input = term / kLanes % kChunk, lane = term % kLanes;
    const f32 total = across<kVectors, 32>(sums[tap][input][lane]);
    if (threadIdx.x % 32 < kVectors && channel < kOutputChannels)
      own[lane * kFilterRows * kRowTerms + tap * kGroupInputs + input] = total;
  }
}

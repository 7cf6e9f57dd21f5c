// One axis of a sliding window, as a thread sees it: the thread owns a tile of kOutputs outputs, and loads
// each of the kInputs inputs that they need once. Which tap joins an input to an output is then known at
// compile time.
//
// Output o takes tap k from input (o * Stride + k * Dilation - Padding) / Upsampling, where that division is
// exact. Upsampling is above 1 only in a transposed convolution, and divides Outputs. At a stride of 1 a
// tile's outputs lie Dilation apart, so that they share inputs as they would with no dilation.
template <int Taps, int Stride, int Upsampling, int Dilation, int Padding, int Outputs>
struct WindowAxis {
  static constexpr int kTaps = Taps, kOutputs = Outputs;
  static constexpr int kSpacing = Stride == 1 && Upsampling == 1 ? Dilation : 1;
  static constexpr int kTapStep = Dilation / kSpacing;
  static constexpr int kPhase = (Padding % Upsampling + Upsampling) % Upsampling;
  static constexpr int kInputs =
      ((Outputs - 1) * Stride + (Taps - 1) * kTapStep - kPhase + Upsampling) / Upsampling;

  TAPE_INLINE u32 tiles(i32 length) {
    return (length + Outputs * kSpacing - 1) / (Outputs * kSpacing) * kSpacing;
  }
  TAPE_INLINE i32 first_output(u32 tile) { return tile / kSpacing * (kSpacing * Outputs) + tile % kSpacing; }
  TAPE_INLINE i32 first_input(u32 output) {
    return (i32)(output * Stride / Upsampling) - (Padding - kPhase) / Upsampling;
  }

  // The tap, or -1 if the output does not use the input. Both count from the start of the tile.
  TAPE_INLINE constexpr int tap(int input, int output) {
    const int distance = input * Upsampling + kPhase - output * Stride;
    return distance >= 0 && distance % kTapStep == 0 && distance / kTapStep < Taps ? distance / kTapStep : -1;
  }
  // The input, or -1 if the tap falls between two.
  TAPE_INLINE constexpr int input(int tap, int output) {
    const int distance = output * Stride + tap * kTapStep - kPhase;
    return distance >= 0 && distance % Upsampling == 0 ? distance / Upsampling : -1;
  }
};

// Loads the channels of Axis::kSpacing-spaced pixels from one row of an image, as f32. Pixels outside it are
// zeros. The compiler drops the loads that no tap uses.
template <class Axis, int Channels, int Pixels, int Count>
TAPE_INLINE void load_pixels(f32 (&values)[Pixels][Count], const Stored* first, i32 column, u32 width) {
#pragma unroll
  for (int pixel = 0; pixel < Pixels; ++pixel) {
    Registers<Stored, Count> bits = {};
    if ((u32)(column + pixel * Axis::kSpacing) < width)
      bits.read(first + pixel * Axis::kSpacing * Channels);
    load_vector(values[pixel], bits);
  }
}

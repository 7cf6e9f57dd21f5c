// Adds the f32 partial results that the splits of a sum left in the workspace, in a fixed order. Eight
// threads share an element, and neighbouring teams take neighbouring elements.
//
// Defined before this text: Stored, kThreads, kCount, partials(args), splits(args) and result(args).

TAPE_INLINE void run(const u64* args, i32 group, bool) {
  const i32 element = (group * kThreads + threadIdx.x) / 32 * 4 + threadIdx.x % 4;
  await_previous_launch();
  f32 sum = 0;
#pragma unroll 8
  for (i32 split = threadIdx.x % 32 / 4; split < splits(args); split += 8)
    sum += partials(args)[split * kCount + min(element, kCount - 1)];
  sum = across<4, 32>(sum);
  if (threadIdx.x % 32 < 4 && element < kCount)
    narrow(result(args)[element], sum);
}

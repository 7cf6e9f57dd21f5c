// Writes the counts of queries and of keys that cuDNN's attention takes for each sequence. The lengths come from
// data, so they are clamped before the library sees them.

extern "C" __global__ void tape_kernel(const i32* lengths, i64 stride, i32* query_counts, i32* key_counts, i64 batch,
                                       i64 queries, i64 keys) {
  for (i64 sequence = threadIdx.x; sequence < batch; sequence += blockDim.x) {
    query_counts[sequence] = queries;
    key_counts[sequence] = op_minimum(op_maximum((i64)lengths[sequence * stride], 1ll), keys);
  }
}

// What the attention kernels share. `Stored`, `kSize` and the flags are defined before this text.

// Strides are for the batch, a position and a head.
struct Operand {
  Stored* start;
  i64 batch, position, head;

  TAPE_MEMBER Stored* at(i64 own_batch, i64 own_head) const { return start + own_batch * batch + own_head * head; }
};

struct Problem {
  Operand queries, keys, values, result;
  const Stored* bias;
  i64 bias_batch, bias_head, bias_query, bias_key;
  const i32* lengths;
  i64 length_stride;
  // Each head of the keys serves a `run` of the queries' heads.
  i32 query_count, capacity, heads, run;
  f32 scale;

  TAPE_MEMBER i32 length(i64 batch) const { return kCounted ? min(lengths[batch * length_stride], capacity) : capacity; }
};

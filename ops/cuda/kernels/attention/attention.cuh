// What all attention kernels share: where the tensors lie, which keys a query sees, and which it drops.
//
// Defined before this text: Stored, kSize (of a head), and the flags kCausal, kWindowed, kBiased, kCounted
// (the op has lengths) and kDrops.

// The elements in 16 bytes.
constexpr int kChunk = 16 / sizeof(Stored);
constexpr f32 kLog2E = 1.44269504f, kLowest = -3.402823466e38f;

// Strides are for the batch, a position and a head.
struct Operand {
  Stored* start;
  i64 batch, position, head;

  TAPE_MEMBER Stored* at(i64 own_batch, i64 own_head) const {
    return start + own_batch * batch + own_head * head;
  }
};

struct Problem {
  Operand queries, keys, values, result;
  const Stored* bias;
  i64 bias_batch, bias_head, bias_query, bias_key;
  const i32* lengths;
  i64 length_stride;
  // These two are dense, [batch, heads, queries]. The logsumexp may be null.
  const u32* noise;
  f32* logsumexp;
  // Each head of the keys serves a `run` of the queries' heads.
  i32 query_count, capacity, heads, run, window;
  f32 scale;
  u32 drop_below;
  f32 kept_scale;

  TAPE_MEMBER i32 length(i64 batch) const {
    return kCounted ? max(min(lengths[batch * length_stride], capacity), 0) : capacity;
  }
  // A causal query sees the keys below its own number plus this.
  TAPE_MEMBER i32 lead(i32 valid) const { return 1 + (kCounted ? valid - query_count : 0); }
  TAPE_MEMBER i32 first_key(i32 query, i32 valid) const {
    return kWindowed ? max(query + lead(valid) - window, 0) : 0;
  }
  TAPE_MEMBER i32 end_key(i32 query, i32 valid) const {
    return kCausal ? min(valid, query + lead(valid)) : valid;
  }
  TAPE_MEMBER i64 row(i64 batch, i32 head, i32 query) const {
    return (batch * heads + head) * query_count + query;
  }
  TAPE_MEMBER const Stored* bias_of(i64 batch, i64 head) const {
    return bias + batch * bias_batch + head * bias_head;
  }

  // The hash of ops/definitions/composites/layers/attention.h.
  TAPE_MEMBER bool keeps(u32 row_noise, u32 key) const {
    u32 bits = row_noise + key * 0x9e3779b9u;
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    return (bits ^ bits >> 15) * 0x846ca68bu >= drop_below;
  }
};

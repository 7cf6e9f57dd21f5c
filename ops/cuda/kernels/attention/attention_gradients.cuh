// What the two launches of attention's gradient share. It follows attention.cuh.

// Of one query. The logsumexp is in the scores' unit.
struct alignas(16) Statistics {
  f32 logsumexp, delta;
  u32 noise;
  f32 correction;
};

struct Gradients {
  Operand result, queries, keys, values;
  // [batch, heads, queries]
  Statistics* statistics;
};

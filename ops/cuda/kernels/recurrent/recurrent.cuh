// A persistent kernel for all the steps of a recurrent layer, forward or backward.
//
// The recurrent weight stays in registers. A team of kBlocks blocks holds one copy of it, and takes
// kSequences sequences. Each block owns kUnits units of the state, and kLanes neighbouring threads share a
// unit: each holds a slice of the unit's weights for every gate. At each step they multiply those by a vector
// in shared memory, sum across the lanes, apply the cell, and hand the unit's part of the next vector to
// every block of the team. The vector has two buffers, so a step needs one barrier. Teams never wait for one
// another.
//
// A team of several blocks hands the vector on through a mailbox (mailbox.cuh). On an H200 that is as quick
// as a cluster's shared memory, and it can use every multiprocessor.
//
// Forward, the vector is the state. Backward, it is the gradient of the state's share of the gates, and the
// weights are read transposed. Arithmetic is in f32, and the order of a sum does not depend on the batch.
//
// The planner defines the types Stored and State, kCell, kGates, kSize, kBlocks, kUnits, kLanes, kQuads,
// kThreads, kSequences and kTile. kTile is the sequences rounded up to a power of two, and is at most kLanes,
// which is one too.

enum { kTanhCell, kReluCell, kGruCell, kLstmCell };

constexpr int kStates = kCell == kLstmCell ? 2 : 1, kRows = kGates * kSize;
// A lane holds kQuads runs of four weights for each gate, which pads the state to this.
constexpr int kPadded = 4 * kQuads * kLanes;

struct RecurrentArguments {
  const Stored* projected;
  const Stored* weight;
  const i64* lengths;  // Or null.
  i32 steps, batch, reverse;
  u8* mail;  // Unused by a team of one block.
};

// One thread's place, its weights, and its traffic with the rest of the team.
template <bool Backward>
struct RecurrentThread {
  static constexpr int kParts = Backward ? kGates : 1, kSums = Backward ? 1 : kGates;
  static constexpr int kVector = kParts * kPadded, kBuffer = kSequences * kVector;

  Mailbox<kSequences * kParts * kSize, kThreads> mailbox;
  i32 lane, unit, sequence, length;
  // Whether its unit and sequence exist. The lanes from kTile on repeat the work of those below, and store
  // nothing.
  bool exists, stores;
  f32 weights[kGates][kQuads][4];

  TAPE_MEMBER RecurrentThread(const RecurrentArguments& a, i32 group) {
    if constexpr (kBlocks > 1)
      group = mailbox.join(a.mail, kBlocks);
    const i32 own = threadIdx.x / kLanes;
    lane = threadIdx.x % kLanes;
    unit = own < kUnits ? group % kBlocks * kUnits + own : kSize;
    sequence = group / kBlocks * kSequences + lane % kTile;
    exists = unit < kSize && lane % kTile < kSequences && sequence < a.batch;
    stores = exists && lane < kTile;
    length = !exists ? 0 : a.lengths ? max(min(a.lengths[sequence], (i64)a.steps), 0ll) : a.steps;
#pragma unroll
    for (int each = 0; each < kGates * kQuads * 4; ++each) {
      const int gate = each / (kQuads * 4), quad = each / 4 % kQuads,
                other = (quad * kLanes + lane) * 4 + each % 4;
      const int at = gate * kSize * kSize + (Backward ? other * kSize + unit : unit * kSize + other);
      weights[gate][quad][each % 4] = unit < kSize && other < kSize ? widen(a.weight[at]) : 0;
    }
    for (int at = threadIdx.x; at < 2 * kBuffer; at += kThreads)
      buffer(0)[at] = 0;
    __syncthreads();
  }

  TAPE_INLINE f32* buffer(i32 turn) { return (f32*)block_memory + turn % 2 * kBuffer; }

  // Waits until the block has the turn's whole vector.
  TAPE_MEMBER void await(i32 turn) const {
    if constexpr (kBlocks > 1)
      mailbox.collect(turn,
                      [&](u32 at, f32 value) { buffer(turn)[at / kSize * kPadded + at % kSize] = value; });
    __syncthreads();
  }

  // The other blocks wait for every sequence, even one past the batch's end.
  TAPE_MEMBER void publish(i32 turn, const f32 (&values)[kParts]) const {
    if (unit >= kSize || lane >= kSequences)
      return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if constexpr (kBlocks > 1)
        mailbox.post(turn, (lane * kParts + part) * kSize + unit, values[part]);
      else
        buffer(turn)[lane * kVector + part * kPadded + unit] = values[part];
    }
  }

  // Gives the products for this thread's unit and sequence.
  TAPE_MEMBER void multiply(i32 turn, f32 (&totals)[kSums]) const {
    f32 sums[kTile][kGates] = {};
    const float4* vectors = (const float4*)buffer(turn) + lane;
#pragma unroll
    for (int each = 0; each < kQuads * kSequences * kGates; ++each) {
      const int gate = each % kGates, item = each / kGates % kSequences, quad = each / (kGates * kSequences);
      const float4 v = vectors[(item * kVector + (Backward ? gate * kPadded : 0)) / 4 + quad * kLanes];
      const f32* w = weights[gate][quad];
      sums[item][gate] = fmaf(w[3], v.w, fmaf(w[2], v.z, fmaf(w[1], v.y, fmaf(w[0], v.x, sums[item][gate]))));
    }
#pragma unroll
    for (int which = 0; which < kSums; ++which) {
      f32 items[kTile];
#pragma unroll
      for (int item = 0; item < kTile; ++item) {
        items[item] = sums[item][which];
#pragma unroll
        for (int gate = 1; Backward && gate < kGates; ++gate)
          items[item] += sums[item][gate];
      }
      // At each of the first exchanges, a lane keeps half of its sequences and hands over the other half.
#pragma unroll
      for (int mask = 1; mask < kTile; mask *= 2) {
#pragma unroll
        for (int item = 0; item < kTile; item += 2 * mask) {
          const f32 even = items[item], odd = items[item + mask];
          items[item] =
              (lane & mask ? odd : even) + __shfl_xor_sync(0xffffffffu, lane & mask ? even : odd, mask);
        }
      }
      totals[which] = across<kTile, kLanes>(items[0]);
    }
  }

  TAPE_MEMBER i64 item(const RecurrentArguments& a, i32 step) const { return (i64)step * a.batch + sequence; }

  // Parts lie `stride` apart. What does not exist reads as 0.
  template <class T, int Count>
  TAPE_MEMBER void read(T (&values)[Count], const T* from, i64 row, i64 stride) const {
#pragma unroll
    for (int part = 0; part < Count; ++part)
      values[part] = exists ? from[row + part * stride + unit] : T{};
  }

  template <class T, int Count>
  TAPE_MEMBER void write(T* to, i64 row, i64 stride, const f32 (&values)[Count]) const {
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      if (stores && to)
        narrow(to[row + part * stride + unit], values[part]);
    }
  }
};

template <class T, int Count>
TAPE_INLINE void widen_all(f32 (&to)[Count], const T (&from)[Count]) {
#pragma unroll
  for (int part = 0; part < Count; ++part)
    to[part] = widen(from[part]);
}

// A cell's activations, and the state that they give.
struct CellValues {
  f32 gates[kGates], squashed, next[kStates];

  TAPE_MEMBER CellValues(const f32 (&projected)[kGates], const f32 (&hidden)[kGates],
                         const f32 (&old)[kStates]) {
    const f32 first = projected[0] + hidden[0];
    apply<kCell>(first, projected, hidden, old);
  }

  template <int Cell>
  TAPE_MEMBER void apply(f32 first, const f32* projected, const f32* hidden, const f32* old) {
    if constexpr (Cell == kLstmCell) {
      gates[0] = op_sigmoid(first);
      gates[1] = op_sigmoid(projected[1] + hidden[1]);
      gates[2] = op_tanh(projected[2] + hidden[2]);
      gates[3] = op_sigmoid(projected[3] + hidden[3]);
      next[1] = gates[1] * old[1] + gates[0] * gates[2];
      squashed = op_tanh(next[1]);
      next[0] = gates[3] * squashed;
    } else if constexpr (Cell == kGruCell) {
      gates[0] = op_sigmoid(first);
      gates[1] = op_sigmoid(projected[1] + hidden[1]);
      gates[2] = op_tanh(projected[2] + gates[0] * hidden[2]);
      next[0] = (1 - gates[1]) * gates[2] + gates[1] * old[0];
    } else {
      next[0] = Cell == kTanhCell ? op_tanh(first) : op_relu(first);
    }
  }

  // Turns `state`, the new state's gradient, into what reaches the old one other than through `hidden`.
  template <int Cell>
  TAPE_MEMBER void backward(const f32* hidden, const f32* old, f32* state, f32* of_projected,
                            f32* of_hidden) const {
    const f32 g = state[0];
    const auto slope = [&](int gate) { return gates[gate] * (1 - gates[gate]); };
    state[0] = 0;
    if constexpr (Cell == kLstmCell) {
      const f32 memory = state[1] + g * gates[3] * (1 - squashed * squashed);
      of_projected[0] = memory * gates[2] * slope(0);
      of_projected[1] = memory * old[1] * slope(1);
      of_projected[2] = memory * gates[0] * (1 - gates[2] * gates[2]);
      of_projected[3] = g * squashed * slope(3);
      state[1] = memory * gates[1];
    } else if constexpr (Cell == kGruCell) {
      of_projected[2] = g * (1 - gates[1]) * (1 - gates[2] * gates[2]);
      of_projected[0] = of_projected[2] * hidden[2] * slope(0);
      of_projected[1] = g * (old[0] - gates[2]) * slope(1);
      state[0] = g * gates[1];
    } else {
      of_projected[0] = Cell == kTanhCell ? g * (1 - next[0] * next[0]) : next[0] > 0 ? g : 0;
    }
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      of_hidden[gate] = of_projected[gate] * (Cell == kGruCell && gate == 2 ? gates[0] : 1);
  }
};

// `saved_hidden` and `olds` may be null.
TAPE_INLINE void recur(const RecurrentArguments& a, i32 group, const Stored* bias, const State* start,
                       State* outputs, State* end, Stored* saved_hidden, State* olds) {
  const RecurrentThread<false> self(a, group);
  const i64 state_stride = (i64)a.batch * kSize, own_state = (i64)self.sequence * kSize;
  const auto step_at = [&](i32 turn) { return a.reverse ? a.steps - 1 - turn : turn; };
  Stored loaded[kGates];
  State first[kStates];
  f32 biases[kGates], state[kStates];
  self.read(loaded, bias, 0, kSize);
  widen_all(biases, loaded);
  self.read(first, start, own_state, state_stride);
  widen_all(state, first);
  self.publish(0, {state[0]});
  for (i32 turn = 0; turn < a.steps; ++turn) {
    const i64 item = self.item(a, step_at(turn));
    // These are not needed until the products are done.
    self.read(loaded, a.projected, item * kRows, kSize);
    self.await(turn);
    f32 hidden[kGates], projected[kGates], old[kStates];
    self.multiply(turn, hidden);
    widen_all(projected, loaded);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      hidden[gate] += biases[gate];
    const CellValues cell(projected, hidden, state);
    const bool going = step_at(turn) < self.length;
#pragma unroll
    for (int part = 0; part < kStates; ++part) {
      old[part] = state[part];
      if (going)
        state[part] = rounded<State>(cell.next[part]);
    }
    self.publish(turn + 1, {state[0]});
    const f32 output[1] = {going ? state[0] : 0};
    self.write(outputs, item * kSize, 0, output);
    self.write(saved_hidden, item * kRows, kSize, hidden);
    self.write(olds, item * kSize, a.steps * state_stride, old);
  }
  self.write(end, own_state, state_stride, state);
}

// `of_hidden` may be null.
TAPE_INLINE void recur_backward(const RecurrentArguments& a, i32 group, const Stored* saved_hidden,
                                const State* olds, const State* of_outputs, const State* of_end,
                                Stored* of_projected, State* of_start, Stored* of_hidden) {
  const RecurrentThread<true> self(a, group);
  const i64 state_stride = (i64)a.batch * kSize, own_state = (i64)self.sequence * kSize;
  const auto step_at = [&](i32 turn) { return a.reverse ? turn : a.steps - 1 - turn; };
  Stored next_projected[kGates], next_hidden[kGates];
  State next_old[kStates], next_incoming[1];
  const auto fetch = [&](i32 turn) {
    const i64 item = self.item(a, step_at(min(turn, a.steps - 1)));
    self.read(next_projected, a.projected, item * kRows, kSize);
    self.read(next_hidden, saved_hidden, item * kRows, kSize);
    self.read(next_old, olds, item * kSize, a.steps * state_stride);
    self.read(next_incoming, of_outputs, item * kSize, 0);
  };
  f32 state[kStates];
  self.read(next_old, of_end, own_state, state_stride);
  widen_all(state, next_old);
  fetch(0);
  for (i32 turn = 0; turn < a.steps; ++turn) {
    f32 projected[kGates], hidden[kGates], old[kStates], to_projected[kGates] = {}, to_hidden[kGates] = {};
    widen_all(projected, next_projected);
    widen_all(hidden, next_hidden);
    widen_all(old, next_old);
    const bool going = step_at(turn) < self.length;
    if (going) {
      state[0] += widen(next_incoming[0]);
      CellValues(projected, hidden, old).backward<kCell>(hidden, old, state, to_projected, to_hidden);
    }
    self.publish(turn, to_hidden);
    fetch(turn + 1);
    const i64 item = self.item(a, step_at(turn));
    self.write(of_projected, item * kRows, kSize, to_projected);
    self.write(of_hidden, item * kRows, kSize, to_hidden);
    self.await(turn);
    f32 through_hidden[1];
    self.multiply(turn, through_hidden);
    if (going)
      state[0] += through_hidden[0];
  }
  self.write(of_start, own_state, state_stride, state);
}

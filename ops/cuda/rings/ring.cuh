// A resident kernel that answers a ring (see ops/ring.h). The first block takes requests and writes replies.
//
// Defined before this text: the constants, and
//   load_tensors(args), store_tensors(args)   between the engine's tensors and shared memory
//   request_of(args), reply_of(args)          where the messages lie

struct Control {
  alignas(128) u32 order;
  alignas(128) u64 answered;
  alignas(128) u32 running;
};
constexpr u32 kServe = 0, kAbandon = 2;
constexpr u64 kCancelled = ~0ull;

// In the workspace, which starts as zeros.
struct Grid {
  FaultRecord fault;
  u32 arrivals, parks;
};

// The first words of the arguments.
struct Links {
  volatile Control* control;
  const volatile u64* requests;
  volatile u64* replies;
  volatile FaultRecord* faults;
  Grid* grid;
  u64 capacity, idle_cycles, lease_cycles;
};

// The count's top bit turns over when the last block arrives, so it never needs a reset.
TAPE_INLINE void barrier(const Links& links) {
  __syncthreads();
  if constexpr (kBlocks > 1) {
    if (threadIdx.x == 0) {
      __threadfence();
      const u32 before = atomicAdd(&links.grid->arrivals, blockIdx.x == 0 ? 0x80000000u - (kBlocks - 1) : 1);
      while (((before ^ *(volatile u32*)&links.grid->arrivals) & 0x80000000u) == 0) {
      }
      __threadfence();
    }
    __syncthreads();
  }
}

TAPE_INLINE bool is_leader() { return blockIdx.x == 0 && threadIdx.x == 0; }

// Whether to take a branch, or another turn of a loop. A read of the host's memory is slow, so it is rare.
TAPE_INLINE bool goes_on(const Links& links, const boolean* condition, u64& asked) {
  if (is_leader() && (u64)clock64() - asked > 200000) {
    asked = clock64();
    if (links.control->order == kAbandon)
      atomicExch(&links.grid->fault.site, kCancelled);
  }
  barrier(links);
  const bool result =
      (!condition || *(const volatile u8*)condition != 0) && *(volatile u64*)&links.grid->fault.site == 0;
  barrier(links);
  return result;
}

// Stands for a pointer to whatever type a user's function takes.
struct AnyPointer {
  void* address;
  template <class T>
  TAPE_MEMBER operator T*() const {
    return (T*)address;
  }
};

TAPE_INLINE void compute(const u64* args, const Links& links);

// One thread watches the host's order, and each of the others a word of the request.
struct Intake {
  static constexpr int kWatched = kRequestWords < kThreads - 1 ? kRequestWords : kThreads - 1;
  const Links& links;
  u64 started, slot, seen;
  // Apart from `seen`, since widening it would wait for a read that is meant to run ahead.
  u32 order;
  bool looked;

  TAPE_MEMBER void look() {
    if (threadIdx.x < kWatched)
      seen = links.requests[slot * kRequestWords + threadIdx.x];
    if (threadIdx.x == kThreads - 1)
      order = links.control->order;
  }

  // False if it is time to park.
  TAPE_MEMBER bool take(u32 tag, u32* request, bool may_leave) {
    bool waited = false;
    if (!looked)
      look();
    for (const u64 since = clock64();; waited = true, look()) {
      const u64 now = clock64();
      const bool leaves =
          threadIdx.x == kThreads - 1 && (order != kServe || now - since > links.idle_cycles ||
                                          (may_leave && now - started > links.lease_cycles));
      if (__syncthreads_and(!leaves && (threadIdx.x >= kWatched || seen >> 32 == tag)))
        break;
      if (__syncthreads_or(leaves))
        return false;
    }
    if (threadIdx.x < kWatched)
      request[threadIdx.x] = seen;
    for (i32 word = kWatched + threadIdx.x; word < kRequestWords; word += kThreads) {
      u64 more;
      do
        more = links.requests[slot * kRequestWords + word];
      while (more >> 32 != tag);
      request[word] = more;
    }
    // If requests are queueing, the next is fetched while this one is computed. Otherwise that would only
    // delay it.
    slot = slot + 1 == links.capacity ? 0 : slot + 1;
    looked = !waited;
    if (looked)
      look();
    return true;
  }
};

TAPE_INLINE void answer(const Links& links, u64 number, u64 slot, const u32* reply) {
  volatile u64* const to = links.replies + slot * (kReplyWords + 1);
  const u64 tag = (number + 1) << 32;
  for (i32 word = threadIdx.x; word < kReplyWords; word += kThreads)
    to[word] = tag | reply[word];
  if (threadIdx.x == kThreads - 32) {
    volatile FaultRecord& fault = links.grid->fault;
    const bool faulted = kCanFault && fault.site != 0;
    if (faulted) {
      links.faults[slot].site = fault.site;
      links.faults[slot].index = fault.index;
      links.faults[slot].limit = fault.limit;
      fault.site = 0;
      __threadfence_system();
    }
    to[kReplyWords] = tag | faulted;
    links.control->answered = number + 1;
  }
}

struct Arguments {
  Links links;
  u64 args[kWords];
};

extern "C" __global__ void __launch_bounds__(kThreads, 1) tape_ring(const __grid_constant__ Arguments all) {
  const Links& links = all.links;
  const u64 first = blockIdx.x == 0 ? links.control->answered : 0;
  Intake intake{links, (u64)clock64(), first % links.capacity};
  load_tensors(all.args);
  for (u64 number = first;; ++number) {
    const u64 slot = intake.slot;
    bool parks = blockIdx.x == 0 && !intake.take(number + 1, request_of(all.args), number > first);
    if (kBlocks > 1 && is_leader())
      links.grid->parks = parks;
    barrier(links);
    if (kBlocks > 1)
      parks = *(volatile u32*)&links.grid->parks;
    if (parks)
      break;
    compute(all.args, links);
    barrier(links);
    if (blockIdx.x == 0)
      answer(links, number, slot, reply_of(all.args));
  }
  store_tensors(all.args);
  __threadfence_system();
  barrier(links);
  if (is_leader())
    links.control->running = 0;
}

// Tells a graph's conditional nodes whether to run. A handle of 0 stands for no node.

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, u32 value);

extern "C" __global__ void tape_kernel(u64 if_true, u64 if_false, const boolean* condition,
                                       FaultRecord* fault, const volatile u8* cancelled) {
  if (cancelled != nullptr && *cancelled != 0 && is_healthy(fault))
    fault->site = ~0ull;
  const bool healthy = is_healthy(fault);
  if (if_true != 0)
    cudaGraphSetConditional(if_true, healthy && widen(*condition));
  if (if_false != 0)
    cudaGraphSetConditional(if_false, healthy && !widen(*condition));
}

// A CUDA graph with a loop, and nothing of Tape's. See docs/architecture.md for what it shows.
#include <cstdio>
#include <cstdlib>

namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    std::puts(cudaGetErrorString(result));
    std::exit(1);
  }
}

__global__ void count(cudaGraphConditionalHandle goes_on, int* turns) {
  cudaGraphSetConditional(goes_on, ++*turns < 20000);
}

}  // namespace

int main() {
  int* turns = nullptr;
  check(cudaMalloc(&turns, sizeof(int)));
  check(cudaMemset(turns, 0, sizeof(int)));

  cudaGraph_t graph = nullptr;
  cudaGraphConditionalHandle goes_on = 0;
  check(cudaGraphCreate(&graph, 0));
  check(cudaGraphConditionalHandleCreate(&goes_on, graph, 1, cudaGraphCondAssignDefault));

  cudaGraphNode_t node = nullptr;
  cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
  loop.conditional.handle = goes_on;
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  check(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));

  void* arguments[] = {&goes_on, &turns};
  const cudaKernelNodeParams body{reinterpret_cast<void*>(count), dim3(1), dim3(1), 0, arguments, nullptr};
  check(cudaGraphAddKernelNode(&node, loop.conditional.phGraph_out[0], nullptr, 0, &body));

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaGraphLaunch(executable, nullptr));
  check(cudaDeviceSynchronize());
  std::puts("finished");
}

#include "tests/simulator/stream.h"

#include <atomic>
#include <iostream>

#include "base/error.h"

namespace tape::simulator {
namespace {

std::atomic<CUresult> fault = CUDA_SUCCESS;

}  // namespace

void run(const std::vector<Node>& nodes) {
  std::unique_ptr<Grid> started;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    const std::unique_ptr<Grid> grid =
        started || !node.launch ? std::exchange(started, nullptr) : std::make_unique<Grid>(*node.launch);
    const Node& next = nodes[std::min(index + 1, nodes.size() - 1)];
    if (&next != &node && next.launch && next.launch->overlaps && next.stream == node.stream) {
      started = std::make_unique<Grid>(*next.launch);
      started->start();
    }
    grid ? grid->finish() : node.work();
  }
}

CUresult enqueue(Node node) {
  if (const std::shared_ptr<CUgraph_st> graph = recording_of(node.stream)) {
    graph->nodes.push_back(std::move(node));
  } else if (fault == CUDA_SUCCESS) {
    try {
      run({std::move(node)});
    } catch (const Error& error) {
      std::cerr << "simulator: " << error.what() << '\n';
      fault = CUDA_ERROR_LAUNCH_FAILED;
    }
  }
  return fault;
}

CUresult last_fault() { return fault; }

}  // namespace tape::simulator

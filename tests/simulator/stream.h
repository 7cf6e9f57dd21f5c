// Streams and graphs. Work runs as soon as it is given, unless its stream is being recorded.
#pragma once

#include <cuda.h>

#include <list>

#include "tests/simulator/grid.h"

namespace tape::simulator {

struct Node {
  /// One or the other.
  std::shared_ptr<const Launch> launch = {};
  std::function<void()> work = {};
  CUstream stream = nullptr;
};

/// Runs them in order. A launch that overlaps starts before the one ahead of it has written anything.
void run(const std::vector<Node>& nodes);

/// After a fault, which it prints, this and all later calls fail.
CUresult enqueue(Node node);
CUresult last_fault();

}  // namespace tape::simulator

struct CUgraph_st {
  std::vector<tape::simulator::Node> nodes;
  /// What its conditional nodes read, and their bodies.
  std::shared_ptr<std::list<std::uint32_t>> conditions = std::make_shared<std::list<std::uint32_t>>();
  std::list<CUgraph> bodies = {};
};

struct CUstream_st {
  /// It expires when the recording ends.
  std::weak_ptr<CUgraph_st> recording;
  std::shared_ptr<CUgraph_st> begun;
};

namespace tape::simulator {

/// Null unless the stream is being recorded. The default streams have small numbers for handles.
inline std::shared_ptr<CUgraph_st> recording_of(CUstream stream) {
  return std::bit_cast<Word>(stream) > 2 ? stream->recording.lock() : nullptr;
}

}  // namespace tape::simulator

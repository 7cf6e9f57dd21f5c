// Runs a kernel, one cluster of blocks at a time. Each warp runs until it must wait, and the warps of odd
// clusters take their turns in reverse, so a missing barrier gives a wrong result. A grid whose blocks poll
// for each other's work runs as one cluster.
#pragma once

#include "tests/simulator/warp.h"

namespace tape::simulator {

struct Launch {
  const Entry* entry = nullptr;
  std::array<unsigned, 3> blocks{};
  std::array<unsigned, 3> threads{};
  std::size_t dynamic_shared = 0;

  unsigned cluster = 1;
  /// Whether it may start before the launch ahead has ended.
  bool overlaps = false;
  std::vector<std::byte> parameters = {};
};

class Grid {
 public:
  explicit Grid(const Launch& launch);

  /// Runs the first cluster until it waits for the launch ahead.
  void start();
  /// Throws if a thread faults, or if all wait.
  void finish();

 private:
  void load_cluster(unsigned first_block);
  void load_warp(std::size_t number, unsigned first_block);
  Word special(const std::string& name, unsigned block, unsigned thread) const;
  void run_cluster(bool reversed);
  bool lower_barriers();
  void run_warp(Warp& warp) const;
  void run_lanes(Warp& warp, Mask lanes, std::uint32_t first, std::uint32_t end) const;

  const Launch& launch_;
  const Module& module_;
  unsigned block_threads_;
  std::size_t block_warps_;
  /// Dynamic shared memory starts here.
  std::size_t static_shared_;
  std::size_t shared_pitch_;
  std::size_t local_pitch_;
  std::shared_ptr<std::byte> parameters_;
  std::shared_ptr<std::byte> shared_;
  std::shared_ptr<std::byte> local_;
  std::vector<Warp> warps_;
  std::vector<std::array<Word, 16>> named_arrivals_;
  bool is_ahead_done_ = false;
};

}  // namespace tape::simulator

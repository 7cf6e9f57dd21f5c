// A step that launches independent subkernels as one kernel.
#pragma once

#include "ops/cuda/kernels/subkernel.h"
#include "ops/cuda/runtime/launcher.h"

namespace tape::cuda {

class SubkernelLauncher final : public Launcher {
 public:
  explicit SubkernelLauncher(Subkernel subkernel) { subkernels_.push_back(std::move(subkernel)); }

  /// Whether one kernel can run `subkernel` too, with neither it nor the others much slowed.
  bool has_room_for(const Subkernel& subkernel, const Target& target) const;
  void add(Subkernel subkernel);

  bool is_made_of_subkernels() const override { return true; }
  void overlap(const std::function<bool(BufferId)>& is_settled) override;

  std::vector<std::string> take_sources() override;
  void use_functions(std::span<const CUfunction> functions) override;

  Bytes workspace() const override { return 0; }
  void bind(const Bindings& bindings, Placement workspace) override;
  void enqueue(CUstream stream) override { launch(stream, overlaps_); }
  void enqueue_alone(CUstream stream) override { launch(stream, false); }

 private:
  int most(int Subkernel::*field) const;
  Bytes shared() const;
  void launch(CUstream stream, bool overlaps);

  /// Those with the same source are neighbours.
  std::vector<Subkernel> subkernels_;
  std::vector<bool> settled_;
  bool overlaps_ = false;
  CUfunction function_ = nullptr;
  std::vector<std::uint64_t> args_;
  std::int64_t blocks_ = 0;
};

}  // namespace tape::cuda

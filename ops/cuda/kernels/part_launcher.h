// A step that launches independent parts as one kernel.
#pragma once

#include "ops/cuda/kernels/part.h"
#include "ops/cuda/runtime/launcher.h"

namespace tape::cuda {

class PartLauncher final : public Launcher {
 public:
  explicit PartLauncher(Part part) { parts_.push_back(std::move(part)); }

  /// Whether one kernel can run `part` too, with neither it nor the others much slowed.
  bool has_room_for(const Part& part, const Target& target) const;
  void add(Part part);

  bool is_made_of_parts() const override { return true; }
  void overlap(const std::function<bool(BufferId)>& is_settled) override;

  std::vector<std::string> take_sources() override;
  void use_functions(std::span<const CUfunction> functions) override;

  Bytes workspace() const override { return 0; }
  void bind(const Bindings& bindings, Placement workspace) override;
  void enqueue(CUstream stream) override { launch(stream, overlaps_); }
  void enqueue_alone(CUstream stream) override { launch(stream, false); }

 private:
  int most(int Part::*field) const;
  Bytes shared() const;
  void launch(CUstream stream, bool overlaps);

  /// Those with the same source are neighbours.
  std::vector<Part> parts_;
  std::vector<bool> settled_;
  bool overlaps_ = false;
  CUfunction function_ = nullptr;
  std::vector<std::uint64_t> words_;
  std::int64_t blocks_ = 0;
};

}  // namespace tape::cuda

// What a candidate in planning/registry.cpp is asked, and what it answers. Planning needs no GPU.
#pragma once

#include "ops/codegen/kernel_analysis.h"
#include "ops/cuda/kernels/subkernel.h"
#include "ops/cuda/runtime/launcher.h"
#include "ops/registry.h"

namespace tape::cuda {

struct LibraryEpilogue;

using LauncherOrDeclined = OrDeclined<std::unique_ptr<Launcher>>;

/// What needs a device in order to be planned. One that is not present has stand-ins.
class Libraries {
 public:
  virtual ~Libraries() = default;
  virtual LauncherOrDeclined blas(const Matmul& matmul, const LibraryEpilogue& epilogue,
                                  const Block& block) = 0;
  virtual LauncherOrDeclined cudnn(const Composite& composite, const Block& block) = 0;
  virtual LauncherOrDeclined nccl(const Composite& collective, const Block& block) = 0;
  virtual LauncherOrDeclined user_kernel(const Call& call, const Block& block) = 0;
};

struct Request {
  /// The command to run, and those after it that the plan may run too. No matmul has a prologue.
  std::span<const Command> commands;
  const Block& block;
  const Target& target;
  Libraries& libraries;
  /// A kernel that reads the command's first output, and that the plan may fuse. Whether a candidate takes a
  /// composite, and the order of its sums, must not depend on this: `tape verify` runs commands alone.
  const Kernel* epilogue = nullptr;
  /// Whether that output must be written even if the epilogue is fused.
  bool result_is_read_later = true;

  const Command& command() const { return commands.front(); }
  /// Null if the command is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&command().operation);
  }
  /// Null unless the command is a composite of this name.
  const Composite* composite(std::string_view name) const {
    const auto* found = as<Composite>();
    return found != nullptr && found->name == name ? found : nullptr;
  }
  std::int64_t value(const Size& size) const { return size.evaluate(block.symbols); }
  DType type_of(const View& view) const { return block.buffers[view.buffer].type; }
};

struct Launch {
  /// A subkernel may share a kernel with independent subkernels. Several subkernels are a sequence of kernels
  /// that share `workspace`, and that each start early where the GPU can.
  std::variant<std::vector<Subkernel>, std::unique_ptr<Launcher>> work;
  Accesses accesses;
  /// Whether it can record a fault.
  bool faults = false;
  /// For subkernels. It holds anything at the start of each run.
  Bytes workspace = 0;
  /// Which of the request's commands it is timed as.
  std::size_t command = 0;
  /// See StepTraits.
  bool background = false;
  bool streams = false;
};

struct Plan {
  explicit Plan(Launch launch, bool fuses = false) : fuses_epilogue(fuses) {
    launches.push_back(std::move(launch));
  }
  Plan() = default;

  std::vector<Launch> launches;
  bool fuses_epilogue = false;
  /// How many of the request's commands it runs.
  std::size_t commands = 1;
  /// Whether it grants what Block::batch_invariant asks for.
  bool batch_invariant = false;
};

using Proposal = OrDeclined<Plan>;
using Candidate = CandidateOf<Request, Plan>;

}  // namespace tape::cuda

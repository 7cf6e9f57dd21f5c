// A GPU that has no libraries, on which every command is generated. This turns blocks into launches, and a
// back end adds memory, transfers and a way to launch. Steps run in order, and the host times them.
#pragma once

#include "ops/portable/portable_dialect.h"
#include "ops/user_kernels.h"

namespace tape::portable {

/// One launch of a kernel.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual void bind(const Bindings& /*bindings*/, Placement /*workspace*/) {}
  /// Only PortableDevice::submit calls this. It allocates nothing.
  virtual void enqueue() = 0;
};

using Launchers = std::span<const std::unique_ptr<Launcher>>;

/// The parameter must not be a Number.
Placement place_of(const KernelParameter& parameter, const Bindings& bindings, Placement workspace);

class PortableDevice : public Device {
 public:
  void draw(Placement to, std::int64_t count, const RandomDraw& draw) final;
  std::unique_ptr<Executable> prepare(const Block& block) final;

  virtual const PortableDialect& dialect() const = 0;
  virtual GpuLimits limits() const = 0;
  virtual bool has_wide_indices() const = 0;
  /// How many turns one thread may take, in all its loops.
  virtual std::int64_t most_turns() const { return std::numeric_limits<std::int64_t>::max(); }
  /// Throws if the kernel is beyond the device's limits.
  virtual std::unique_ptr<Launcher> launcher(PrintedKernel kernel, const Block& block) = 0;
  /// Called with the launchers of a block's generated kernels, before any is bound.
  virtual void compile(std::span<Launcher* const> launchers) = 0;
  /// Starts these in order, as one piece of work.
  virtual void submit(Launchers launchers) = 0;
};

/// Every user's kernel on a PortableDevice is one of these.
class PortableKernel : public UserKernel {
 public:
  explicit PortableKernel(PortableDevice& device) : device_(device) {}

  double launch(const LaunchShape& shape, std::span<const KernelArgument> arguments, bool timed) final;
  /// Checks the launch. The first `inputs` arguments are only read. The result needs no binding.
  virtual std::unique_ptr<Launcher> launcher(const LaunchShape& shape,
                                             std::span<const KernelArgument> arguments,
                                             std::size_t inputs) = 0;

 private:
  PortableDevice& device_;
};

/// Runs `compile`, and notes in `info` when that was and how long it took.
void time_compilation(ModuleInfo& info, const std::function<void()>& compile);

}  // namespace tape::portable

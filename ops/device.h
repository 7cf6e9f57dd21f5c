// The seam between the VM and a back end. A device runs its work in the order given, perhaps after the
// call returns. One thread uses it at a time. Failures are thrown as Error.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>

#include "ops/kernel_choice.h"
#include "schema/tape.h"

namespace tape {

/// Allocations, and the places of temporaries and workspaces, are aligned to this.
inline constexpr Bytes kMemoryAlignment = 256;

inline Bytes aligned_size(Bytes bytes) {
  return (bytes + kMemoryAlignment - 1) / kMemoryAlignment * kMemoryAlignment;
}

inline std::int64_t divide_rounding_up(std::int64_t count, std::int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

struct DeviceOptions {
  /// CPU threads to use; 0 means all cores.
  int threads = 0;
  /// Lets f32 matrix products round their inputs to 10 bits of fraction.
  bool tf32 = false;
  /// Replays recorded graphs, where the device has them.
  bool graphs = true;
  /// Uses the CPU's widest instructions, and not only those that every such processor has.
  bool wide_vectors = true;
  /// Uses cuDNN, where it is installed.
  bool cudnn = true;
};

struct DeviceInfo {
  /// What opens it: "cpu", "cuda:0".
  std::string id;
  std::string name;
  /// The instruction set or compute capability.
  std::string architecture = {};
  std::string driver = {};
  Bytes memory = 0;
  /// Why it cannot be opened, or empty.
  std::string problem = {};
  /// The same whatever the order of the devices.
  std::string uuid = {};
  int ordinal = 0;
  /// Whether it only imitates a GPU, on the CPU.
  bool software = false;
  /// A device without it refuses each command that has an f64 value.
  bool has_f64 = true;
  /// Whether its convolutions pack constant weights from any layout, so that no other copy is worth keeping.
  bool packs_convolution_weights = false;
};

/// Opaque device memory. It may outlive its device object.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual Bytes size() const = 0;
  /// Tells whether it has moved, or overlaps another. A device without pointers makes it up.
  virtual void* address() const = 0;
  /// What a host that shares it is given: a pointer, or the device's own kind of buffer.
  virtual void* handle() const { return address(); }
};

/// Memory on a device that has plain pointers. `start` owns it.
class PointerMemory final : public Memory {
 public:
  PointerMemory(std::shared_ptr<void> start, Bytes size) : start_(std::move(start)), size_(size) {}

  Bytes size() const override { return size_; }
  void* address() const override { return start_.get(); }

 private:
  std::shared_ptr<void> start_;
  Bytes size_;
};

struct Placement {
  Memory* memory = nullptr;
  Bytes offset = 0;

  bool operator==(const Placement&) const = default;
};

/// What a failed Check leaves in device memory. `site` is 0 until then, and then its immediate plus 1.
struct FaultRecord {
  std::uint64_t site = 0;
  std::int64_t index = 0;
  std::int64_t limit = 0;
};

/// The site of a loop that was cancelled on the device.
inline constexpr std::uint64_t kCancelledSite = ~std::uint64_t{0};

class Communicator;
class Module;
class Resident;
struct ModuleCode;
struct RingFunction;
struct UserLaunch;
struct WeightPacking;

/// A straight run of validated commands whose views have been checked under `symbols`.
struct Block {
  std::span<const Buffer> buffers;
  SymbolValues symbols;
  Commands commands;
  /// A Call here runs a user's kernel, and its `function` is an index into these.
  const UserLaunch* user_launches = nullptr;
  /// The tape's, for naming a command that the device refuses. It may be empty.
  std::span<const Location> locations = {};
  /// By BufferId: how many commands of the whole function name the buffer. It is empty if that is unknown.
  std::span<const std::uint32_t> uses = {};
  /// Asks for kernels in which a row's bits do not depend on the symbols, and so on the number of rows. A
  /// KernelChoice says whether it is one.
  bool batch_invariant = false;
};

/// One piece of a block as the back end really runs it. Steps of one lane run in order; across lanes,
/// only `waits` orders them. All steps end before any later work on the device starts.
struct Step {
  Accesses accesses;
  Bytes workspace = 0;
  std::uint32_t lane = 0;
  /// Earlier steps.
  std::vector<std::uint32_t> waits = {};
  /// The block's command that it is part of.
  std::uint32_t command = 0;
};

struct Bindings {
  /// By BufferId. A buffer that is written overlaps no other that is in use.
  std::span<const Placement> buffers;
  /// By step.
  std::span<const Placement> workspaces;
  /// A FaultRecord.
  Placement fault;
  /// Whether the block will run only as a part of what Device::join gives.
  bool joined = false;
  /// A device that works inside launch() ends early once this is set.
  const std::atomic<bool>* cancelled = nullptr;
  /// By Executable::packings(). Where this is empty or has no memory, the weight must be read as it is.
  std::span<const Placement> packed = {};
};

/// What following a change of placements took, from least to most.
enum class Rebinding : std::uint8_t { Unchanged, InPlace, Rebuilt };

/// A prepared block. It must not outlive its device, nor be launched once its memory is freed.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual std::span<const Step> steps() const = 0;
  /// The weights that it would rather read in a layout of its own. See ops/weight_packing.h.
  virtual std::vector<const WeightPacking*> packings() const { return {}; }
  /// Says where everything lies. It may be called again when that changes.
  virtual Rebinding bind(const Bindings& bindings) = 0;
  /// Does ahead of time what the first launch would do.
  virtual void upload() {}
  virtual void* native_handle() const { return nullptr; }
  /// Allocates nothing.
  virtual void launch() = 0;
  /// Runs the steps one at a time, waits, and gives each one's microseconds.
  virtual std::vector<double> profile() { return {}; }
};

/// A straight run if it has an executable, and otherwise a branch or a loop on one Bool.
struct ControlStep {
  Executable* run = nullptr;
  Placement condition = {};
  bool loops = false;
  std::vector<ControlStep> body = {};
  std::vector<ControlStep> alternative = {};
};

struct ControlFlow {
  std::vector<ControlStep> steps;
  /// After a fault no loop goes on, and no branch is taken.
  Placement fault;
  /// A byte of pinned memory. A loop that finds it set faults at kCancelledSite.
  const void* cancelled = nullptr;
};

/// Standard draws from the Philox stream, starting at word `position`, a multiple of 4.
struct RandomDraw {
  bool normal = false;
  std::uint64_t seed = 0;
  std::uint64_t position = 0;
};

template <typename Work>
double microseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// supports() is asked only about a composite that agrees with its definition, in layout and requirements
/// too. Its views may be empty.
class Device : public KernelChooser {
 public:
  virtual const DeviceInfo& info() const = 0;

  /// Another device on the same hardware, with its own order of work. They may share memory.
  virtual std::unique_ptr<Device> sibling() = 0;

  virtual std::shared_ptr<Memory> allocate(Bytes size) = 0;
  /// The caller's device memory, aligned to 16 bytes. `start` is its handle, and keeps it alive.
  virtual std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) = 0;
  /// Host memory that transfers can use without waiting.
  virtual std::shared_ptr<void> allocate_pinned(Bytes size) = 0;

  /// Unless it is pinned, `from` may be reused once this returns.
  virtual void upload(Placement to, std::span<const std::byte> from) = 0;
  virtual void start_download(std::span<std::byte> to, Placement from) = 0;
  void download(std::span<std::byte> to, Placement from) {
    start_download(to, from);
    synchronize();
  }
  /// The ranges are the same or do not overlap.
  virtual void copy(Placement to, Placement from, Bytes size) = 0;
  /// Writes `count` f32 draws. There must be room for an even number.
  virtual void draw(Placement to, std::int64_t count, const RandomDraw& draw) = 0;

  virtual std::unique_ptr<Executable> prepare(const Block& block) = 0;
  virtual void synchronize() = 0;

  // A back end may lack these.

  /// One executable for all of `flow`, whose runs are bound, that never waits for the host. It has no steps
  /// and needs no binding.
  virtual std::unique_ptr<Executable> join(const ControlFlow& /*flow*/) { return nullptr; }

  /// The device's own time for the work that `start` gives it. This waits.
  virtual double device_microseconds(const std::function<void()>& start) {
    return microseconds_of([&] {
      start();
      synchronize();
    });
  }
  /// The versions of the libraries that it has used, by name.
  virtual std::map<std::string, std::string> libraries() const { return {}; }

  virtual void* stream() const { return nullptr; }
  /// Later work goes on the caller's stream, after all earlier work. Null means the device's own.
  virtual void use_stream(void* stream) {
    if (stream != nullptr) {
      fail(ErrorCode::BadInput, "{} has no streams", info().id);
    }
  }
  /// Compiles a ring's function. The CPU needs none, since a thread can run what it prepares.
  virtual std::shared_ptr<Resident> make_resident(const RingFunction& /*function*/) {
    fail(ErrorCode::BadInput, "{} has no rings; cuda and cpu have", info().id);
  }
  /// Whether blocks that are prepared from now on may hold collectives, which run among these ranks. If not,
  /// they pass through the host. Null ends that.
  virtual bool use_communicator(const std::shared_ptr<Communicator>& /*communicator*/) { return false; }
  virtual std::shared_ptr<Module> load_module(const ModuleCode& /*code*/) {
    fail(ErrorCode::BadInput, "{} cannot load kernels; it runs their .tl definitions", info().id);
  }
};

}  // namespace tape

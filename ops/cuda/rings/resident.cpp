#include "ops/cuda/rings/resident.h"

#include "ops/cuda/graphs/user_module.h"
#include "ops/cuda/rings/ring_source.h"
#include "ops/cuda/runtime/kernel_compiler.h"
#include "ops/fault.h"

namespace tape::cuda {
namespace {

/// Even a busy kernel parks after this long, so a wait for the whole device that Tape cannot see still ends.
constexpr std::chrono::microseconds kLease = std::chrono::milliseconds(250);

class CudaResident final : public Resident, Parkable {
 public:
  CudaResident(const RingFunction& function, Resources& resources)
      : context_(resources.context),
        queues_(function.queues),
        sites_(function.block.locations.begin(), function.block.locations.end()),
        stream_(create_stream(context_)) {
    const Context::Scope scope(*context_);
    RingSource source = ring_source(
        function, resources.target(),
        context_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), source_of_kernel);
    kernel_ = std::move(source.kernel);
    info_ = {compiled_module("ring.cu", kernel_.source, context_->architecture(), false), kRingEntry,
             static_cast<int>(kernel_.groups), kernel_.shared};
    module_ = loaded_module(context_, info_.code);
    check(driver().cuModuleGetFunction(&function_, module_.get(), kRingEntry), "load a ring");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(kernel_.shared)),
          "give a ring its shared memory");
    workspace_ = allocate_on(context_, source.workspace, "for a ring");
    check(driver().cuMemsetD8Async(workspace(), 0, source.workspace, stream_.get()), "clear a ring's memory");
    const auto cycles = [&](std::chrono::microseconds time) {
      return static_cast<std::uint64_t>(time.count() *
                                        (context_->attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000));
    };
    const auto word = [](const void* pointer) { return std::bit_cast<std::uint64_t>(pointer); };
    arguments_ = {word(queues_.control), word(queues_.requests),
                  word(queues_.replies), word(queues_.faults),
                  workspace(),           static_cast<std::uint64_t>(queues_.capacity),
                  cycles(function.idle), cycles(kLease)};
    links_ = arguments_.size();
    arguments_.resize(links_ + kernel_.args.size() + 1);
    membership_.emplace(*static_cast<Parkable*>(this));
  }

  const ResidentInfo& info() const override { return info_; }

  void launch(std::span<const Placement> places) override {
    for (std::size_t index = links_; const Argument& argument : kernel_.args) {
      arguments_[index++] = argument.kind == KernelParameter::Kind::Buffer
                                ? address_of(places[argument.value]) + argument.offset
                            : argument.kind == KernelParameter::Kind::Number ? argument.value
                                                                             : workspace() + argument.value;
    }
    const Context::Scope scope(*context_);
    const std::lock_guard lock(recording_mutex());
    void* arguments = arguments_.data();
    check(kernel_.groups > 1
              ? driver().cuLaunchCooperativeKernel(function_, kernel_.groups, 1, 1, kernel_.threads, 1, 1, 0,
                                                   stream_.get(), &arguments)
              : driver().cuLaunchKernel(function_, 1, 1, 1, kernel_.threads, 1, 1, kernel_.shared,
                                        stream_.get(), &arguments, nullptr),
          "launch a ring");
  }

  void wait() override {
    const Context::Scope scope(*context_);
    check(driver().cuStreamSynchronize(stream_.get()), "run a ring");
  }

  void check_health() override {
    const Context::Scope scope(*context_);
    const CUresult result = driver().cuStreamQuery(stream_.get());
    check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, "run a ring");
  }

  std::exception_ptr fault_in(std::int64_t slot) override {
    return std::make_exception_ptr(error_of(queues_.faults[slot], sites_));
  }

 private:
  CUdeviceptr workspace() const { return std::bit_cast<CUdeviceptr>(workspace_.get()); }

  /// The next launch takes the order back.
  void park() override {
    std::uint32_t serving = RingControl::Serve;
    if (queues_.control->running != 0) {
      queues_.control->order.compare_exchange_strong(serving, RingControl::Park);
    }
  }

  std::shared_ptr<Context> context_;
  RingQueues queues_;
  std::vector<Location> sites_;
  Owned<CUstream> stream_;
  Subkernel kernel_;
  ResidentInfo info_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  std::shared_ptr<void> workspace_;
  /// The device's Links, and then the kernel's args.
  std::vector<std::uint64_t> arguments_;
  std::size_t links_ = 0;
  std::optional<Membership> membership_;
};

}  // namespace

std::shared_ptr<Resident> make_resident(const RingFunction& function, Resources& resources) {
  return std::make_shared<CudaResident>(function, resources);
}

}  // namespace tape::cuda

#include "ops/webgpu/webgpu_device.h"

#include <cstdlib>

#include "ops/webgpu/dispatch.h"
#include "ops/webgpu/transfers.h"
#include "ops/webgpu/user_module.h"
#include "ops/webgpu/wgsl_dialect.h"

namespace tape::webgpu {
namespace {

/// What every adapter allows, and more would use too much shared memory on some.
constexpr std::uint32_t kMostGroupThreads = 256;

struct Description {
  DeviceInfo info;
  /// WebGPU does not tell, so it is a guess from the kind of adapter.
  int multiprocessors;
};

Description describe(int ordinal) {
  WGPUAdapterInfo adapter{};
  wgpu().wgpuAdapterGetInfo(adapters().at(ordinal), &adapter);
  const bool software = adapter.adapterType == WGPUAdapterType_CPU;
  Description description{{.id = fmt::format("webgpu:{}", ordinal),
                           .name = text_of(adapter.device),
                           .architecture = adapter.backendType == WGPUBackendType_Vulkan  ? "Vulkan"
                                           : adapter.backendType == WGPUBackendType_Metal ? "Metal"
                                                                                          : "Direct3D 12",
                           .driver = text_of(adapter.description),
                           .ordinal = ordinal,
                           .software = software,
                           .has_f64 = false},
                          software                                             ? 4
                          : adapter.adapterType == WGPUAdapterType_DiscreteGPU ? 128
                                                                               : 16};
  wgpu().wgpuAdapterInfoFreeMembers(adapter);
  return description;
}

class WebGpuDevice final : public portable::PortableDevice {
 public:
  WebGpuDevice(Description description, std::shared_ptr<Context> context)
      : description_(std::move(description)), context_(std::move(context)), transfers_(*context_) {}

  const DeviceInfo& info() const override { return description_.info; }
  std::unique_ptr<Device> sibling() override {
    return std::make_unique<WebGpuDevice>(description_, context_);
  }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    return context_->allocations().add(context_->create_storage(size), size);
  }
  std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) override {
    return context_->allocations().adopt(std::move(start), size);
  }

  /// Every transfer goes through the queue's own staging memory, so any memory will do.
  std::shared_ptr<void> allocate_pinned(Bytes size) override {
    void* start = std::malloc(size);
    if (start == nullptr) {
      fail(ErrorCode::OutOfMemory, "cannot allocate {} bytes on the host", size);
    }
    return {start, std::free};
  }

  void upload(Placement to, std::span<const std::byte> from) override { transfers_.upload(to, from); }
  void start_download(std::span<std::byte> to, Placement from) override {
    transfers_.start_download(to, from);
  }
  void copy(Placement to, Placement from, Bytes size) override { transfers_.copy(to, from, size); }
  void synchronize() override { transfers_.finish(); }

  std::shared_ptr<Module> load_module(const ModuleCode& code) override {
    return load_user_module(code, *this, *context_);
  }

  const portable::PortableDialect& dialect() const override { return webgpu::dialect(!info().software); }
  bool has_wide_indices() const override { return false; }
  /// Lavapipe leaves a thread's loops after 65,535 turns in all, with no word of it.
  std::int64_t most_turns() const override { return info().software ? 60000 : PortableDevice::most_turns(); }

  GpuLimits limits() const override {
    const WGPULimits& given = context_->limits();
    return {
        description_.multiprocessors,
        static_cast<int>(std::bit_floor(std::min(
            {kMostGroupThreads, given.maxComputeInvocationsPerWorkgroup, given.maxComputeWorkgroupSizeX})))};
  }

  std::unique_ptr<portable::Launcher> launcher(PrintedKernel kernel, const Block& block) override {
    return generated_launcher(std::move(kernel), block, *context_);
  }
  void compile(std::span<portable::Launcher* const> launchers) override {
    compile_launchers(launchers, *context_);
  }

  void submit(portable::Launchers launchers) override {
    context_->submit([&] {
      for (const std::unique_ptr<portable::Launcher>& launcher : launchers) {
        launcher->enqueue();
      }
    });
  }

 private:
  Description description_;
  std::shared_ptr<Context> context_;
  Transfers transfers_;
};

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  while (devices.size() < adapters().size()) {
    devices.push_back(describe(static_cast<int>(devices.size())).info);
  }
  return devices;
}

std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& /*options*/) {
  return std::make_unique<WebGpuDevice>(describe(ordinal), Context::of(adapters().at(ordinal)));
}

}  // namespace tape::webgpu

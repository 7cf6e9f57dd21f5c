#include "ops/cuda/cuda_device.h"

#include "ops/cuda/cuda_executable.h"
#include "ops/cuda/kernel_compiler.h"
#include "ops/cuda/random.h"

namespace tape::cuda {
namespace {

DeviceInfo describe(int ordinal) {
  CUdevice device = 0;
  std::array<char, 256> name{};
  std::size_t memory = 0;
  int version = 0;
  check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "describe the GPU");
  check(driver().cuDeviceTotalMem(&memory, device), "describe the GPU");
  check(driver().cuDriverGetVersion(&version), "describe the driver");
  DeviceInfo info{
      .id = fmt::format("cuda:{}", ordinal),
      .name = name.data(),
      .architecture = fmt::format("{}.{}", attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                  attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
      .driver = fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10),
      .memory = static_cast<Bytes>(memory)};
  try {
    compiler_version();
  } catch (const Error& error) {
    info.problem = error.what();
  }
  if (version / 1000 < CUDA_VERSION / 1000) {
    info.problem =
        fmt::format("the driver supports {}, and this build needs CUDA {}", info.driver, CUDA_VERSION / 1000);
  }
  return info;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const DeviceOptions& options)
      : info_(describe(ordinal)), resources_(std::make_shared<Context>(ordinal), options) {}

  const DeviceInfo& info() const override { return info_; }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    const Context::Scope scope(*resources_.context);
    CUdeviceptr address = 0;
    check(driver().cuMemAlloc(&address, std::max<Bytes>(size, 1)),
          fmt::format("allocate {} bytes on {}", size, info_.id));
    const auto release = [](void* pointer) { driver().cuMemFree(reinterpret_cast<CUdeviceptr>(pointer)); };
    return std::make_shared<DeviceMemory>(own(resources_.context, as_pointer(address), release), size);
  }

  void upload(Placement to, std::span<const std::byte> from) override {
    const Context::Scope scope(*resources_.context);
    if (!from.empty()) {
      check(driver().cuMemcpyHtoDAsync(address_of(to), from.data(), from.size(), stream()),
            "copy to the GPU");
    }
  }

  void download(std::span<std::byte> to, Placement from) override {
    const Context::Scope scope(*resources_.context);
    if (!to.empty()) {
      check(driver().cuMemcpyDtoHAsync(to.data(), address_of(from), to.size(), stream()),
            "copy from the GPU");
    }
    synchronize();
  }

  void draw(Placement to, std::int64_t count, const RandomDraw& draw) override {
    const Context::Scope scope(*resources_.context);
    if (!random_) {
      random_.emplace(resources_.context);
    }
    random_->fill(stream(), to, count, draw);
  }

  std::unique_ptr<Executable> prepare(const Block& block) override {
    return prepare_block(block, resources_);
  }

  void synchronize() override {
    const Context::Scope scope(*resources_.context);
    check(driver().cuStreamSynchronize(stream()), "finish its work");
  }

 private:
  CUstream stream() const { return resources_.stream.get(); }

  DeviceInfo info_;
  Resources resources_;
  std::optional<RandomGenerator> random_;
};

}  // namespace

std::vector<DeviceInfo> list_devices() {
  int count = 0;
  check(driver().cuInit(0), "start");
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) {
    fail(ErrorCode::Device, "the NVIDIA driver sees no GPU");
  }
  std::vector<DeviceInfo> devices;
  devices.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    devices.push_back(describe(ordinal));
  }
  return devices;
}

std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& options) {
  check(driver().cuInit(0), "start");
  return std::make_unique<CudaDevice>(ordinal, options);
}

}  // namespace tape::cuda

#include "ops/cuda/cuda_device.h"

#include "ops/cuda/graphs/control_graph.h"
#include "ops/cuda/graphs/user_module.h"
#include "ops/cuda/libraries/random.h"
#include "ops/cuda/planning/absent_gpu.h"
#include "ops/cuda/planning/registry.h"
#include "ops/cuda/rings/resident.h"
#include "ops/cuda/runtime/kernel_compiler.h"
#include "ops/cuda/runtime/toolkit.h"

namespace tape::cuda {
namespace {

/// As nvidia-smi writes it.
std::string uuid_of(CUdevice device) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, device), "describe the GPU");
  std::string text = "GPU";
  for (int index = 0; const char byte : uuid.bytes) {
    text += fmt::format("{}{:02x}", index % 2 == 0 && index != 2 && index <= 10 ? "-" : "",
                        static_cast<unsigned char>(byte));
    ++index;
  }
  return text;
}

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
      .memory = static_cast<Bytes>(memory),
      .uuid = uuid_of(device),
      .ordinal = ordinal};
  try {
    info.problem = why_not_targeted(10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                    attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  } catch (const Error& error) {
    info.problem = error.what();
  }
  if (version / 1000 < CUDA_VERSION / 1000) {
    info.problem = fmt::format(
        "the driver supports {}, and this build needs CUDA {}; update the driver, or build Tape on this "
        "machine",
        info.driver, CUDA_VERSION / 1000);
  }
  return info;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceInfo info, std::shared_ptr<Context> context, const DeviceOptions& options)
      : info_(std::move(info)), resources_(std::move(context), options) {}

  const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Device> sibling() override {
    return std::make_unique<CudaDevice>(info_, resources_.context, resources_.options);
  }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    return adopt(allocate_on(resources_.context, size, "on " + info_.id), size);
  }

  std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) override {
    return std::make_shared<PointerMemory>(std::move(start), size);
  }

  std::shared_ptr<void> allocate_pinned(Bytes size) override {
    const Context::Scope scope(*resources_.context);
    void* start = nullptr;
    check(driver().cuMemAllocHost(&start, size), fmt::format("pin {} bytes", size));
    return own_exclusively(resources_.context, start, driver().cuMemFreeHost);
  }

  void upload(Placement to, std::span<const std::byte> from) override {
    const Context::Scope scope(*resources_.context);
    if (!from.empty()) {
      check(driver().cuMemcpyHtoDAsync(address_of(to), from.data(), from.size(), resources_.stream),
            "copy to the GPU");
    }
  }

  void start_download(std::span<std::byte> to, Placement from) override {
    const Context::Scope scope(*resources_.context);
    if (!to.empty()) {
      check(driver().cuMemcpyDtoHAsync(to.data(), address_of(from), to.size(), resources_.stream),
            "copy from the GPU");
    }
  }

  void copy(Placement to, Placement from, Bytes size) override {
    const Context::Scope scope(*resources_.context);
    if (size > 0 && address_of(to) != address_of(from)) {
      check(driver().cuMemcpyDtoDAsync(address_of(to), address_of(from), size, resources_.stream),
            "copy on the GPU");
    }
  }

  void draw(Placement to, std::int64_t count, const RandomDraw& draw) override {
    const Context::Scope scope(*resources_.context);
    if (!random_) {
      random_.emplace(resources_.context);
    }
    random_->fill(resources_.stream, to, count, draw);
  }

  std::unique_ptr<Executable> prepare(const Block& block) override {
    return prepare_block(block, resources_);
  }
  bool supports(const Composite& composite, const Block& block) override {
    return has_kernel_for(composite, block, resources_.target(), resources_);
  }
  std::vector<KernelChoice> explain(const Block& block) override {
    const Context::Scope scope(*resources_.context);
    return plan_steps(block, resources_.target(), resources_, resources_.options.graphs).choices;
  }
  std::unique_ptr<Executable> join(const ControlFlow& flow) override {
    return join_control(flow, resources_);
  }
  std::shared_ptr<Resident> make_resident(const RingFunction& function) override {
    return cuda::make_resident(function, resources_);
  }
  bool use_communicator(const std::shared_ptr<Communicator>& communicator) override {
    resources_.ranks = communicator ? std::optional(Nccl(resources_.context, *communicator)) : std::nullopt;
    return true;
  }
  std::shared_ptr<Module> load_module(const ModuleCode& code) override {
    return load_user_module(code, resources_);
  }

  void synchronize() override {
    const Context::Scope scope(*resources_.context);
    check(driver().cuStreamSynchronize(resources_.stream), "finish its work");
  }

  double device_microseconds(const std::function<void()>& start) override {
    const Context::Scope scope(*resources_.context);
    const Owned<CUevent> before = record_event(resources_.context, resources_.stream, true);
    start();
    return microseconds_between(before.get(),
                                record_event(resources_.context, resources_.stream, true).get());
  }

  std::map<std::string, std::string> libraries() const override {
    std::map<std::string, std::string> versions = {{"NVRTC", compiler_version()},
                                                   {"cuBLASLt", resources_.blas_library.version()},
                                                   {"cuDNN", resources_.cudnn_library.version()},
                                                   {"NCCL", resources_.ranks ? Nccl::version() : ""}};
    std::erase_if(versions, [](const auto& entry) { return entry.second.empty(); });
    return versions;
  }

  void* stream() const override { return resources_.stream; }

  void use_stream(void* stream) override {
    const Context::Scope scope(*resources_.context);
    CUstream next = stream == nullptr ? resources_.own_stream.get() : static_cast<CUstream>(stream);
    if (next != resources_.stream) {
      check(driver().cuStreamWaitEvent(next, record_event(resources_.context, resources_.stream).get(), 0),
            "use that stream");
      resources_.stream = next;
    }
  }

 private:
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
  return std::make_unique<CudaDevice>(describe(ordinal), std::make_shared<Context>(ordinal), options);
}

std::unique_ptr<KernelChooser> absent_gpu(std::string_view name, const DeviceOptions& options) {
  return std::make_unique<AbsentGpu>(Target(gpu_named(name), options.tf32), true, options.cudnn);
}

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates()) {
    names.emplace_back(candidate.name);
  }
  return names;
}

}  // namespace tape::cuda

#include "ops/opencl/opencl_device.h"

#include <algorithm>
#include <array>

#include "ops/opencl/opencl_dialect.h"
#include "ops/opencl/user_module.h"

namespace tape::opencl {
namespace {

/// Many devices run no more of a kernel that needs many registers, whatever they say of the simplest.
constexpr std::size_t kMostGroupThreads = 256;

bool is_software(cl_device_id device) {
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) == 0;
}

std::vector<cl_device_id> all_devices() {
  // Some drivers crash if two threads start them at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::array<cl_platform_id, 64> platforms{};
  cl_uint platform_count = 0;
  driver().clGetPlatformIDs(platforms.size(), platforms.data(), &platform_count);
  std::vector<cl_device_id> all;
  for (cl_platform_id platform : std::span(platforms).first(std::min<std::size_t>(platform_count, 64))) {
    std::array<cl_device_id, 64> devices{};
    cl_uint count = 0;
    if (driver().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, devices.size(), devices.data(), &count) ==
        CL_SUCCESS) {
      all.insert(all.end(), devices.begin(), devices.begin() + std::min<std::size_t>(count, 64));
    }
  }
  if (all.empty()) {
    fail(ErrorCode::Device, "no OpenCL driver has a device");
  }
  std::ranges::stable_sort(all, {}, [](cl_device_id device) {
    return std::pair(is_software(device), property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY));
  });
  return all;
}

std::string uuid_of(cl_device_id device) {
  constexpr cl_device_info kUuid = 0x106A;  // CL_DEVICE_UUID_KHR
  if (property<std::string>(device, CL_DEVICE_EXTENSIONS).find("cl_khr_device_uuid") == std::string::npos) {
    return "";
  }
  return join(property<std::array<unsigned char, 16>>(device, kUuid), "",
              [](unsigned char byte) { return fmt::format("{:02x}", byte); });
}

DeviceInfo describe(cl_device_id device, int ordinal) {
  const auto version = property<std::string>(device, CL_DEVICE_VERSION);
  DeviceInfo info{.id = fmt::format("opencl:{}", ordinal),
                  .name = property<std::string>(device, CL_DEVICE_NAME),
                  .architecture = version.substr(0, version.find(' ', std::size("OpenCL"))),
                  .driver = "driver " + property<std::string>(device, CL_DRIVER_VERSION),
                  .memory = static_cast<Bytes>(property<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE)),
                  .uuid = uuid_of(device),
                  .ordinal = ordinal,
                  .software = is_software(device),
                  .has_f64 = property<std::string>(device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") !=
                             std::string::npos};
  if (info.architecture < "OpenCL 1.2") {
    info.problem = fmt::format("{} has {}, and 1.2 is needed", info.name, info.architecture);
  } else if (property<cl_bool>(device, CL_DEVICE_AVAILABLE) == CL_FALSE ||
             property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) {
    info.problem = fmt::format("{} is not available, or has no compiler", info.name);
  }
  return info;
}

class GeneratedLauncher final : public portable::Launcher {
 public:
  GeneratedLauncher(PrintedKernel printed, cl_command_queue queue)
      : printed_(std::move(printed)), queue_(queue) {}

  std::string take_definition() {
    std::string definition = definition_of(printed_);
    printed_.body = std::string();
    return definition;
  }

  void use(const Entry& entry) { kernel_ = entry.instance(); }

  void bind(const Bindings& bindings, Placement workspace) override {
    cl_uint index = 0;
    const auto pass = [&](auto value) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression)
      check(driver().clSetKernelArg(kernel_.get(), index++, sizeof value, &value), "pass an argument");
    };
    for (const KernelParameter& parameter : printed_.parameters) {
      if (parameter.kind == KernelParameter::Kind::Number) {
        pass(parameter.value);
      } else {
        const Placement place = portable::place_of(parameter, bindings, workspace);
        pass(buffer_of(place));
        pass(place.offset);
      }
    }
  }

  void enqueue() override {
    const std::size_t group = printed_.group_threads;
    const std::size_t all = group * printed_.groups;
    check(
        driver().clEnqueueNDRangeKernel(queue_, kernel_.get(), 1, nullptr, &all, &group, 0, nullptr, nullptr),
        "launch a kernel");
  }

 private:
  PrintedKernel printed_;
  cl_command_queue queue_;
  Owned<cl_kernel> kernel_;
};

class OpenClDevice final : public portable::PortableDevice {
 public:
  OpenClDevice(DeviceInfo info, std::shared_ptr<Context> context)
      : info_(std::move(info)), context_(std::move(context)), queue_(context_->create_queue()) {}
  ~OpenClDevice() override { finish(); }

  const DeviceInfo& info() const override { return info_; }
  std::unique_ptr<Device> sibling() override { return std::make_unique<OpenClDevice>(info_, context_); }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    const auto largest =
        static_cast<Bytes>(property<cl_ulong>(context_->device(), CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    if (size > largest) {
      fail(ErrorCode::OutOfMemory, "cannot allocate {} bytes: a buffer on {} holds at most {}", size,
           info_.id, largest);
    }
    const Owned<cl_mem> buffer = context_->create_buffer(size);
    cl_mem handle = buffer.get();
    // A driver finds room only at the first use, and a lack of it should be reported here.
    check(driver().clEnqueueMigrateMemObjects(queue_.get(), 1, &handle,
                                              CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr),
          fmt::format("allocate {} bytes", size));
    return context_->allocations().add(
        {std::make_shared<std::pair<std::shared_ptr<Context>, Owned<cl_mem>>>(context_, buffer), handle},
        size);
  }

  std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) override {
    return context_->allocations().adopt(std::move(start), size);
  }
  std::shared_ptr<void> allocate_pinned(Bytes size) override { return context_->allocate_pinned(size); }

  void upload(Placement to, std::span<const std::byte> from) override {
    if (!from.empty()) {
      check(driver().clEnqueueWriteBuffer(queue_.get(), buffer_of(to),
                                          context_->is_pinned(from) ? CL_FALSE : CL_TRUE, to.offset,
                                          from.size(), from.data(), 0, nullptr, nullptr),
            "copy to the device");
    }
  }

  void start_download(std::span<std::byte> to, Placement from) override {
    if (!to.empty()) {
      check(driver().clEnqueueReadBuffer(queue_.get(), buffer_of(from), CL_FALSE, from.offset, to.size(),
                                         to.data(), 0, nullptr, nullptr),
            "copy from the device");
    }
  }

  void copy(Placement to, Placement from, Bytes size) override {
    if (size > 0 && (buffer_of(to) != buffer_of(from) || to.offset != from.offset)) {
      check(driver().clEnqueueCopyBuffer(queue_.get(), buffer_of(from), buffer_of(to), from.offset, to.offset,
                                         size, 0, nullptr, nullptr),
            "copy on the device");
    }
  }

  void synchronize() override { check(finish(), "finish its work"); }

  std::shared_ptr<Module> load_module(const ModuleCode& code) override {
    return load_user_module(code, {*this, *context_, queue_.get()});
  }

  const portable::PortableDialect& dialect() const override { return opencl::dialect(!info_.software); }
  bool has_wide_indices() const override { return true; }

  GpuLimits limits() const override {
    const auto threads = property<std::size_t>(context_->device(), CL_DEVICE_MAX_WORK_GROUP_SIZE);
    return {static_cast<int>(property<cl_uint>(context_->device(), CL_DEVICE_MAX_COMPUTE_UNITS)),
            static_cast<int>(std::bit_floor(std::min(threads, kMostGroupThreads)))};
  }

  std::unique_ptr<portable::Launcher> launcher(PrintedKernel kernel, const Block& /*block*/) override {
    std::size_t bytes = 0;
    for (const KernelParameter& parameter : kernel.parameters) {
      bytes += parameter.kind == KernelParameter::Kind::Number ? 8 : 16;
    }
    const auto most = property<std::size_t>(context_->device(), CL_DEVICE_MAX_PARAMETER_SIZE);
    if (bytes > most) {
      fail(ErrorCode::Device, "its arguments take {} bytes, and the device allows {}", bytes, most);
    }
    return std::make_unique<GeneratedLauncher>(std::move(kernel), queue_.get());
  }

  void compile(std::span<portable::Launcher* const> launchers) override {
    std::vector<std::string> definitions;
    for (portable::Launcher* launcher : launchers) {
      definitions.push_back(static_cast<GeneratedLauncher*>(launcher)->take_definition());
    }
    for (std::size_t index = 0; const Entry& entry : context_->compile(definitions)) {
      static_cast<GeneratedLauncher*>(launchers[index++])->use(entry);
    }
  }

  void submit(portable::Launchers launchers) override {
    for (const std::unique_ptr<portable::Launcher>& launcher : launchers) {
      launcher->enqueue();
    }
    check(driver().clFlush(queue_.get()), "start its work");
  }

 private:
  cl_int finish() { return portable::is_exiting() ? CL_SUCCESS : driver().clFinish(queue_.get()); }

  DeviceInfo info_;
  std::shared_ptr<Context> context_;
  Owned<cl_command_queue> queue_;
};

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (cl_device_id device : all_devices()) {
    devices.push_back(describe(device, static_cast<int>(devices.size())));
  }
  return devices;
}

std::unique_ptr<Device> open_device(int ordinal, const DeviceOptions& /*options*/) {
  cl_device_id device = all_devices().at(ordinal);
  return std::make_unique<OpenClDevice>(describe(device, ordinal), Context::of(device));
}

}  // namespace tape::opencl

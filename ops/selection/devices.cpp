#include "ops/selection/devices.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "ops/cpu/cpu_device.h"

#ifdef TAPE_HAS_CUDA
#include "ops/cuda/cuda_device.h"
#endif
#ifdef TAPE_HAS_OPENCL
#include "ops/opencl/opencl_device.h"
#endif
#ifdef TAPE_HAS_WEBGPU
#include "ops/webgpu/webgpu_device.h"
#endif

namespace tape {
namespace {

struct BackEnd {
  std::string name;
  std::vector<DeviceInfo> (*list)() = nullptr;
  std::unique_ptr<Device> (*open)(int, const DeviceOptions&) = nullptr;
  std::string why_absent = {};

  std::vector<DeviceInfo> devices() const {
    try {
      if (list == nullptr) {
        fail(ErrorCode::Device, "this build of Tape has no {} back end{}{}", name,
             why_absent.empty() ? "" : ": when it was built, ", why_absent);
      }
      return list();
    } catch (const Error& error) {
      return {{.id = name, .name = "", .problem = error.what()}};
    }
  }
};

std::vector<BackEnd> back_ends() {
  return {
#ifdef TAPE_HAS_CUDA
      {"cuda", cuda::list_devices, cuda::open_device},
#elif defined(TAPE_WITHOUT_CUDA)
      {.name = "cuda", .why_absent = TAPE_WITHOUT_CUDA},
#else
      {"cuda"},
#endif
#ifdef TAPE_HAS_OPENCL
      {"opencl", opencl::list_devices, opencl::open_device},
#else
      {"opencl"},
#endif
#ifdef TAPE_HAS_WEBGPU
      {"webgpu", webgpu::list_devices, webgpu::open_device},
#else
      {"webgpu"},
#endif
      {"cpu", [] { return std::vector{cpu::describe_device()}; },
       [](int /*ordinal*/, const DeviceOptions& options) { return cpu::open_device(options); }},
  };
}

/// Without a GPU only software drivers could answer. They are slow to load, and some print as they start.
bool may_have_a_gpu() {
#if defined(__linux__) && !defined(__ANDROID__)
  return std::ranges::any_of(std::array{"/dev/dri", "/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/mali0",
                                        "/dev/mali", "/dev/kgsl-3d0", "/dev/galcore"},
                             [](const char* path) { return access(path, F_OK) == 0; });
#else
  return true;
#endif
}

std::unique_ptr<Device> open_best(const DeviceOptions& options) {
  for (const BackEnd& back_end : back_ends()) {
    if ((back_end.name == "opencl" || back_end.name == "webgpu") && !may_have_a_gpu()) {
      continue;
    }
    for (int ordinal = 0; const DeviceInfo& device : back_end.devices()) {
      if (device.problem.empty() && !device.software) {
        return back_end.open(ordinal, options);
      }
      ++ordinal;
    }
  }
  fail(ErrorCode::Device, "there is no usable device");
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all;
  for (const BackEnd& back_end : back_ends()) {
    std::ranges::move(back_end.devices(), std::back_inserter(all));
  }
  return all;
}

std::vector<DeviceInfo> passed_over_gpus() {
  // With no NVIDIA driver at all, nobody expects CUDA.
  const bool has_driver =
      access("/dev/nvidiactl", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
  std::vector<DeviceInfo> gpus = back_ends().front().devices();
  gpus.erase(std::ranges::find_if(gpus, [](const DeviceInfo& gpu) { return gpu.problem.empty(); }),
             gpus.end());
  std::erase_if(gpus, [&](const DeviceInfo& gpu) { return gpu.name.empty() && !has_driver; });
  return gpus;
}

std::unique_ptr<Device> open_device(std::string_view id, const DeviceOptions& options) {
  if (id == "auto") {
    return open_best(options);
  }
  const std::string_view name = id.substr(0, id.find(':'));
  const std::string_view number = name == id ? "0" : id.substr(name.size() + 1);
  unsigned ordinal = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), ordinal);
  std::vector<std::string> names = {"auto"};
  for (const BackEnd& back_end : back_ends()) {
    names.push_back(back_end.name);
    if (back_end.name != name || error != std::errc() || end != number.data() + number.size()) {
      continue;
    }
    const std::vector<DeviceInfo> devices = back_end.devices();
    const std::string& problem = devices[ordinal < devices.size() ? ordinal : 0].problem;
    if (ordinal >= devices.size() || !problem.empty()) {
      fail(ErrorCode::Device, "cannot open {}: {}", id,
           problem.empty() ? fmt::format("the last {} device is number {}", name, devices.size() - 1)
                           : problem);
    }
    return back_end.open(static_cast<int>(ordinal), options);
  }
  fail(ErrorCode::BadInput, "'{}' is not a device; use one of {}, with :N for a number", id, join(names));
}

std::vector<std::string> kernel_names([[maybe_unused]] const DeviceInfo& device) {
#ifdef TAPE_HAS_CUDA
  if (device.id.starts_with("cuda")) {
    return cuda::kernel_names();
  }
#endif
  return {};
}

std::unique_ptr<KernelChooser> absent_gpu(std::string_view name,
                                          [[maybe_unused]] const DeviceOptions& options) {
#ifdef TAPE_HAS_CUDA
  return cuda::absent_gpu(name, options);
#else
  fail(ErrorCode::Device, "cannot plan for {}: this build of Tape has no cuda back end", name);
#endif
}

}  // namespace tape

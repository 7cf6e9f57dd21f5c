#include "ops/webgpu/library.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace tape::webgpu {
namespace {

constexpr std::uint32_t kMajorVersion = 27;

WGPUAdapterType type_of(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  wgpu().wgpuAdapterGetInfo(adapter, &info);
  wgpu().wgpuAdapterInfoFreeMembers(info);
  return info.adapterType;
}

std::vector<WGPUAdapter> find_adapters() {
  // OpenGL is left out: it would offer the same GPUs again, with lower limits.
  const WGPUInstanceExtras extras{.chain = {nullptr, static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
                                  .backends = WGPUInstanceBackend_Primary,
                                  .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  WGPUInstance instance = wgpu().wgpuCreateInstance(&descriptor);
  std::vector<WGPUAdapter> found(wgpu().wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!found.empty()) {
    wgpu().wgpuInstanceEnumerateAdapters(instance, nullptr, found.data());
  }
  std::ranges::stable_sort(found, {}, [](WGPUAdapter adapter) {
    const WGPUAdapterType type = type_of(adapter);
    return std::pair(type == WGPUAdapterType_CPU, type);
  });
  return found;
}

}  // namespace

SharedLibrary Wgpu::open_library() {
#ifdef __APPLE__
  const std::string file = "libwgpu_native.dylib";
#else
  const std::string file = "libwgpu_native.so";
#endif
  std::vector<std::string> folders = {TAPE_WEBGPU_ROOT "/lib"};
  if (const char* root = std::getenv("WGPU_NATIVE_ROOT")) {  // NOLINT(concurrency-mt-unsafe)
    folders.insert(folders.begin(), std::string(root) + "/lib");
  }
  SharedLibrary library("wgpu-native", file, folders);
  // A build that was given no version says 0.
  const std::uint32_t major = library.function<decltype(wgpuGetVersion)>("wgpuGetVersion")() >> 24U;
  if (major != kMajorVersion && major != 0) {
    fail(ErrorCode::Device, "wgpu-native is version {}, and version {} is needed", major, kMajorVersion);
  }
  return library;
}

const Wgpu& wgpu() {
  static const Wgpu kWgpu;
  return kWgpu;
}

const std::vector<WGPUAdapter>& adapters() {
  static const std::vector<WGPUAdapter> kAdapters = find_adapters();
  if (kAdapters.empty()) {
    fail(ErrorCode::Device, "wgpu-native finds no adapter; on Linux it needs a Vulkan driver and libvulkan");
  }
  return kAdapters;
}

}  // namespace tape::webgpu

// The CUDA driver API, loaded at run time, and ownership of a GPU's primary context and its handles.
#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/shared_library.h"
#include "ops/cuda/runtime/gpu.h"
#include "ops/device.h"

namespace tape::cuda {

struct Driver {
  SharedLibrary library{"the NVIDIA driver", "libcuda.so.1"};
  TAPE_IMPORT(cuCtxPopCurrent);
  TAPE_IMPORT(cuCtxPushCurrent);
  TAPE_IMPORT(cuDeviceGet);
  TAPE_IMPORT(cuDeviceGetAttribute);
  TAPE_IMPORT(cuDeviceGetCount);
  TAPE_IMPORT(cuDeviceGetName);
  TAPE_IMPORT(cuDeviceGetUuid);
  TAPE_IMPORT(cuDevicePrimaryCtxRelease);
  TAPE_IMPORT(cuDevicePrimaryCtxRetain);
  TAPE_IMPORT(cuDeviceTotalMem);
  TAPE_IMPORT(cuDriverGetVersion);
  TAPE_IMPORT(cuEventCreate);
  TAPE_IMPORT(cuEventDestroy);
  TAPE_IMPORT(cuEventElapsedTime);
  TAPE_IMPORT(cuEventRecord);
  TAPE_IMPORT(cuEventRecordWithFlags);
  TAPE_IMPORT(cuEventSynchronize);
  TAPE_IMPORT(cuFuncGetAttribute);
  TAPE_IMPORT(cuFuncGetParamInfo);
  TAPE_IMPORT(cuFuncSetAttribute);
  TAPE_IMPORT(cuGetErrorString);
  TAPE_IMPORT(cuGraphAddNode_v2);
  TAPE_IMPORT(cuGraphConditionalHandleCreate);
  TAPE_IMPORT(cuGraphCreate);
  TAPE_IMPORT(cuGraphDestroy);
  TAPE_IMPORT(cuGraphExecDestroy);
  TAPE_IMPORT(cuGraphExecUpdate);
  TAPE_IMPORT(cuGraphInstantiateWithFlags);
  TAPE_IMPORT(cuGraphLaunch);
  TAPE_IMPORT(cuGraphUpload);
  TAPE_IMPORT(cuInit);
  TAPE_IMPORT(cuLaunchCooperativeKernel);
  TAPE_IMPORT(cuLaunchKernel);
  TAPE_IMPORT(cuLaunchKernelEx);
  TAPE_IMPORT(cuLinkAddData);
  TAPE_IMPORT(cuLinkComplete);
  TAPE_IMPORT(cuLinkCreate);
  TAPE_IMPORT(cuLinkDestroy);
  TAPE_IMPORT(cuMemAlloc);
  TAPE_IMPORT(cuMemAllocHost);
  TAPE_IMPORT(cuMemFree);
  TAPE_IMPORT(cuMemFreeHost);
  TAPE_IMPORT(cuMemcpyDtoDAsync);
  TAPE_IMPORT(cuMemcpyDtoHAsync);
  TAPE_IMPORT(cuMemcpyHtoDAsync);
  TAPE_IMPORT(cuMemsetD8Async);
  TAPE_IMPORT(cuModuleGetFunction);
  TAPE_IMPORT(cuModuleLoadData);
  TAPE_IMPORT(cuModuleUnload);
  TAPE_IMPORT(cuStreamBeginCapture);
  TAPE_IMPORT(cuStreamCreate);
  TAPE_IMPORT(cuStreamDestroy);
  TAPE_IMPORT(cuStreamEndCapture);
  TAPE_IMPORT(cuStreamQuery);
  TAPE_IMPORT(cuStreamSynchronize);
  TAPE_IMPORT(cuStreamWaitEvent);
  TAPE_IMPORT(cuTensorMapEncodeTiled);
};

/// Throws if there is no driver.
const Driver& driver();

/// Throws if `result` is an error. `action` completes "cannot ...".
void check(CUresult result, std::string_view action);

int attribute_of(CUdevice device, CUdevice_attribute attribute);

/// A GPU's primary context. Any thread may use it.
class Context {
 public:
  explicit Context(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Makes the context current, and puts the caller's back at the end of the scope.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
  };

  CUcontext handle() const { return context_; }
  /// What it can do, or only as much of that as the GPU that TAPE_LIMIT_GPU names can.
  const Gpu& gpu() const { return gpu_; }
  int architecture() const { return gpu_.architecture; }
  int attribute(CUdevice_attribute which) const { return attribute_of(device_, which); }

  /// The entry point of each generated source. They stay loaded for as long as the context lives.
  std::vector<CUfunction> load_kernels(const std::vector<std::string>& sources);

 private:
  struct Loaded {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
  };

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  Gpu gpu_;
  std::mutex kernels_mutex_;
  std::unordered_map<std::string, Loaded> kernels_;
};

/// Owns a handle of the driver or of a library, and releases it with its context current.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <typename Handle, typename Release>
Owned<Handle> own(std::shared_ptr<Context> context, Handle handle, Release release) {
  return {handle, [context = std::move(context), release](Handle held) {
            const Context::Scope scope(*context);
            release(held);
          }};
}

/// Held while a graph is recorded or a ring is launched, and by calls that wait for the whole device. Such a
/// wait, on any thread, would spoil the recording.
std::recursive_mutex& recording_mutex();

/// A kernel that runs until it is asked to end.
class Parkable {
 public:
  /// While this lasts, a wait for the whole device parks the kernel.
  class Membership {
   public:
    explicit Membership(Parkable& kernel);
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;
    ~Membership();

   private:
    Parkable& kernel_;
  };

  virtual ~Parkable() = default;
  /// Does not wait.
  virtual void park() = 0;
};

/// Comes before a call that may wait for the whole device. It parks every ring, and none wakes while the lock
/// is held.
[[nodiscard]] std::unique_lock<std::recursive_mutex> quiet_device();

/// For a handle whose release waits for the whole device, as those of NVIDIA's libraries do.
template <typename Handle, typename Release>
Owned<Handle> own_exclusively(std::shared_ptr<Context> context, Handle handle, Release release) {
  return own(std::move(context), handle, [release](Handle held) {
    const auto quiet = quiet_device();
    release(held);
  });
}

/// `purpose` completes "allocate so many bytes ...".
std::shared_ptr<void> allocate_on(const std::shared_ptr<Context>& context, Bytes size,
                                  std::string_view purpose);

Owned<CUstream> create_stream(const std::shared_ptr<Context>& context);

/// A new event, recorded now on `stream`.
Owned<CUevent> record_event(const std::shared_ptr<Context>& context, CUstream stream, bool timed = false);

/// This waits for `end`.
double microseconds_between(CUevent start, CUevent end);

Owned<CUgraphExec> instantiate(const std::shared_ptr<Context>& context, CUgraph graph);

inline CUdeviceptr address_of(Placement place) {
  return place.memory == nullptr ? 0 : std::bit_cast<CUdeviceptr>(place.memory->address()) + place.offset;
}

inline void* as_pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

}  // namespace tape::cuda

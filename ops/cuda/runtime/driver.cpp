#include "ops/cuda/runtime/driver.h"

#include <algorithm>
#include <set>

#include "ops/cuda/runtime/cuda_dialect.h"
#include "ops/cuda/runtime/kernel_compiler.h"

namespace tape::cuda {
namespace {

/// recording_mutex() guards it. It is never destroyed, since rings may outlive the process's statics.
std::set<Parkable*>& parkable_kernels() {
  static auto* const kAll = new std::set<Parkable*>();
  return *kAll;
}

}  // namespace

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) {
    const char* reason = nullptr;
    driver().cuGetErrorString(result, &reason);
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::OutOfMemory : ErrorCode::Device,
         "CUDA cannot {}: {}", action, reason == nullptr ? "unknown error" : reason);
  }
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device), "describe the GPU");
  return value;
}

Context::Context(int ordinal) {
  check(driver().cuDeviceGet(&device_, ordinal), "find the GPU");
  gpu_ = gpu_of(10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  gpu_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu_.shared = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* limit = std::getenv("TAPE_LIMIT_GPU"); limit != nullptr && *limit != '\0') {
    gpu_ = limited_to(gpu_, with_context("TAPE_LIMIT_GPU", [&] { return gpu_named(limit); }));
  }
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
}

Context::~Context() {
  {
    const Scope scope(*this);
    const auto quiet = quiet_device();
    for (const auto& entry : kernels_) {
      driver().cuModuleUnload(entry.second.module);
    }
  }
  driver().cuDevicePrimaryCtxRelease(device_);
}

// A failure shows in the next call, which can report it; a destructor could not.
Context::Scope::Scope(const Context& context)
    : pushed_(driver().cuCtxPushCurrent(context.context_) == CUDA_SUCCESS) {}

Context::Scope::~Scope() {
  if (pushed_) {
    driver().cuCtxPopCurrent(nullptr);
  }
}

std::vector<CUfunction> Context::load_kernels(const std::vector<std::string>& sources) {
  const std::lock_guard lock(kernels_mutex_);
  const Scope scope(*this);
  std::vector<std::string> missing;
  for (const std::string& source : sources) {
    if (!kernels_.contains(source) && std::ranges::find(missing, source) == missing.end()) {
      missing.push_back(source);
    }
  }
  const std::vector<std::string> binaries = compile_kernels(missing, architecture(), DiskCache());
  for (std::size_t index = 0; index < missing.size(); ++index) {
    const auto quiet = quiet_device();
    Loaded loaded;
    check(driver().cuModuleLoadData(&loaded.module, binaries[index].data()), "load a kernel");
    const CUresult found = driver().cuModuleGetFunction(&loaded.function, loaded.module, kEntryName);
    if (found != CUDA_SUCCESS) {
      driver().cuModuleUnload(loaded.module);
    }
    check(found, "load a kernel");
    kernels_.emplace(missing[index], loaded);
  }
  std::vector<CUfunction> functions;
  functions.reserve(sources.size());
  for (const std::string& source : sources) {
    functions.push_back(kernels_.at(source).function);
  }
  return functions;
}

Owned<CUevent> record_event(const std::shared_ptr<Context>& context, CUstream stream, bool timed) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "create an event");
  Owned<CUevent> owned = own(context, event, driver().cuEventDestroy);
  check(driver().cuEventRecord(event, stream), "record an event");
  return owned;
}

double microseconds_between(CUevent start, CUevent end) {
  float milliseconds = 0;
  check(driver().cuEventSynchronize(end), "finish its work");
  check(driver().cuEventElapsedTime(&milliseconds, start, end), "time its work");
  return 1000.0 * milliseconds;
}

Owned<CUgraphExec> instantiate(const std::shared_ptr<Context>& context, CUgraph graph) {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return own(context, executable, driver().cuGraphExecDestroy);
}

std::recursive_mutex& recording_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

Parkable::Membership::Membership(Parkable& kernel) : kernel_(kernel) {
  static const int kParksAtExit = std::atexit([] { const auto quiet = quiet_device(); });
  static_cast<void>(kParksAtExit);
  const std::lock_guard lock(recording_mutex());
  parkable_kernels().insert(&kernel_);
}

Parkable::Membership::~Membership() {
  const std::lock_guard lock(recording_mutex());
  parkable_kernels().erase(&kernel_);
}

std::unique_lock<std::recursive_mutex> quiet_device() {
  std::unique_lock lock(recording_mutex());
  std::ranges::for_each(parkable_kernels(), &Parkable::park);
  return lock;
}

std::shared_ptr<void> allocate_on(const std::shared_ptr<Context>& context, Bytes size,
                                  std::string_view purpose) {
  const Context::Scope scope(*context);
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, std::max<Bytes>(size, 1)),
        fmt::format("allocate {} bytes {}", size, purpose));
  return own_exclusively(context, as_pointer(address),
                         [](void* pointer) { driver().cuMemFree(std::bit_cast<CUdeviceptr>(pointer)); });
}

Owned<CUstream> create_stream(const std::shared_ptr<Context>& context) {
  const Context::Scope scope(*context);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return own(context, stream, driver().cuStreamDestroy);
}

}  // namespace tape::cuda

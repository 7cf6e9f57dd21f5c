// The part of the CUDA driver API that Tape uses, for one GPU of an H100's sizes.
#include <chrono>
#include <cstring>
#include <iostream>
#include <mutex>
#include <span>

#include "base/error.h"
#include "tests/simulator/stream.h"
#include "tests/simulator/tensor_map.h"

using namespace tape::simulator;

struct CUmod_st {
  std::unique_ptr<Module> module;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {
  std::weak_ptr<CUgraph_st> recording;
  std::chrono::steady_clock::time_point time;
};

namespace {

constexpr int kMostShared = 227 << 10;

template <typename Value, typename Given>
CUresult give(Value* to, Given&& value) {
  *to = static_cast<Value>(std::forward<Given>(value));
  return CUDA_SUCCESS;
}

template <typename Handle>
CUresult destroy(Handle* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

Entry& entry_of(CUfunction function) { return *reinterpret_cast<Entry*>(function); }

/// Adds an allocation to those that the program holds, or with none releases `address`.
CUresult hold(const void* address, std::shared_ptr<std::byte> memory = nullptr) {
  static std::mutex mutex;
  static auto* const kHeld = new std::map<const void*, std::shared_ptr<std::byte>>();
  const std::lock_guard lock(mutex);
  memory ? static_cast<void>(kHeld->emplace(address, std::move(memory)))
         : static_cast<void>(kHeld->erase(address));
  return address == nullptr ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

void* checked(CUdeviceptr address, std::size_t size) {
  allocation_of(address, size);
  return std::bit_cast<void*>(address);
}

/// Null if the GPU would refuse it.
std::shared_ptr<Launch> launch_of(Launch launch, void** arguments) {
  const Entry& entry = *launch.entry;
  launch.cluster = std::max(launch.cluster, entry.cluster);
  for (std::size_t index = 0; const auto& [offset, size] : entry.parameters) {
    launch.parameters.resize(offset + size);
    std::memcpy(&launch.parameters[offset], arguments[index++], size);
  }
  const bool fits = launch.threads[0] * launch.threads[1] * launch.threads[2] <= entry.most_threads &&
                    launch.dynamic_shared <= entry.most_dynamic_shared && launch.blocks[0] > 0 &&
                    launch.blocks[0] % launch.cluster == 0;
  return fits ? std::make_shared<Launch>(std::move(launch)) : nullptr;
}

CUresult start(const Launch& launch, void** arguments, CUstream stream) {
  const std::shared_ptr<Launch> whole = launch_of(launch, arguments);
  return whole ? enqueue({whole, {}, stream}) : CUDA_ERROR_INVALID_VALUE;
}

Node conditional_node(CUgraph graph, CUDA_CONDITIONAL_NODE_PARAMS& conditional) {
  const auto body = std::make_shared<CUgraph_st>();
  conditional.phGraph_out = &graph->bodies.emplace_back(body.get());
  return {{},
          [=, condition = std::bit_cast<const std::uint32_t*>(conditional.handle),
           loops = conditional.type == CU_GRAPH_COND_TYPE_WHILE] {
            for (bool first = true; *condition != 0 && (first || loops); first = false) {
              run(body->nodes);
            }
          }};
}

}  // namespace

// The names, and those of their parameters, are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
                                                      : "the simulator refused, or a kernel faulted");
}

CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal == 0 ? give(device, 0) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Simulated GPU", size);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice) { return give(uuid, CUuuid{}); }
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice) { return give(bytes, kDeviceMemory); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, kMostShared);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  static char only;
  return give(context, reinterpret_cast<CUcontext>(&only));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return CUDA_SUCCESS; }

CUresult cuMemAllocHost(void** start, std::size_t size) {
  const std::shared_ptr<std::byte> memory = allocate(size);
  *start = memory.get();
  return hold(*start, memory);
}
CUresult cuMemAlloc(CUdeviceptr* start, std::size_t size) {
  void* address = nullptr;
  const CUresult result = cuMemAllocHost(&address, size);
  *start = std::bit_cast<CUdeviceptr>(address);
  return result;
}
CUresult cuMemFreeHost(void* start) { return hold(start); }
CUresult cuMemFree(CUdeviceptr start) { return hold(std::bit_cast<void*>(start)); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t size, CUstream stream) {
  return enqueue({{}, [=] { std::memcpy(checked(to, size), from, size); }, stream});
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t size, CUstream stream) {
  return enqueue({{}, [=] { std::memcpy(to, checked(from, size), size); }, stream});
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  return enqueue({{}, [=] { std::memmove(checked(to, size), checked(from, size), size); }, stream});
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t size, CUstream stream) {
  return enqueue({{}, [=] { std::memset(checked(to, size), value, size); }, stream});
}

CUresult cuModuleLoadData(CUmodule* module, const void* ptx) {
  try {
    return give(module, new CUmod_st{assemble(static_cast<const char*>(ptx))});
  } catch (const tape::Error& error) {
    std::cerr << "simulator: " << error.what() << '\n';
    return CUDA_ERROR_INVALID_PTX;
  }
}
CUresult cuModuleUnload(CUmodule module) { return destroy(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  auto& entries = module->module->entries;
  return entries.contains(name) ? give(function, reinterpret_cast<CUfunction>(&entries.at(name)))
                                : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
             ? give(value, entry_of(function).most_dynamic_shared)
             : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  Entry& entry = entry_of(function);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    return CUDA_SUCCESS;
  }
  return value + entry.module->static_shared <= kMostShared ? give(&entry.most_dynamic_shared, value)
                                                            : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void** arguments, void**) {
  return start({&entry_of(function), {x, y, z}, {threads_x, threads_y, threads_z}, shared}, arguments,
               stream);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  Launch launch{&entry_of(function),
                {config->gridDimX, config->gridDimY, config->gridDimZ},
                {config->blockDimX, config->blockDimY, config->blockDimZ},
                config->sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    launch.overlaps =
        launch.overlaps || attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    launch.cluster =
        attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ? attribute.value.clusterDim.x : launch.cluster;
  }
  launch.cluster = launch.entry->module->polls ? config->gridDimX : launch.cluster;
  return start(launch, arguments, config->hStream);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamSynchronize(CUstream) { return last_fault(); }
CUresult cuStreamQuery(CUstream) { return last_fault(); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return event->recording.expired() ? CUDA_SUCCESS : give(&stream->recording, event->recording);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  stream->begun = std::make_shared<CUgraph_st>();
  return give(&stream->recording, stream->begun);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return give(graph, new CUgraph_st(*std::exchange(stream->begun, nullptr)));
}

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventSynchronize(CUevent) { return last_fault(); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return give(event, CUevent_st{recording_of(stream), std::chrono::steady_clock::now()});
}
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned) {
  return enqueue({{}, [=] { cuEventRecord(event, nullptr); }, stream});
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph, CUcontext, unsigned,
                                        unsigned) {
  return give(handle, std::bit_cast<Word>(&graph->conditions->emplace_back()));
}
CUresult cuGraphAddNode_v2(CUgraphNode* added, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*,
                           std::size_t, CUgraphNodeParams* node) {
  const auto& kernel = node->kernel;
  graph->nodes.push_back(node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL
                             ? conditional_node(graph, node->conditional)
                         : node->type == CU_GRAPH_NODE_TYPE_GRAPH
                             ? Node{{}, [nodes = node->graph.graph->nodes] { run(nodes); }}
                             : Node{launch_of({&entry_of(kernel.func),
                                               {kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ},
                                               {kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ}},
                                              kernel.kernelParams)});
  return give(added, reinterpret_cast<CUgraphNode>(graph));
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, new CUgraphExec_st{*graph});
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  return give(executable, CUgraphExec_st{*graph});
}
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }
CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enqueue({{}, [=] { run(executable->nodes); }, stream});
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  TensorMap map{
      .address = std::bit_cast<Word>(address), .strides = {Word{1} << type}, .box = {box[0], box[1]}};
  std::copy_n(extents, rank, map.extents.begin());
  std::copy_n(strides, rank - 1, map.strides.begin() + 1);
  std::memcpy(to, &map, sizeof map);
  return (map.address | map.strides[1] | map.strides[2]) % 16 == 0 && box[1] <= 256
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

// For NVRTC's own cache, rings and users' own kernels.
#define TAPE_NOT_SIMULATED(name, ...) \
  CUresult name(__VA_ARGS__) { return CUDA_ERROR_NOT_SUPPORTED; }
TAPE_NOT_SIMULATED(cuGetExportTable, const void**, const CUuuid*)
TAPE_NOT_SIMULATED(cuFuncGetParamInfo, CUfunction, std::size_t, std::size_t*, std::size_t*)
TAPE_NOT_SIMULATED(cuLaunchCooperativeKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned, unsigned, CUstream, void**)
TAPE_NOT_SIMULATED(cuLinkCreate, unsigned, CUjit_option*, void**, CUlinkState*)
TAPE_NOT_SIMULATED(cuLinkAddData, CUlinkState, CUjitInputType, void*, std::size_t, const char*, unsigned,
                   CUjit_option*, void**)
TAPE_NOT_SIMULATED(cuLinkComplete, CUlinkState, void**, std::size_t*)
TAPE_NOT_SIMULATED(cuLinkDestroy, CUlinkState)
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

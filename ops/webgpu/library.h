// wgpu-native, loaded on first use.
#pragma once

#include <wgpu.h>

#include "base/shared_library.h"
#include "ops/portable/process_exit.h"

namespace tape::webgpu {

struct Wgpu {
  SharedLibrary library = open_library();
  TAPE_IMPORT(wgpuAdapterGetInfo);
  TAPE_IMPORT(wgpuAdapterGetLimits);
  TAPE_IMPORT(wgpuAdapterInfoFreeMembers);
  TAPE_IMPORT(wgpuAdapterRequestDevice);
  TAPE_IMPORT(wgpuBindGroupLayoutRelease);
  TAPE_IMPORT(wgpuBindGroupRelease);
  TAPE_IMPORT(wgpuBufferDestroy);
  TAPE_IMPORT(wgpuBufferGetConstMappedRange);
  TAPE_IMPORT(wgpuBufferMapAsync);
  TAPE_IMPORT(wgpuBufferRelease);
  TAPE_IMPORT(wgpuBufferUnmap);
  TAPE_IMPORT(wgpuCommandBufferRelease);
  TAPE_IMPORT(wgpuCommandEncoderBeginComputePass);
  TAPE_IMPORT(wgpuCommandEncoderCopyBufferToBuffer);
  TAPE_IMPORT(wgpuCommandEncoderFinish);
  TAPE_IMPORT(wgpuCommandEncoderRelease);
  TAPE_IMPORT(wgpuComputePassEncoderDispatchWorkgroups);
  TAPE_IMPORT(wgpuComputePassEncoderEnd);
  TAPE_IMPORT(wgpuComputePassEncoderRelease);
  TAPE_IMPORT(wgpuComputePassEncoderSetBindGroup);
  TAPE_IMPORT(wgpuComputePassEncoderSetPipeline);
  TAPE_IMPORT(wgpuComputePipelineRelease);
  TAPE_IMPORT(wgpuCreateInstance);
  TAPE_IMPORT(wgpuDeviceCreateBindGroup);
  TAPE_IMPORT(wgpuDeviceCreateBindGroupLayout);
  TAPE_IMPORT(wgpuDeviceCreateBuffer);
  TAPE_IMPORT(wgpuDeviceCreateCommandEncoder);
  TAPE_IMPORT(wgpuDeviceCreateComputePipeline);
  TAPE_IMPORT(wgpuDeviceCreatePipelineLayout);
  TAPE_IMPORT(wgpuDeviceCreateShaderModule);
  TAPE_IMPORT(wgpuDeviceGetQueue);
  TAPE_IMPORT(wgpuDevicePoll);
  TAPE_IMPORT(wgpuDeviceRelease);
  TAPE_IMPORT(wgpuInstanceEnumerateAdapters);
  TAPE_IMPORT(wgpuPipelineLayoutRelease);
  TAPE_IMPORT(wgpuQueueOnSubmittedWorkDone);
  TAPE_IMPORT(wgpuQueueRelease);
  TAPE_IMPORT(wgpuQueueSubmit);
  TAPE_IMPORT(wgpuQueueWriteBuffer);
  TAPE_IMPORT(wgpuShaderModuleRelease);

  static SharedLibrary open_library();
};

/// Throws if the library is missing, or is of a version with other structs than this build's.
const Wgpu& wgpu();

/// For the life of the process, with real GPUs first. Throws if there is none.
const std::vector<WGPUAdapter>& adapters();

using portable::own;
using portable::Owned;

inline WGPUStringView view_of(std::string_view text) {
  return {text.empty() ? "" : text.data(), text.size()};
}

inline std::string text_of(WGPUStringView text) {
  return text.data == nullptr         ? ""
         : text.length == WGPU_STRLEN ? text.data
                                      : std::string(text.data, text.length);
}

}  // namespace tape::webgpu

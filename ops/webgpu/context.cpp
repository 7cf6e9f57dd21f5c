#include "ops/webgpu/context.h"

#include <thread>
#include <utility>

#include "ops/webgpu/wgsl_dialect.h"

namespace tape::webgpu {
namespace {

constexpr Bytes kMostStagedBytes = 64 << 20;

/// wgpu-native reports an error during the call that caused it, on the same thread.
thread_local std::string first_error;

void note_error(const WGPUDevice* /*device*/, WGPUErrorType /*type*/, WGPUStringView message, void* /*first*/,
                void* /*second*/) {
  if (first_error.empty()) {
    first_error = text_of(message);
  }
}

void note_loss(const WGPUDevice* device, WGPUDeviceLostReason reason, WGPUStringView message, void* first,
               void* second) {
  if (reason == WGPUDeviceLostReason_Unknown) {
    note_error(device, WGPUErrorType_Unknown, message, first, second);
  }
}

}  // namespace

std::shared_ptr<Context> Context::of(WGPUAdapter adapter) {
  static std::mutex mutex;
  static std::map<WGPUAdapter, std::weak_ptr<Context>> contexts;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Context> context = contexts[adapter].lock();
  if (!context) {
    contexts[adapter] = context = std::make_shared<Context>(adapter);
  }
  return context;
}

Context::Context(WGPUAdapter adapter) {
  wgpu().wgpuAdapterGetLimits(adapter, &limits_);
  // Without these callbacks, wgpu-native ends the process at an error.
  const WGPUDeviceDescriptor descriptor{
      .requiredLimits = &limits_,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_loss},
      .uncapturedErrorCallbackInfo = {.callback = note_error}};
  const auto opened = [](WGPURequestDeviceStatus /*status*/, WGPUDevice device, WGPUStringView message,
                         void* result, void* /*second*/) {
    *static_cast<WGPUDevice*>(result) = device;
    first_error = device == nullptr ? text_of(message) : "";
  };
  WGPUDevice device = nullptr;
  wgpu().wgpuAdapterRequestDevice(adapter, &descriptor,
                                  {nullptr, WGPUCallbackMode_AllowSpontaneous, opened, &device, nullptr});
  if (device == nullptr) {
    fail(ErrorCode::Device, "WebGPU could not open the adapter: {}", std::exchange(first_error, ""));
  }
  device_ = own(device, wgpu().wgpuDeviceRelease);
  queue_ = own(wgpu().wgpuDeviceGetQueue(device), wgpu().wgpuQueueRelease);
  const WGPUBufferDescriptor unused{.usage = WGPUBufferUsage_Storage, .size = kMemoryAlignment};
  for (Owned<WGPUBuffer>& buffer : unused_) {
    buffer = own(wgpu().wgpuDeviceCreateBuffer(device, &unused), wgpu().wgpuBufferRelease);
  }
  portable::watch_for_exit();
  check("open the adapter");
}

void Context::check(std::string_view action, ErrorCode code) {
  if (!first_error.empty()) {
    std::string reason = std::exchange(first_error, "");
    reason.erase(reason.find_last_not_of(" \n") + 1);
    fail(code, "WebGPU could not {}: {}", action, reason);
  }
}

Owned<WGPUBuffer> Context::create_buffer(Bytes size, WGPUBufferUsage usage) {
  if (static_cast<std::uint64_t>(size) > limits_.maxBufferSize / 16 * 16) {
    fail(ErrorCode::OutOfMemory, "cannot allocate {} bytes: a buffer on this adapter holds at most {}", size,
         limits_.maxBufferSize / 16 * 16);
  }
  const std::lock_guard lock(mutex_);
  const WGPUBufferDescriptor descriptor{
      .usage = usage, .size = static_cast<std::uint64_t>(rounded_up(std::max<Bytes>(size, 1), 16))};
  Owned<WGPUBuffer> buffer = own(wgpu().wgpuDeviceCreateBuffer(device_.get(), &descriptor),
                                 [self = shared_from_this()](WGPUBuffer ending) {
                                   const std::lock_guard turn(self->mutex_);
                                   wgpu().wgpuBufferDestroy(ending);
                                   wgpu().wgpuBufferRelease(ending);
                                 });
  check(fmt::format("allocate {} bytes", size), ErrorCode::OutOfMemory);
  return buffer;
}

Owned<WGPUBuffer> Context::create_storage(Bytes size) {
  return create_buffer(size, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
}

Owned<WGPUShaderModule> Context::create_module(const std::string& name, const WGPUChainedStruct& code) {
  const std::lock_guard lock(mutex_);
  const WGPUShaderModuleDescriptor descriptor{&code, view_of(name)};
  Owned<WGPUShaderModule> module =
      own(wgpu().wgpuDeviceCreateShaderModule(device_.get(), &descriptor), wgpu().wgpuShaderModuleRelease);
  check("compile " + name, ErrorCode::BadSource);
  return module;
}

Owned<WGPUShaderModule> Context::create_module(const std::string& name, std::string_view wgsl) {
  const WGPUShaderSourceWGSL code{{nullptr, WGPUSType_ShaderSourceWGSL}, view_of(wgsl)};
  return create_module(name, code.chain);
}

Pipeline Context::create_pipeline(const WGPUProgrammableStageDescriptor& stage,
                                  const std::vector<WGPUBufferBindingLayout>& bindings, ErrorCode code) {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  for (const WGPUBufferBindingLayout& binding : bindings) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = binding});
  }
  const std::lock_guard lock(mutex_);
  const WGPUBindGroupLayoutDescriptor group{.entryCount = entries.size(), .entries = entries.data()};
  WGPUBindGroupLayout layout = wgpu().wgpuDeviceCreateBindGroupLayout(device_.get(), &group);
  Pipeline result{own(layout, wgpu().wgpuBindGroupLayoutRelease)};
  const WGPUPipelineLayoutDescriptor groups{.bindGroupLayoutCount = 1, .bindGroupLayouts = &layout};
  const Owned<WGPUPipelineLayout> whole =
      own(wgpu().wgpuDeviceCreatePipelineLayout(device_.get(), &groups), wgpu().wgpuPipelineLayoutRelease);
  const WGPUComputePipelineDescriptor descriptor{.layout = whole.get(), .compute = stage};
  result.pipeline = own(wgpu().wgpuDeviceCreateComputePipeline(device_.get(), &descriptor),
                        wgpu().wgpuComputePipelineRelease);
  check(fmt::format("use the kernel '{}' with these arguments", text_of(stage.entryPoint)), code);
  return result;
}

Pipeline Context::generated_pipeline(const std::string& source,
                                     const std::vector<WGPUBufferBindingLayout>& bindings) {
  const std::lock_guard lock(mutex_);
  if (!pipelines_.contains(source)) {
    const Owned<WGPUShaderModule> module = create_module("a generated kernel", source);
    pipelines_.emplace(source, create_pipeline({.module = module.get(), .entryPoint = view_of(kEntryName)},
                                               bindings, ErrorCode::Device));
  }
  return pipelines_.at(source);
}

Owned<WGPUBindGroup> Context::bind(const Pipeline& pipeline,
                                   const std::vector<WGPUBufferBindingLayout>& bindings,
                                   const std::vector<Range>& ranges, ErrorCode code) {
  std::vector<WGPUBindGroupEntry> entries;
  for (Range range : ranges) {
    if (range.size == 0) {
      range = {unused_[bindings[entries.size()].type == WGPUBufferBindingType_Storage ? 1 : 0].get(), 0,
               kMemoryAlignment};
    }
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .buffer = range.buffer,
                       .offset = static_cast<std::uint64_t>(range.offset),
                       .size = static_cast<std::uint64_t>(range.size)});
  }
  const std::lock_guard lock(mutex_);
  const WGPUBindGroupDescriptor descriptor{
      .layout = pipeline.layout.get(), .entryCount = entries.size(), .entries = entries.data()};
  Owned<WGPUBindGroup> group =
      own(wgpu().wgpuDeviceCreateBindGroup(device_.get(), &descriptor), wgpu().wgpuBindGroupRelease);
  check("bind a kernel's arguments", code);
  return group;
}

void Context::write(Range to, const void* from) {
  const std::lock_guard lock(mutex_);
  for (Bytes done = 0; done < to.size; done += kMostStagedBytes) {
    const Bytes size = std::min(kMostStagedBytes, to.size - done);
    wgpu().wgpuQueueWriteBuffer(queue_.get(), to.buffer, to.offset + done,
                                static_cast<const std::byte*>(from) + done, size);
    check("copy to the device");
    has_unsubmitted_writes_ = true;
    staged_bytes_ += size;
    if (staged_bytes_ >= kMostStagedBytes) {
      wait();
    }
  }
}

void Context::read(Range from, const std::function<void(const std::byte*)>& use) {
  const std::lock_guard lock(mutex_);
  const auto mapped = [](WGPUMapAsyncStatus status, WGPUStringView message, void* done, void* /*second*/) {
    if (status != WGPUMapAsyncStatus_Success) {
      first_error = "mapping failed: " + text_of(message);
    }
    *static_cast<bool*>(done) = true;
  };
  bool done = false;
  wgpu().wgpuBufferMapAsync(from.buffer, WGPUMapMode_Read, from.offset, from.size,
                            {nullptr, WGPUCallbackMode_AllowSpontaneous, mapped, &done});
  poll_until(done);
  use(static_cast<const std::byte*>(
      wgpu().wgpuBufferGetConstMappedRange(from.buffer, from.offset, from.size)));
  wgpu().wgpuBufferUnmap(from.buffer);
}

void Context::wait() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(has_unsubmitted_writes_, false)) {
    wgpu().wgpuQueueSubmit(queue_.get(), 0, nullptr);
  }
  const auto ended = [](WGPUQueueWorkDoneStatus /*status*/, void* done, void* /*second*/) {
    *static_cast<bool*>(done) = true;
  };
  bool done = false;
  wgpu().wgpuQueueOnSubmittedWorkDone(queue_.get(),
                                      {nullptr, WGPUCallbackMode_AllowSpontaneous, ended, &done});
  poll_until(done);
  staged_bytes_ = 0;
}

/// A thread that sleeps wakes late, so short work is polled for.
void Context::poll_until(const bool& done) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (!done) {  // NOLINT(bugprone-infinite-loop)
    wgpu().wgpuDevicePoll(device_.get(), std::chrono::steady_clock::now() > patience ? 1 : 0, nullptr);
    std::this_thread::yield();
  }
  check("finish its work");
}

void Context::begin() { encoder_ = wgpu().wgpuDeviceCreateCommandEncoder(device_.get(), nullptr); }

void Context::dispatch(const Pipeline& pipeline, WGPUBindGroup group,
                       const std::array<std::uint32_t, 3>& grid) {
  if (pass_ == nullptr) {
    pass_ = wgpu().wgpuCommandEncoderBeginComputePass(encoder_, nullptr);
  }
  wgpu().wgpuComputePassEncoderSetPipeline(pass_, pipeline.pipeline.get());
  wgpu().wgpuComputePassEncoderSetBindGroup(pass_, 0, group, 0, nullptr);
  wgpu().wgpuComputePassEncoderDispatchWorkgroups(pass_, grid[0], grid[1], grid[2]);
}

void Context::copy(Range to, Range from) {
  end_pass();
  wgpu().wgpuCommandEncoderCopyBufferToBuffer(encoder_, from.buffer, from.offset, to.buffer, to.offset,
                                              to.size);
}

void Context::end_pass() {
  if (pass_ != nullptr) {
    wgpu().wgpuComputePassEncoderEnd(pass_);
    wgpu().wgpuComputePassEncoderRelease(std::exchange(pass_, nullptr));
  }
}

void Context::end() {
  end_pass();
  WGPUCommandBuffer commands = wgpu().wgpuCommandEncoderFinish(encoder_, nullptr);
  wgpu().wgpuCommandEncoderRelease(std::exchange(encoder_, nullptr));
  // Submitting commands that are not valid would end the process.
  if (first_error.empty()) {
    wgpu().wgpuQueueSubmit(queue_.get(), 1, &commands);
    has_unsubmitted_writes_ = false;
  }
  wgpu().wgpuCommandBufferRelease(commands);
  check("record its commands");
}

}  // namespace tape::webgpu

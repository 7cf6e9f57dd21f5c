// What all the engines on one adapter share: its device, its one queue, buffers and pipelines.
#pragma once

#include <unordered_map>

#include "ops/portable/allocations.h"
#include "ops/webgpu/library.h"

namespace tape::webgpu {

struct Pipeline {
  Owned<WGPUBindGroupLayout> layout;
  Owned<WGPUComputePipeline> pipeline;
};

/// Part of a buffer.
struct Range {
  WGPUBuffer buffer = nullptr;
  Bytes offset = 0;
  Bytes size = 0;
};

inline Bytes rounded_up(Bytes size, Bytes unit) { return divide_rounding_up(size, unit) * unit; }

inline Range range_at(Placement place, Bytes size) {
  return {static_cast<WGPUBuffer>(place.memory->handle()), place.offset, size};
}

/// Any thread may use it, and threads take turns.
class Context : public std::enable_shared_from_this<Context> {
 public:
  /// The adapter's context, which is made if nothing holds it.
  static std::shared_ptr<Context> of(WGPUAdapter adapter);
  explicit Context(WGPUAdapter adapter);

  const WGPULimits& limits() const { return limits_; }
  portable::Allocations& allocations() { return allocations_; }

  /// Its size is rounded up to 16 bytes. Its memory is freed with it, whatever bind groups name it.
  Owned<WGPUBuffer> create_buffer(Bytes size, WGPUBufferUsage usage);
  Owned<WGPUBuffer> create_storage(Bytes size);
  /// Of WGSL text or SPIR-V words. Throws ErrorCode::BadSource.
  Owned<WGPUShaderModule> create_module(const std::string& name, const WGPUChainedStruct& code);
  Owned<WGPUShaderModule> create_module(const std::string& name, std::string_view wgsl);
  /// Binding i of group 0 has the layout `bindings[i]`.
  Pipeline create_pipeline(const WGPUProgrammableStageDescriptor& stage,
                           const std::vector<WGPUBufferBindingLayout>& bindings, ErrorCode code);
  /// Compiles each source once.
  Pipeline generated_pipeline(const std::string& source,
                              const std::vector<WGPUBufferBindingLayout>& bindings);
  /// An empty range is bound to a buffer that nothing uses.
  Owned<WGPUBindGroup> bind(const Pipeline& pipeline, const std::vector<WGPUBufferBindingLayout>& bindings,
                            const std::vector<Range>& ranges, ErrorCode code);

  /// Offsets and sizes are multiples of 4. The write comes before all that is submitted later.
  void write(Range to, const void* from);
  /// Waits for the work that fills a buffer that can be mapped, and shows it to `use`.
  void read(Range from, const std::function<void(const std::byte*)>& use);
  void wait();

  /// Makes one submission of what `record` gives to dispatch() and copy().
  template <typename Record>
  void submit(const Record& record) {
    const std::lock_guard lock(mutex_);
    begin();
    record();
    end();
  }
  void dispatch(const Pipeline& pipeline, WGPUBindGroup group, const std::array<std::uint32_t, 3>& grid);
  /// Between two different buffers.
  void copy(Range to, Range from);

 private:
  /// Throws if a call of this thread has failed since the last check.
  static void check(std::string_view action, ErrorCode code = ErrorCode::Device);
  /// A callback sets `done`.
  void poll_until(const bool& done);
  void begin();
  void end_pass();
  void end();

  std::recursive_mutex mutex_;
  WGPULimits limits_{};
  Owned<WGPUDevice> device_;
  Owned<WGPUQueue> queue_;
  /// One is bound read-only, and the other writable.
  std::array<Owned<WGPUBuffer>, 2> unused_;
  portable::Allocations allocations_;
  std::unordered_map<std::string, Pipeline> pipelines_;
  WGPUCommandEncoder encoder_ = nullptr;
  WGPUComputePassEncoder pass_ = nullptr;
  bool has_unsubmitted_writes_ = false;
  /// What the queue holds for writes until it is next waited for.
  Bytes staged_bytes_ = 0;
};

}  // namespace tape::webgpu

#include "ops/webgpu/dispatch.h"

#include <algorithm>

#include "ops/webgpu/wgsl_dialect.h"

namespace tape::webgpu {
namespace {

using Kind = KernelParameter::Kind;
/// An element of the shader's array of numbers.
using Number = std::array<std::int64_t, 2>;

Bytes bound_size(const KernelParameter& parameter) { return rounded_up(parameter.bytes, 16); }

class Dispatch final : public portable::Launcher {
 public:
  Dispatch(PrintedKernel kernel, const Block& block, Context& context)
      : kernel_(std::move(kernel)), context_(context) {
    for (const KernelParameter& parameter : kernel_.parameters) {
      // Temporaries share one buffer, which cannot be bound both read-only and writable.
      const bool alone =
          parameter.kind == Kind::Buffer && block.buffers[parameter.value].storage != BufferClass::Temporary;
      accesses_.push_back(alone && !parameter.written ? Access::ReadOnly : Access::Writable);
      check_size(bound_size(parameter));
    }
    pack();
    const std::int64_t most = context.limits().maxComputeWorkgroupsPerDimension;
    const std::int64_t rows = divide_rounding_up(kernel_.groups, most);
    grid_ = {static_cast<std::uint32_t>(divide_rounding_up(kernel_.groups, rows)),
             static_cast<std::uint32_t>(rows), 1};
  }

  /// Appends its numbers to `numbers`, which will be uploaded to `*buffer`.
  void compile(std::vector<Number>& numbers, std::shared_ptr<Owned<WGPUBuffer>> buffer) {
    numbers_ = std::move(buffer);
    numbers.resize(aligned_size(std::ssize(numbers) * sizeof(Number)) / sizeof(Number));
    numbers_offset_ = std::ssize(numbers) * sizeof(Number);
    numbers.push_back({kernel_.groups << 32U});
    bindings_ = {{.type = WGPUBufferBindingType_Uniform}};
    for (std::size_t index = 0; index < accesses_.size(); ++index) {
      const KernelParameter& parameter = kernel_.parameters[index];
      const bool is_number = parameter.kind == Kind::Number;
      numbers.push_back({is_number ? parameter.value : packed_offsets_[index] / 4});
      if (!is_number && accesses_[index] != Access::Packed) {
        bindings_.push_back({.type = accesses_[index] == Access::ReadOnly
                                         ? WGPUBufferBindingType_ReadOnlyStorage
                                         : WGPUBufferBindingType_Storage});
      }
    }
    if (packed_) {
      bindings_.push_back({.type = WGPUBufferBindingType_Storage});
    }
    pipeline_ = context_.generated_pipeline(source_of(kernel_, accesses_), bindings_);
    kernel_.body = std::string();
  }

  void bind(const Bindings& bindings, Placement workspace) override {
    std::vector<Range> ranges = {
        {numbers_->get(), numbers_offset_, static_cast<Bytes>((accesses_.size() + 1) * sizeof(Number))}};
    copies_.clear();
    for (std::size_t index = 0; index < accesses_.size(); ++index) {
      const KernelParameter& parameter = kernel_.parameters[index];
      if (parameter.kind == Kind::Number) {
        continue;
      }
      const Range range = range_at(portable::place_of(parameter, bindings, workspace), bound_size(parameter));
      if (accesses_[index] != Access::Packed) {
        ranges.push_back(range);
      } else if (range.size > 0) {
        copies_.push_back({range, {packed_.get(), packed_offsets_[index], range.size}, parameter.written});
      }
    }
    if (packed_) {
      ranges.push_back({packed_.get(), 0, packed_size_});
    }
    group_ = context_.bind(pipeline_, bindings_, ranges, ErrorCode::Device);
  }

  void enqueue() override {
    for (const Copy& each : copies_) {
      context_.copy(each.packed, each.home);
    }
    context_.dispatch(pipeline_, group_.get(), grid_);
    for (const Copy& each : copies_) {
      if (each.written) {
        context_.copy(each.home, each.packed);
      }
    }
  }

 private:
  struct Copy {
    Range home;
    Range packed;
    bool written;
  };

  void check_size(Bytes size) const {
    if (static_cast<std::uint64_t>(size) > context_.limits().maxStorageBufferBindingSize) {
      fail(ErrorCode::Device, "it needs {} bytes in one buffer, and the adapter binds at most {}", size,
           context_.limits().maxStorageBufferBindingSize);
    }
  }

  void pack() {
    const std::vector<KernelParameter>& parameters = kernel_.parameters;
    packed_offsets_.resize(parameters.size());
    std::vector<std::size_t> largest_first;
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (parameters[index].kind != Kind::Number) {
        largest_first.push_back(index);
      }
    }
    const std::size_t most = context_.limits().maxStorageBuffersPerShaderStage;
    if (largest_first.size() <= most) {
      return;
    }
    std::ranges::stable_sort(largest_first, std::greater(), [&](std::size_t index) {
      return std::pair(parameters[index].kind == Kind::Fault, parameters[index].bytes);
    });
    for (const std::size_t index : std::span(largest_first).subspan(most - 1)) {
      accesses_[index] = Access::Packed;
      packed_offsets_[index] = packed_size_;
      packed_size_ += bound_size(parameters[index]);
    }
    check_size(packed_size_);
    packed_ = context_.create_storage(packed_size_);
  }

  PrintedKernel kernel_;
  Context& context_;
  std::vector<Access> accesses_;
  std::array<std::uint32_t, 3> grid_{};
  std::vector<Bytes> packed_offsets_;
  Bytes packed_size_ = 0;
  Owned<WGPUBuffer> packed_;
  std::shared_ptr<Owned<WGPUBuffer>> numbers_;
  Bytes numbers_offset_ = 0;
  std::vector<WGPUBufferBindingLayout> bindings_;
  Pipeline pipeline_;
  std::vector<Copy> copies_;
  Owned<WGPUBindGroup> group_;
};

}  // namespace

std::unique_ptr<portable::Launcher> generated_launcher(PrintedKernel kernel, const Block& block,
                                                       Context& context) {
  return std::make_unique<Dispatch>(std::move(kernel), block, context);
}

void compile_launchers(std::span<portable::Launcher* const> launchers, Context& context) {
  std::vector<Number> numbers;
  const auto buffer = std::make_shared<Owned<WGPUBuffer>>();
  for (portable::Launcher* launcher : launchers) {
    static_cast<Dispatch*>(launcher)->compile(numbers, buffer);
  }
  const Bytes size = std::ssize(numbers) * sizeof(Number);
  *buffer = context.create_buffer(size, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
  context.write({buffer->get(), 0, size}, numbers.data());
}

}  // namespace tape::webgpu

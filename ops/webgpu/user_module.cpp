#include "ops/webgpu/user_module.h"

#include <algorithm>

#include "ops/webgpu/shader_text.h"

namespace tape::webgpu {
namespace {

using Sizes3 = std::array<std::uint32_t, 3>;

class UserDispatch final : public portable::Launcher {
 public:
  UserDispatch(Context& context, Pipeline pipeline, const std::vector<WGPUBufferBindingLayout>& bindings,
               const Sizes3& grid, std::span<const KernelArgument> arguments)
      : context_(context), pipeline_(std::move(pipeline)), grid_(grid) {
    std::vector<Range> ranges;
    for (const KernelArgument& argument : arguments) {
      if (argument.place.memory != nullptr) {
        ranges.push_back(range_at(argument.place, rounded_up(argument.bytes, 4)));
        continue;
      }
      std::vector<std::byte> value = argument.value;
      value.resize(rounded_up(std::max<Bytes>(std::ssize(value), 1), 16));
      values_.push_back(
          context.create_buffer(std::ssize(value), WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst));
      context.write(ranges.emplace_back(Range{values_.back().get(), 0, std::ssize(value)}), value.data());
    }
    group_ = context.bind(pipeline_, bindings, ranges, ErrorCode::BadInput);
  }

  void enqueue() override { context_.dispatch(pipeline_, group_.get(), grid_); }

 private:
  Context& context_;
  Pipeline pipeline_;
  Sizes3 grid_;
  std::vector<Owned<WGPUBuffer>> values_;
  Owned<WGPUBindGroup> group_;
};

class WebGpuKernel final : public portable::PortableKernel {
 public:
  WebGpuKernel(Owned<WGPUShaderModule> module, const std::string& entry, std::array<GroupSize, 3> sizes,
               portable::PortableDevice& device, Context& context)
      : PortableKernel(device),
        module_(std::move(module)),
        sizes_(std::move(sizes)),
        context_(context),
        info_{entry} {
    for (const GroupSize& size : sizes_) {
      if (size.threads == 0 && size.override_name.empty()) {
        fail(ErrorCode::BadInput,
             "each workgroup size of '{}' must be a number, a const that is one, or an override", entry);
      }
    }
    const std::uint32_t fixed = sizes_[0].threads * sizes_[1].threads * sizes_[2].threads;
    info_.max_group_threads =
        static_cast<int>(fixed > 0 ? fixed : context.limits().maxComputeInvocationsPerWorkgroup);
  }

  const UserKernelInfo& info() const override { return info_; }

  std::unique_ptr<portable::Launcher> launcher(const LaunchShape& shape,
                                               std::span<const KernelArgument> arguments,
                                               std::size_t /*inputs*/) override {
    check_shape(shape);
    std::vector<WGPUBufferBindingLayout> bindings;
    std::string key = join(shape.threads);
    for (const KernelArgument& argument : arguments) {
      const bool is_tensor = argument.place.memory != nullptr;
      // With the size in the layout, WebGPU refuses a kernel that takes a larger value.
      const std::uint64_t size =
          is_tensor ? 0 : rounded_up(std::max<Bytes>(std::ssize(argument.value), 1), 4);
      bindings.push_back({.type = is_tensor ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_Uniform,
                          .minBindingSize = size});
      key += fmt::format(" {}", size);
    }
    if (!pipelines_.contains(key)) {
      pipelines_.emplace(key, create_pipeline(shape.threads, bindings));
    }
    return std::make_unique<UserDispatch>(context_, pipelines_.at(key), bindings, shape.groups, arguments);
  }

 private:
  void check_shape(const LaunchShape& shape) const {
    if (shape.cooperative || shape.shared_bytes > 0) {
      fail(ErrorCode::BadInput,
           "WebGPU has no cooperative launches, and no shared memory that a launch sizes");
    }
    const std::uint32_t most = context_.limits().maxComputeWorkgroupsPerDimension;
    if (std::ranges::min(shape.groups) == 0 || std::ranges::max(shape.groups) > most) {
      fail(ErrorCode::BadInput, "cannot launch a grid of [{}]: each size must be from 1 to {}",
           join(shape.groups), most);
    }
    std::map<std::string, std::uint32_t> overrides;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const GroupSize& size = sizes_[axis];
      const std::uint32_t threads = shape.threads[axis];
      if (threads != (size.threads > 0 ? size.threads
                                       : overrides.try_emplace(size.override_name, threads).first->second)) {
        fail(ErrorCode::BadInput,
             "the kernel '{}' has a workgroup size of [{}], and the launch's block is [{}]", info_.name,
             join(sizes_, ", ",
                  [](const GroupSize& each) {
                    return each.threads > 0 ? std::to_string(each.threads) : each.override_name;
                  }),
             join(shape.threads));
      }
    }
  }

  Pipeline create_pipeline(const Sizes3& threads, const std::vector<WGPUBufferBindingLayout>& bindings) {
    std::vector<WGPUConstantEntry> constants;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (sizes_[axis].threads == 0) {
        constants.push_back(
            {nullptr, view_of(sizes_[axis].override_name), static_cast<double>(threads[axis])});
      }
    }
    return context_.create_pipeline(
        {nullptr, module_.get(), view_of(info_.name), constants.size(), constants.data()}, bindings,
        ErrorCode::BadInput);
  }

  Owned<WGPUShaderModule> module_;
  std::array<GroupSize, 3> sizes_;
  Context& context_;
  UserKernelInfo info_;
  std::map<std::string, Pipeline> pipelines_;
};

class WebGpuModule final : public Module {
 public:
  WebGpuModule(const ModuleCode& code, portable::PortableDevice& device, Context& context)
      : device_(device), context_(context), info_{code.name} {
    // WebGPU gives out no compiled code, so a module's binary is what it was loaded from.
    const bool spirv = code.format == ModuleFormat::Intermediate ||
                       (code.format == ModuleFormat::Binary && is_spirv(code.bytes));
    // wgpu-native ends the process at other text.
    if (!is_utf8(code.name) || (!spirv && !is_utf8(code.bytes))) {
      fail(ErrorCode::BadInput, "a module's name and its WGSL must be UTF-8 text");
    }
    const auto load = [&] { spirv ? load_spirv(code) : load_wgsl(code); };
    code.format == ModuleFormat::Binary ? load() : portable::time_compilation(info_, load);
    info_.binary = code.bytes;
    info_.target = device.info().architecture;
    info_.native = module_.get();
  }

  const ModuleInfo& info() const override { return info_; }

  std::shared_ptr<UserKernel> kernel(const std::string& entry) override {
    if (!kernels_.contains(entry) || !is_utf8(entry)) {
      fail(ErrorCode::BadInput, "the module has no compute entry point '{}'", entry);
    }
    return std::make_shared<WebGpuKernel>(module_, entry, kernels_.at(entry), device_, context_);
  }

 private:
  void load_wgsl(const ModuleCode& code) {
    // Errors are to show the user's own text.
    context_.create_module(code.name, code.bytes);
    Shader<std::string> shader = read_wgsl(code.bytes);
    module_ = context_.create_module(code.name, shader.code);
    kernels_ = std::move(shader.kernels);
  }

  void load_spirv(const ModuleCode& code) {
    Shader<std::vector<std::uint32_t>> shader = read_spirv(code.bytes);
    const WGPUShaderSourceSPIRV words{{nullptr, WGPUSType_ShaderSourceSPIRV},
                                      static_cast<std::uint32_t>(shader.code.size()),
                                      shader.code.data()};
    module_ = context_.create_module(code.name, words.chain);
    kernels_ = std::move(shader.kernels);
  }

  portable::PortableDevice& device_;
  Context& context_;
  ModuleInfo info_;
  Owned<WGPUShaderModule> module_;
  std::map<std::string, std::array<GroupSize, 3>> kernels_;
};

}  // namespace

std::shared_ptr<Module> load_user_module(const ModuleCode& code, portable::PortableDevice& device,
                                         Context& context) {
  return std::make_shared<WebGpuModule>(code, device, context);
}

}  // namespace tape::webgpu

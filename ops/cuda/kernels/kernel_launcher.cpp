#include "ops/cuda/kernels/kernel_launcher.h"

#include "ops/cuda/kernels/recent_kernels.h"
#include "ops/cuda/runtime/cuda_dialect.h"

namespace tape::cuda {

std::uint64_t argument_for(KernelParameter::Kind kind, std::int64_t value, const Bindings& bindings,
                           Placement workspace) {
  switch (kind) {
    case KernelParameter::Kind::Buffer: return address_of(bindings.buffers[value]);
    case KernelParameter::Kind::Workspace: return address_of(workspace) + value;
    case KernelParameter::Kind::Fault: return address_of(bindings.fault);
    case KernelParameter::Kind::Number: break;
  }
  return value;
}

KernelLauncher::KernelLauncher(const Kernel& kernel, const Block& block, const GpuLimits& limits) {
  PrintedLaunches printed = print_or_recall(kernel, block, schedule_kernel(kernel, block, limits));
  workspace_ = printed.workspace;
  for (PrintedKernel& each : printed.kernels) {
    if (each.groups > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::Device, "a kernel needs {} blocks, which is more than CUDA can launch", each.groups);
    }
    launches_.push_back({std::move(each)});
  }
}

std::vector<std::string> KernelLauncher::take_sources() {
  std::vector<std::string> sources;
  for (Launch& launch : launches_) {
    sources.push_back(source_of(launch.printed));
    launch.printed.body = std::string();
  }
  return sources;
}

void KernelLauncher::use_functions(std::span<const CUfunction> functions) {
  for (std::size_t index = 0; index < launches_.size(); ++index) {
    launches_[index].function = functions[index];
  }
}

void KernelLauncher::bind(const Bindings& bindings, Placement workspace) {
  for (Launch& launch : launches_) {
    const std::vector<KernelParameter>& parameters = launch.printed.parameters;
    launch.arguments.resize(parameters.size());
    launch.argument_addresses.resize(parameters.size());
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      launch.arguments[index] =
          argument_for(parameters[index].kind, parameters[index].value, bindings, workspace);
      launch.argument_addresses[index] = &launch.arguments[index];
    }
  }
}

void KernelLauncher::enqueue(CUstream stream) {
  for (Launch& launch : launches_) {
    check(driver().cuLaunchKernel(launch.function, launch.printed.groups, 1, 1, launch.printed.group_threads,
                                  1, 1, 0, stream, launch.argument_addresses.data(), nullptr),
          "launch a kernel");
  }
}

}  // namespace tape::cuda

#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"

using namespace tape;
using namespace tape::api;

namespace {

template <typename Work>
tape_status on_module(const char* call, tape_module module, Work&& work) {
  return on_child(call, module, &Host::modules, "module", work);
}

const std::shared_ptr<UserKernel>& kernel_of(HostModule& held, const char* entry) {
  if (!held.kernels.contains(required(entry, "entry"))) {
    held.kernels.emplace(entry, held.module->kernel(entry));
  }
  return held.kernels.at(entry);
}

LaunchShape shape_of(const tape_launch& launch) {
  return {std::to_array(launch.grid), std::to_array(launch.block), launch.shared_bytes,
          launch.cooperative != 0};
}

}  // namespace

tape_status tape_module_load(tape_engine engine, const char* name, int32_t format, const void* code,
                             size_t bytes, tape_module* module) {
  clear(module);
  return on_engine(__func__, engine, [&](Host& host) {
    required(module, "module");
    if (format < TAPE_SOURCE || format > TAPE_BINARY) {
      fail(ErrorCode::BadInput, "{} is not a module format", format);
    }
    const ModuleCode given{required(name, "name"), static_cast<ModuleFormat>(format),
                           SharedBytes{nullptr, bytes_at(required(code, "code"), bytes)}.text()};
    *module = host.adopt<tape_module>(host.modules, HostModule{host.engine->device().load_module(given)});
  });
}

tape_status tape_module_unload(tape_module module) {
  return on_module(__func__, module, [&](Host& host, HostModule& held) {
    host.engine->drain();
    for (const auto& entry : held.kernels) {
      host.engine->unregister_kernel(*entry.second);
    }
    host.destroy(host.modules, module);
  });
}

tape_status tape_module_describe(tape_module module, const tape_module_info** info) {
  clear(info);
  return on_module(__func__, module, [&](Host& /*host*/, HostModule& held) {
    Descriptions& descriptions = Descriptions::fresh();
    const ModuleInfo& own = *descriptions.keep(held.module->info());
    *required(info, "info") = descriptions.keep(tape_module_info{
        std::bit_cast<std::uintptr_t>(module), own.name.c_str(), own.target.c_str(), own.intermediate.c_str(),
        own.binary.data(), own.binary.size(), own.compiled_at_unix_ms, own.compile_ms, own.native});
  });
}

tape_status tape_kernel_describe(tape_module module, const char* entry, const tape_kernel_info** info) {
  clear(info);
  return on_module(__func__, module, [&](Host& /*host*/, HostModule& held) {
    const UserKernelInfo& own = kernel_of(held, entry)->info();
    Descriptions& descriptions = Descriptions::fresh();
    *required(info, "info") = descriptions.keep(tape_kernel_info{
        descriptions.text(own.name), own.static_shared_bytes, own.max_group_threads, own.native});
  });
}

tape_status tape_kernel_launch(tape_module module, const char* entry, const tape_launch* launch,
                               const tape_argument* arguments, size_t count, double* milliseconds) {
  clear(milliseconds);
  return on_module(__func__, module, [&](Host& host, HostModule& held) {
    std::vector<KernelArgument> passed;
    for (const tape_argument& argument : items_of(arguments, count, "arguments")) {
      if (argument.tensor != nullptr) {
        const DeviceTensor& tensor = host.engine->store().get_for_writing(argument.tensor);
        passed.push_back({tensor.at(), {}, tensor.bytes()});
      } else {
        const std::span<const std::byte> value = bytes_at(argument.value, argument.value_bytes);
        passed.push_back({{}, {value.begin(), value.end()}});
      }
    }
    const double time = kernel_of(held, entry)
                            ->launch(shape_of(*required(launch, "launch")), passed, milliseconds != nullptr);
    if (milliseconds != nullptr) {
      *milliseconds = time;
    }
  });
}

tape_status tape_kernel_register(tape_module module, const char* entry, const char* name,
                                 tape_launch_planner planner, void* context) {
  return on_module(__func__, module, [&](Host& host, HostModule& held) {
    const auto plan = [planner, context](const Shape& result) {
      const LaunchShape usual = one_thread_each(result);
      tape_launch launch{{usual.groups[0], 1, 1}, {usual.threads[0], 1, 1}, 0, 0};
      if (planner != nullptr) {
        call_back(planner, context, result.size(), result.data(), &launch);
      }
      return shape_of(launch);
    };
    host.engine->register_kernel(required(name, "name"), {kernel_of(held, entry), plan});
  });
}

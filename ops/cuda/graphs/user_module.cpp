#include "ops/cuda/graphs/user_module.h"

#include <elf.h>

#include <chrono>
#include <cstring>

#include "ops/cuda/runtime/kernel_compiler.h"

namespace tape::cuda {
namespace {

/// These results are the caller's mistakes, and leave the context as it was.
void check_call(CUresult result, std::string_view action) {
  try {
    check(result, action);
  } catch (const Error& error) {
    const bool misuse = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_FOUND ||
                        result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
                        result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
                        result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    throw Error(misuse ? ErrorCode::BadInput : error.code(), error.what());
  }
}

std::string assembled(std::string ptx) {
  std::string log(16384, '\0');
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), as_pointer(log.size() - 1)};
  CUlinkState state = nullptr;
  check(driver().cuLinkCreate(options.size(), options.data(), values.data(), &state), "start its assembler");
  const std::unique_ptr<CUlinkState_st, decltype(Driver::cuLinkDestroy)> owner(state, driver().cuLinkDestroy);
  void* binary = nullptr;
  std::size_t size = 0;
  if (driver().cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "module", 0, nullptr,
                             nullptr) != CUDA_SUCCESS ||
      driver().cuLinkComplete(state, &binary, &size) != CUDA_SUCCESS) {
    fail(ErrorCode::BadSource, "the PTX does not assemble: {}", log.c_str());
  }
  return {static_cast<const char*>(binary), size};
}

/// The driver takes no length with a binary. A cubin's tables come last, so they show whether it is whole.
void check_whole_cubin(std::string_view binary) {
  Elf64_Ehdr header{};
  std::memcpy(&header, binary.data(), std::min(binary.size(), sizeof header));
  const auto inside = [&](std::uint64_t start, std::uint64_t size) {
    return start <= binary.size() && size <= binary.size() - start;
  };
  if (!binary.starts_with(ELFMAG) || !inside(0, sizeof header) ||
      !inside(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize) ||
      !inside(header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize)) {
    fail(ErrorCode::BadInput, "the binary is not a cubin, or is cut off");
  }
}

class CudaUserKernel final : public UserKernel {
 public:
  CudaUserKernel(Owned<CUmodule> module, std::string source, const std::string& entry, Resources& resources)
      : module_(std::move(module)), source_(std::move(source)), resources_(resources) {
    const Context::Scope scope(*resources_.context);
    const auto quiet = quiet_device();
    check_call(driver().cuModuleGetFunction(&function_, module_.get(), entry.c_str()),
               fmt::format("find the extern \"C\" kernel '{}'", entry));
    const auto attribute = [&](CUfunction_attribute which) {
      int value = 0;
      check(driver().cuFuncGetAttribute(&value, which, function_), "describe a kernel");
      return value;
    };
    info_ = {entry, attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
             attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK), function_};
    shared_allowed_ = attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    for (std::size_t offset = 0, size = 0;
         driver().cuFuncGetParamInfo(function_, parameter_sizes_.size(), &offset, &size) == CUDA_SUCCESS;) {
      parameter_sizes_.push_back(size);
    }
  }

  const UserKernelInfo& info() const override { return info_; }
  const std::string& source() const { return source_; }

  void check_arguments(const std::vector<std::size_t>& sizes) const {
    if (sizes != parameter_sizes_) {
      fail(ErrorCode::BadInput, "the kernel '{}' takes arguments of [{}] bytes, and is given [{}]",
           info_.name, join(parameter_sizes_), join(sizes));
    }
  }

  void enqueue(CUstream stream, const LaunchShape& shape, void** arguments) {
    if (shape.shared_bytes > shared_allowed_) {
      check_call(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             static_cast<int>(shape.shared_bytes)),
                 "give a kernel that much shared memory");
      shared_allowed_ = shape.shared_bytes;
    }
    const auto& [groups, threads, shared, cooperative] = shape;
    check_call(
        cooperative
            ? driver().cuLaunchCooperativeKernel(function_, groups[0], groups[1], groups[2], threads[0],
                                                 threads[1], threads[2], shared, stream, arguments)
            : driver().cuLaunchKernel(function_, groups[0], groups[1], groups[2], threads[0], threads[1],
                                      threads[2], shared, stream, arguments, nullptr),
        "launch the kernel with that grid and block");
  }

  double launch(const LaunchShape& shape, std::span<const KernelArgument> arguments, bool timed) override {
    std::vector<CUdeviceptr> addresses(arguments.size());
    std::vector<void*> pointers;
    std::vector<std::size_t> sizes;
    for (const KernelArgument& argument : arguments) {
      CUdeviceptr& address = addresses[pointers.size()] = address_of(argument.place);
      const bool is_tensor = argument.place.memory != nullptr;
      pointers.push_back(is_tensor ? static_cast<void*>(&address)
                                   : const_cast<std::byte*>(argument.value.data()));
      sizes.push_back(is_tensor ? sizeof address : argument.value.size());
    }
    check_arguments(sizes);
    const Context::Scope scope(*resources_.context);
    const Owned<CUevent> start = timed ? record_event(resources_.context, resources_.stream, true) : nullptr;
    enqueue(resources_.stream, shape, pointers.data());
    return timed ? microseconds_between(start.get(),
                                        record_event(resources_.context, resources_.stream, true).get()) /
                       1000
                 : 0;
  }

 private:
  Owned<CUmodule> module_;
  std::string source_;
  Resources& resources_;
  CUfunction function_ = nullptr;
  UserKernelInfo info_;
  std::int64_t shared_allowed_ = 0;
  std::vector<std::size_t> parameter_sizes_;
};

void note_compiling(ModuleInfo& info, const std::function<void()>& compile) {
  using namespace std::chrono;
  info.compile_ms = microseconds_of(compile) / 1000;
  info.compiled_at_unix_ms = duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

class CudaModule final : public Module {
 public:
  CudaModule(const ModuleCode& code, Resources& resources) : resources_(resources), info_{code.name} {
    const Context::Scope scope(*resources.context);
    if (code.format == ModuleFormat::Source) {
      source_ = code.bytes;
      info_ = compiled_module(code.name, source_, resources.context->architecture(), true);
    } else if (code.format == ModuleFormat::Intermediate) {
      info_.intermediate = code.bytes;
      note_compiling(info_, [&] { info_.binary = assembled(info_.intermediate); });
    } else {
      check_whole_cubin(code.bytes);
      info_.binary = code.bytes;
    }
    module_ = loaded_module(resources.context, info_);
  }

  const ModuleInfo& info() const override { return info_; }
  std::shared_ptr<UserKernel> kernel(const std::string& entry) override {
    return std::make_shared<CudaUserKernel>(module_, source_, entry, resources_);
  }

 private:
  Resources& resources_;
  ModuleInfo info_;
  std::string source_;
  Owned<CUmodule> module_;
};

class UserLauncher final : public Launcher {
 public:
  UserLauncher(const Call& call, const Block& block)
      : launch_(block.user_launches[call.function]), buffers_(call.inputs) {
    buffers_.insert(buffers_.end(), call.outputs.begin(), call.outputs.end());
    const Shape shape = evaluate(block.buffers[call.outputs[0]].shape, block.symbols);
    is_empty_ = count_of(shape) == 0;
    arguments_.resize(buffers_.size());
    arguments_.insert(arguments_.end(), shape.begin(), shape.end());
    for (std::uint64_t& argument : arguments_) {
      addresses_.push_back(&argument);
    }
    kernel().check_arguments(std::vector<std::size_t>(arguments_.size(), sizeof(std::uint64_t)));
  }

  Bytes workspace() const override { return 0; }

  void bind(const Bindings& bindings, Placement /*workspace*/) override {
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      arguments_[index] = address_of(bindings.buffers[buffers_[index]]);
    }
  }

  void enqueue(CUstream stream) override {
    if (!is_empty_) {
      kernel().enqueue(stream, launch_.shape, addresses_.data());
    }
  }

 private:
  CudaUserKernel& kernel() const { return static_cast<CudaUserKernel&>(*launch_.kernel); }

  UserLaunch launch_;
  std::vector<BufferId> buffers_;
  bool is_empty_ = false;
  std::vector<std::uint64_t> arguments_;
  std::vector<void*> addresses_;
};

}  // namespace

std::shared_ptr<Module> load_user_module(const ModuleCode& code, Resources& resources) {
  return std::make_shared<CudaModule>(code, resources);
}

ModuleInfo compiled_module(const std::string& name, const std::string& source, int architecture,
                           bool contracts) {
  ModuleInfo info{name};
  note_compiling(info, [&] {
    Compiled compiled = compile_user_source(name, source, architecture, contracts);
    info.intermediate = std::move(compiled.ptx);
    info.binary = std::move(compiled.binary);
  });
  return info;
}

Owned<CUmodule> loaded_module(const std::shared_ptr<Context>& context, ModuleInfo& info) {
  const auto quiet = quiet_device();
  CUmodule module = nullptr;
  check_call(driver().cuModuleLoadData(&module, info.binary.data()), "load the module");
  info.target = fmt::format("sm_{}", context->architecture());
  info.native = module;
  return own_exclusively(context, module, driver().cuModuleUnload);
}

std::string source_of_kernel(const UserKernel& kernel) {
  return static_cast<const CudaUserKernel&>(kernel).source();
}

std::unique_ptr<Launcher> user_launcher(const Call& call, const Block& block) {
  return std::make_unique<UserLauncher>(call, block);
}

}  // namespace tape::cuda

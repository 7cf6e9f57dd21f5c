#include "ops/opencl/user_module.h"

#include <algorithm>

namespace tape::opencl {
namespace {

/// What each parameter takes, as a letter.
constexpr char kTensor = 't';
constexpr char kValue = 'v';
constexpr char kLocal = 'l';
constexpr char kUnknown = '?';

/// A driver may crash on part of its own binary, so ours start with this and then their length.
constexpr std::string_view kBinaryMark = "tape-opencl ";

std::string framed(const std::string& binary) {
  return fmt::format("{}{}\n{}", kBinaryMark, binary.size(), binary);
}

/// A binary that came straight from the driver is passed on as it is.
std::string_view unframed(std::string_view binary) {
  if (!binary.starts_with(kBinaryMark)) {
    return binary;
  }
  const std::string_view inside = binary.substr(binary.find('\n') + 1);
  if (framed(std::string(inside)) != binary) {
    fail(ErrorCode::BadInput, "the binary is cut off");
  }
  return inside;
}

std::string parameters_of(cl_kernel kernel) {
  std::string kinds(query<cl_uint>(driver().clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS), kUnknown);
  for (cl_uint index = 0; index < kinds.size(); ++index) {
    cl_kernel_arg_address_qualifier space = 0;
    if (driver().clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space,
                                    nullptr) == CL_SUCCESS) {
      kinds[index] = space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? kValue
                     : space == CL_KERNEL_ARG_ADDRESS_LOCAL ? kLocal
                                                            : kTensor;
    }
  }
  return kinds;
}

class UserLauncher final : public portable::Launcher {
 public:
  UserLauncher(const Entry& entry, const ModuleOwner& owner, const LaunchShape& shape,
               std::span<const KernelArgument> arguments, std::size_t inputs)
      : owner_(owner), kernel_(entry.instance()) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      group_[axis] = shape.threads[axis];
      all_[axis] = group_[axis] * shape.groups[axis];
    }
    for (cl_uint index = 0; index < arguments.size(); ++index) {
      const KernelArgument& argument = arguments[index];
      const bool is_tensor = argument.place.memory != nullptr;
      cl_mem buffer = is_tensor ? buffer_starting_at(argument, index >= inputs) : nullptr;
      check(driver().clSetKernelArg(kernel_.get(), index, is_tensor ? sizeof(void*) : argument.value.size(),
                                    is_tensor ? static_cast<const void*>(&buffer) : argument.value.data()),
            fmt::format("pass argument {} to the kernel '{}'", index, entry.name), ErrorCode::BadInput);
    }
    if (shape.shared_bytes > 0) {
      check(driver().clSetKernelArg(kernel_.get(), arguments.size(), shape.shared_bytes, nullptr),
            "give a kernel that much shared memory", ErrorCode::BadInput);
    }
  }

  void enqueue() override {
    for (const Staged& each : staged_) {
      if (!each.written) {
        owner_.device.copy({each.copy.get(), 0}, each.place, each.copy->size());
      }
    }
    check(driver().clEnqueueNDRangeKernel(owner_.queue, kernel_.get(), 3, nullptr, all_.data(), group_.data(),
                                          0, nullptr, nullptr),
          "launch the kernel with that grid and block", ErrorCode::BadInput);
    for (const Staged& each : staged_) {
      if (each.written) {
        owner_.device.copy(each.place, {each.copy.get(), 0}, each.copy->size());
      }
    }
  }

 private:
  struct Staged {
    Placement place;
    std::shared_ptr<Memory> copy;
    bool written;
  };

  /// A temporary lies inside the arena. It is copied if the driver cannot start a buffer there.
  cl_mem buffer_starting_at(const KernelArgument& argument, bool written) {
    const Placement place = argument.place;
    if (place.offset == 0 || argument.bytes == 0) {
      return buffer_of(place);
    }
    if (8 * place.offset % property<cl_uint>(owner_.context.device(), CL_DEVICE_MEM_BASE_ADDR_ALIGN) != 0) {
      staged_.push_back({place, owner_.device.allocate(argument.bytes), written});
      return buffer_of({staged_.back().copy.get(), 0});
    }
    const cl_buffer_region region{static_cast<std::size_t>(place.offset),
                                  static_cast<std::size_t>(argument.bytes)};
    return parts_
        .emplace_back(create("pass a temporary", driver().clCreateSubBuffer, driver().clReleaseMemObject,
                             buffer_of(place), 0, CL_BUFFER_CREATE_TYPE_REGION, &region))
        .get();
  }

  ModuleOwner owner_;
  Owned<cl_kernel> kernel_;
  std::array<std::size_t, 3> group_{};
  std::array<std::size_t, 3> all_{};
  std::vector<Owned<cl_mem>> parts_;
  std::vector<Staged> staged_;
};

class OpenClKernel final : public portable::PortableKernel {
 public:
  OpenClKernel(Entry entry, const ModuleOwner& owner)
      : PortableKernel(owner.device),
        entry_(std::move(entry)),
        owner_(owner),
        kernel_(entry_.instance()),
        parameters_(parameters_of(kernel_.get())) {
    const auto get = driver().clGetKernelWorkGroupInfo;
    cl_device_id device = owner.context.device();
    info_ = {entry_.name,
             static_cast<Bytes>(query<cl_ulong>(get, kernel_.get(), device, CL_KERNEL_LOCAL_MEM_SIZE)),
             static_cast<int>(query<std::size_t>(get, kernel_.get(), device, CL_KERNEL_WORK_GROUP_SIZE)),
             kernel_.get()};
  }

  const UserKernelInfo& info() const override { return info_; }

  std::unique_ptr<portable::Launcher> launcher(const LaunchShape& shape,
                                               std::span<const KernelArgument> arguments,
                                               std::size_t inputs) override {
    check_shape(shape);
    std::string given;
    for (const KernelArgument& argument : arguments) {
      given += argument.place.memory != nullptr ? kTensor : kValue;
    }
    given.append(shape.shared_bytes > 0 ? 1 : 0, kLocal);
    if (!std::ranges::equal(parameters_, given,
                            [](char wanted, char kind) { return wanted == kind || wanted == kUnknown; })) {
      fail(ErrorCode::BadInput, "the kernel '{}' takes [{}], and is given [{}]", info_.name,
           described(parameters_), described(given));
    }
    return std::make_unique<UserLauncher>(entry_, owner_, shape, arguments, inputs);
  }

 private:
  static std::string described(const std::string& kinds) {
    return join(kinds, ", ", [](char kind) {
      return kind == kTensor ? "tensor" : kind == kValue ? "value" : kind == kLocal ? "shared memory" : "any";
    });
  }

  void check_shape(const LaunchShape& shape) const {
    if (shape.cooperative) {
      fail(ErrorCode::BadInput, "OpenCL has no cooperative launches");
    }
    if (std::ranges::min(shape.groups) == 0 || std::ranges::min(shape.threads) == 0) {
      fail(ErrorCode::BadInput, "cannot launch the kernel with that grid and block: a size is 0");
    }
    const auto most =
        static_cast<Bytes>(property<cl_ulong>(owner_.context.device(), CL_DEVICE_LOCAL_MEM_SIZE));
    if (info_.static_shared_bytes + shape.shared_bytes > most) {
      fail(ErrorCode::BadInput, "a group has only {} bytes of shared memory", most);
    }
  }

  Entry entry_;
  ModuleOwner owner_;
  Owned<cl_kernel> kernel_;
  std::string parameters_;
  UserKernelInfo info_;
};

class OpenClModule final : public Module {
 public:
  OpenClModule(const ModuleCode& code, const ModuleOwner& owner) : owner_(owner), info_{code.name} {
    if (code.format == ModuleFormat::Source) {
      portable::time_compilation(info_, [&] {
        program_ = with_context(
            code.name, [&] { return owner.context.build_source(code.bytes, "-w -cl-kernel-arg-info"); });
      });
      info_.binary = framed(Context::binary_of(program_.get()));
    } else if (code.format == ModuleFormat::Binary) {
      program_ = owner.context.build_binary(unframed(code.bytes));
      info_.binary = code.bytes;
    } else {
      fail(ErrorCode::BadInput, "OpenCL 1.2 has no intermediate form; give OpenCL C source or a binary");
    }
    info_.target = owner.device.info().name;
    info_.native = program_.get();
  }

  const ModuleInfo& info() const override { return info_; }
  std::shared_ptr<UserKernel> kernel(const std::string& entry) override {
    return std::make_shared<OpenClKernel>(Entry{program_, entry}, owner_);
  }

 private:
  ModuleOwner owner_;
  ModuleInfo info_;
  Owned<cl_program> program_;
};

}  // namespace

std::shared_ptr<Module> load_user_module(const ModuleCode& code, const ModuleOwner& owner) {
  return std::make_shared<OpenClModule>(code, owner);
}

}  // namespace tape::opencl

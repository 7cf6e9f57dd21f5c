#include "ops/opencl/context.h"

#include <algorithm>

#include "base/disk_cache.h"
#include "ops/opencl/opencl_dialect.h"

namespace tape::opencl {

Owned<cl_kernel> Entry::instance() const {
  cl_int status = CL_SUCCESS;
  cl_kernel kernel = driver().clCreateKernel(program.get(), name.c_str(), &status);
  check(status, fmt::format("find the kernel '{}'", name), ErrorCode::BadInput);
  return own(kernel, driver().clReleaseKernel);
}

std::shared_ptr<Context> Context::of(cl_device_id device) {
  static std::mutex mutex;
  static std::map<cl_device_id, std::weak_ptr<Context>> contexts;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Context> context = contexts[device].lock();
  if (!context) {
    contexts[device] = context = std::make_shared<Context>(device);
  }
  return context;
}

Context::Context(cl_device_id device)
    : device_(device),
      context_(create("open the device", driver().clCreateContext, driver().clReleaseContext, nullptr, 1,
                      &device_, nullptr, nullptr)),
      queue_(create_queue()) {
  portable::watch_for_exit();
}

Owned<cl_command_queue> Context::create_queue() const {
  return create("make a queue", driver().clCreateCommandQueue, driver().clReleaseCommandQueue, context_.get(),
                device_, 0);
}

Owned<cl_mem> Context::create_buffer(Bytes size, cl_mem_flags flags) const {
  return create(fmt::format("allocate {} bytes", size), driver().clCreateBuffer, driver().clReleaseMemObject,
                context_.get(), CL_MEM_READ_WRITE | flags, std::max<Bytes>(size, 1), nullptr);
}

std::shared_ptr<void> Context::allocate_pinned(Bytes size) {
  const Owned<cl_mem> buffer = create_buffer(size, CL_MEM_ALLOC_HOST_PTR);
  cl_int status = CL_SUCCESS;
  auto* start = static_cast<std::byte*>(driver().clEnqueueMapBuffer(queue_.get(), buffer.get(), CL_TRUE,
                                                                    CL_MAP_READ | CL_MAP_WRITE, 0, size, 0,
                                                                    nullptr, nullptr, &status));
  check(status, fmt::format("pin {} bytes", size));
  std::shared_ptr<void> memory = own(start, [self = shared_from_this(), buffer](std::byte* ending) {
    const std::lock_guard lock(self->pinned_mutex_);
    self->pinned_.erase(ending);
    driver().clEnqueueUnmapMemObject(self->queue_.get(), buffer.get(), ending, 0, nullptr, nullptr);
    driver().clFinish(self->queue_.get());
  });
  const std::lock_guard lock(pinned_mutex_);
  pinned_[start] = start + size;
  return memory;
}

bool Context::is_pinned(std::span<const std::byte> bytes) {
  const std::lock_guard lock(pinned_mutex_);
  const auto after = pinned_.upper_bound(bytes.data());
  return after != pinned_.begin() && bytes.data() + bytes.size() <= std::prev(after)->second;
}

Owned<cl_program> Context::build_source(std::string_view source, const std::string& options) const {
  // A length of 0 would mean that the text ends with a null.
  const char* text = source.empty() ? " " : source.data();
  const std::size_t size = std::max<std::size_t>(source.size(), 1);
  Owned<cl_program> program = create("take a kernel's source", driver().clCreateProgramWithSource,
                                     driver().clReleaseProgram, context_.get(), 1, &text, &size);
  const cl_int status =
      driver().clBuildProgram(program.get(), 1, &device_, options.c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    fail(ErrorCode::BadSource, "the kernel source does not compile:\n{}",
         query<std::string>(driver().clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
  }
  check(status, "compile a kernel");
  return program;
}

Owned<cl_program> Context::build_binary(std::string_view binary) const {
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  const std::size_t size = binary.size();
  cl_int status = CL_SUCCESS;
  cl_program handle =
      driver().clCreateProgramWithBinary(context_.get(), 1, &device_, &size, &bytes, nullptr, &status);
  check(status, "load the binary", ErrorCode::BadInput);
  Owned<cl_program> program = own(handle, driver().clReleaseProgram);
  check(driver().clBuildProgram(handle, 1, &device_, "", nullptr, nullptr), "load the binary",
        ErrorCode::BadInput);
  return program;
}

std::string Context::binary_of(cl_program program) {
  std::string binary(query<std::size_t>(driver().clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
  char* start = binary.data();
  check(driver().clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start, &start, nullptr),
        "give a program's binary");
  return binary;
}

Owned<cl_program> Context::build_cached(const std::string& source) const {
  const bool divides_exactly = (property<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) &
                                CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const std::string options =
      fmt::format("-cl-std=CL1.2 -w{}", divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  const std::string key = fmt::format("// {}, {}, {}, {}\n{}", property<std::string>(device_, CL_DEVICE_NAME),
                                      property<std::string>(device_, CL_DEVICE_VERSION),
                                      property<std::string>(device_, CL_DRIVER_VERSION), options, source);
  const DiskCache cache;
  try {
    if (const std::optional<std::string> binary = cache.find(key)) {
      return build_binary(*binary);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A driver may refuse its own binary, and compiling again mends that.
  }
  Owned<cl_program> program = build_source(source, options);
  cache.insert(key, binary_of(program.get()));
  return program;
}

std::vector<Entry> Context::compile(const std::vector<std::string>& definitions) {
  const std::lock_guard lock(entries_mutex_);
  std::vector<std::string> missing;
  for (const std::string& definition : definitions) {
    if (!entries_.contains(definition) && std::ranges::find(missing, definition) == missing.end()) {
      missing.push_back(definition);
    }
  }
  const Owned<cl_program> program = missing.empty() ? nullptr : build_cached(program_of(missing));
  for (std::size_t index = 0; index < missing.size(); ++index) {
    entries_[missing[index]] = {program, entry_name(index)};
  }
  std::vector<Entry> found;
  std::ranges::transform(definitions, std::back_inserter(found),
                         [&](const std::string& definition) { return entries_.at(definition); });
  return found;
}

}  // namespace tape::opencl

// What all the engines on one OpenCL device share: its context, buffers and compiled kernels.
#pragma once

#include <unordered_map>

#include "ops/opencl/driver.h"
#include "ops/portable/allocations.h"

namespace tape::opencl {

/// A kernel of a built program.
struct Entry {
  Owned<cl_program> program;
  std::string name;

  /// Each has its own arguments.
  Owned<cl_kernel> instance() const;
};

/// Any thread may use it.
class Context : public std::enable_shared_from_this<Context> {
 public:
  /// The device's context, which is made if nothing holds it.
  static std::shared_ptr<Context> of(cl_device_id device);
  explicit Context(cl_device_id device);

  cl_device_id device() const { return device_; }
  Owned<cl_command_queue> create_queue() const;
  Owned<cl_mem> create_buffer(Bytes size, cl_mem_flags flags = 0) const;
  portable::Allocations& allocations() { return allocations_; }

  std::shared_ptr<void> allocate_pinned(Bytes size);
  bool is_pinned(std::span<const std::byte> bytes);

  /// Throws ErrorCode::BadSource with the compiler's log.
  Owned<cl_program> build_source(std::string_view source, const std::string& options) const;
  /// Throws ErrorCode::BadInput if the driver does not take it.
  Owned<cl_program> build_binary(std::string_view binary) const;
  static std::string binary_of(cl_program program);

  /// For each of the dialect's definitions. Those that are new make one program, which the disk cache keeps.
  std::vector<Entry> compile(const std::vector<std::string>& definitions);

 private:
  Owned<cl_program> build_cached(const std::string& source) const;

  cl_device_id device_;
  Owned<cl_context> context_;
  /// For mapping pinned memory.
  Owned<cl_command_queue> queue_;
  portable::Allocations allocations_;
  std::mutex pinned_mutex_;
  /// The end of each range, by its start.
  std::map<const std::byte*, const std::byte*> pinned_;
  std::mutex entries_mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

inline cl_mem buffer_of(Placement place) { return static_cast<cl_mem>(place.memory->handle()); }

}  // namespace tape::opencl

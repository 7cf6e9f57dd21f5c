// Kernels that a host supplies in a device's own language.
#pragma once

#include <array>

#include "ops/device.h"

namespace tape {

enum class ModuleFormat : std::uint8_t { Source, Intermediate, Binary };

struct ModuleCode {
  std::string name;
  ModuleFormat format = ModuleFormat::Source;
  std::string_view bytes;
};

struct ModuleInfo {
  std::string name;
  /// PTX, on CUDA. Empty if the module was loaded from a binary.
  std::string intermediate = {};
  std::string binary = {};
  std::string target = {};
  /// Both are 0 if the module was loaded from a binary.
  std::int64_t compiled_at_unix_ms = 0;
  double compile_ms = 0;
  void* native = nullptr;
};

struct UserKernelInfo {
  std::string name;
  Bytes static_shared_bytes = 0;
  int max_group_threads = 0;
  void* native = nullptr;
};

struct LaunchShape {
  std::array<std::uint32_t, 3> groups = {1, 1, 1};
  std::array<std::uint32_t, 3> threads = {1, 1, 1};
  std::uint32_t shared_bytes = 0;
  bool cooperative = false;
};

inline LaunchShape one_thread_each(const Shape& shape) {
  constexpr std::uint32_t kThreads = 256;
  return {{convert<std::uint32_t>(static_cast<double>(divide_rounding_up(count_of(shape), kThreads))), 1, 1},
          {kThreads, 1, 1}};
}

/// Device memory if `place` has any, and otherwise the bytes of a value.
struct KernelArgument {
  Placement place = {};
  std::vector<std::byte> value = {};
  /// The size of the tensor at `place`.
  Bytes bytes = 0;
};

/// It keeps its module loaded.
class UserKernel {
 public:
  virtual ~UserKernel() = default;
  virtual const UserKernelInfo& info() const = 0;
  /// With `timed`, waits and gives the kernel's own time in milliseconds.
  virtual double launch(const LaunchShape& shape, std::span<const KernelArgument> arguments, bool timed) = 0;
};

/// It must not be used once its device is gone.
class Module {
 public:
  virtual ~Module() = default;
  virtual const ModuleInfo& info() const = 0;
  virtual std::shared_ptr<UserKernel> kernel(const std::string& entry) = 0;
};

/// How a Call runs as a user's kernel. The kernel takes the call's inputs, its outputs, and then each
/// dimension of the first output as a 64-bit integer.
struct UserLaunch {
  std::shared_ptr<UserKernel> kernel;
  LaunchShape shape;
};

}  // namespace tape

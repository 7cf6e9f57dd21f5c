// Plans an algorithm as a sequence of launches that share a workspace. Each calls one function of a .cuh
// file, whose only parameter is a struct of pointers and i64s, and has a grid of its own. See passes.cuh.
#pragma once

#include "ops/cuda/kernels/candidate.h"

namespace tape::cuda {

struct WorkspaceOffset {
  Bytes offset = 0;
};

/// A field of that struct: a null pointer, a number, the start of a view, or a place in the workspace.
using PassArgument = std::variant<std::monostate, std::int64_t, View, WorkspaceOffset>;

struct Pass {
  /// The sources that the function needs beside passes.cuh, in order.
  std::vector<std::string_view> files;
  /// With its template arguments.
  std::string function;
  std::vector<PassArgument> arguments;
  std::int64_t blocks = 0;
  int threads = 0;
  /// Blocks that should fit on a multiprocessor.
  int residents = 1;
};

/// For a pass that has a thread for each item.
inline constexpr int kPassThreads = 256;

class PassList {
 public:
  /// The passes run the first `commands` of the request.
  explicit PassList(const Request& request, std::size_t commands = 1)
      : request_(request), commands_(commands) {}

  const Request& request() const { return request_; }

  /// It holds anything at the start of each run.
  WorkspaceOffset reserve(Bytes bytes);
  /// The same, but cleared by a pass that this adds.
  WorkspaceOffset reserve_zeroed(Bytes bytes);

  void add(const Pass& pass);
  void add(Subkernel subkernel) { subkernels_.push_back(std::move(subkernel)); }
  Proposal finish();

 private:
  const Request& request_;
  std::size_t commands_;
  std::vector<Subkernel> subkernels_;
  /// With a workspace, even a single pass shares its launch with no other subkernel.
  Bytes workspace_ = kMemoryAlignment;
};

/// The device's name for elements of this type in memory.
std::string_view stored_name(DType type);

/// The most elements, up to 8 and 16 bytes, that an aligned access can take at each multiple of `run`
/// elements from the start of any of the views. A run of 0 sets no limit.
int access_width(const Request& request, std::span<const View> views, std::int64_t run);

/// Of a positive number.
inline std::int64_t power_of_two_above(std::int64_t least) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
}

}  // namespace tape::cuda

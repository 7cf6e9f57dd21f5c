// A subkernel is device code for a range of blocks. Independent subkernels share a launch, and a launch of
// subkernels may start before the one ahead of it has ended (see subkernel.cuh).
#pragma once

#include "ops/codegen/kernel_printer.h"
#include "ops/cuda/runtime/device_source.h"
#include "ops/cuda/runtime/gpu.h"

namespace tape::cuda {

/// One 64-bit argument. An address is `offset` bytes into its buffer.
struct Argument {
  KernelParameter::Kind kind;
  std::int64_t value = 0;
  Bytes offset = 0;

  bool operator==(const Argument&) const = default;
};

/// A matrix for TMA, Hopper's copy engine, which moves swizzled boxes of it. Each pair gives the elements in
/// a line, and then the lines.
struct TensorMap {
  /// Its description has 16 words, and starts at a multiple of 8 among the arguments.
  static constexpr std::size_t kWords = 16 + 7;

  /// The argument that holds the matrix's address. The next kWords are room for the description.
  std::size_t address;
  Bytes element;
  /// A third extent makes it a stack of matrices, and a box lies in one of them.
  std::vector<std::uint64_t> extents;
  /// In bytes, for each extent but the first.
  std::vector<std::uint64_t> strides;
  std::array<std::uint32_t, 3> box;
};

/// A launch that starts early takes whatever room is free, which may put two of its blocks on one
/// multiprocessor and none on another. One of up to `blocks` prevents that by asking for `shared` bytes,
/// which is over half.
struct Spread {
  std::int64_t blocks = 0;
  Bytes shared = 0;
};

/// The blocks that can be counted on to run at once, one on each multiprocessor. Clusters of over two blocks
/// leave up to a fifth unused.
inline std::int64_t room_for_clusters(std::int64_t multiprocessors, std::int64_t cluster) {
  return cluster > 2 ? multiprocessors * 4 / 5 : multiprocessors;
}

inline Spread spread_on(const Target& target) {
  return {target.limits.multiprocessors, target.gpu.shared / 2};
}

struct Subkernel {
  /// Defines `run(const u64* args, i32 group, bool settled)`, which must call await_previous_launch().
  std::string source;
  std::vector<Argument> args;
  std::int64_t groups = 0;
  int threads = 0;
  /// Of `block_memory`, and of the arrays that the source declares.
  Bytes shared = 0;
  Bytes declared_shared = 0;
  /// Blocks in a cluster, and blocks that should fit on a multiprocessor.
  int cluster = 1;
  int residents = 1;
  /// What it reads before await_previous_launch(), if it is told that they are settled.
  std::vector<BufferId> early_reads = {};
  std::vector<TensorMap> maps = {};
  Spread spread = {};
  /// In a sequence, whether it is independent of the subkernel before it and runs in that one's launch.
  bool shares_launch = false;
};

/// Builds a subkernel's source and its arguments. Functions that give text give an expression of `args`.
class SubkernelWriter {
 public:
  explicit SubkernelWriter(const Block& block) : block_(block) {}

  std::string argument(Argument argument);
  /// A value that the source does not depend on, cast to `type`.
  std::string argument(std::string_view type, std::int64_t value);
  /// The same for an f32.
  std::string real(double value);
  /// An i32, which is a literal if the size is static.
  std::string number(const Size& size);
  std::string pointer(BufferId buffer, const Size& offset = 0);
  std::string pointer(const View& view) { return pointer(view.buffer, view.offset); }
  /// A u8* into the workspace of the launch.
  std::string workspace(Bytes offset = 0);
  /// The strides count elements, and leave out the first axis.
  std::string tensor_map(const View& view, const Shape& extents, const Shape& strides,
                         std::array<std::uint32_t, 2> box);
  std::string_view stored_type(BufferId buffer) const;

  /// Defines a function for the kernel, and gives a call of it at `position`, its group and thread. An
  /// operand whose stand-in is not empty takes that expression in place of its pointer. The schedule has no
  /// splits.
  std::string call(Kernel kernel, const KernelSchedule& schedule, std::string_view position,
                   const std::vector<std::string>& stand_ins);

  void add(std::string_view text) { subkernel_.source += text; }
  void constants(std::initializer_list<std::pair<std::string_view, std::int64_t>> values);
  /// Defines `TAPE_INLINE heading { body }`.
  void define(std::string_view heading, std::string_view body);

  /// `last` is the text that defines run(). It should start with `warm(args, group)`, which prefetches the
  /// small constants that the kernels read.
  Subkernel finish(std::string_view last, std::int64_t groups, int threads);

 private:
  const Block& block_;
  Subkernel subkernel_;
  std::string prefetches_;
  int functions_ = 0;
};

/// Such work takes only a few microseconds, mostly waiting.
bool is_small(const Accesses& accesses, const Block& block);

/// Nothing if the kernel is empty, or needs several launches.
std::optional<Subkernel> as_subkernel(const Kernel& kernel, const Block& block, const Target& target);

/// A schedule in which a kernel with no inner axes takes point number `group`, at thread 0.
KernelSchedule one_point_each(const Kernel& kernel);

/// Whether the view visits consecutive elements in order, as `shape` is walked.
bool is_flat(const View& view, const Sizes& shape, const SymbolValues& symbols);

/// How the kernel uses one of its operands.
struct OperandUse {
  bool loaded = false;
  bool stored = false;
  bool subscripted = false;
};
OperandUse use_of(const Kernel& kernel, std::size_t operand);

}  // namespace tape::cuda

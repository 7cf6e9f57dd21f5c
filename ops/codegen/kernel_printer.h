// Turns kernel bytecode into source text for a GPU. No name or text from a tape reaches that source,
// and sizes that are not static reach it as parameters, as do the starts of small slices.
//
// The text is the body of a device function of `group` and `thread`, a virtual position in the launch.
// A dialect wraps it, and defines the functions that it calls.
#pragma once

#include "ops/codegen/kernel_schedule.h"

namespace tape {

struct KernelParameter {
  enum class Kind : std::uint8_t {
    Buffer,     // `value` is its BufferId
    Workspace,  // `value` is an offset into the step's workspace
    Fault,      // the FaultRecord
    Number,     // `value` itself, as an I64
  };
  Kind kind;
  std::string name;
  std::int64_t value = 0;
  DType type = DType::I64;
  bool written = false;
  /// The size of the memory, and the fewest elements that any one access to it moves.
  Bytes bytes = 0;
  int narrowest = 1;
};

struct PrintedKernel {
  std::string body;
  std::vector<KernelParameter> parameters;
  std::int64_t groups = 0;
  int group_threads = 0;
  /// A declaration of memory that the group shares, which the dialect puts before the body.
  std::string shared = {};
  /// Consecutive groups that must form a cluster.
  int cluster = 1;
};

/// What differs between the languages. Each function gives an expression or a statement without its
/// semicolon. Narrow floats are held as f32, and `pointer` is the name of a parameter.
class Dialect {
 public:
  using Text = const std::string&;

  virtual ~Dialect() = default;
  /// With `counts`, an array. The caller may append " = value".
  virtual std::string declare(DType type, Text name, const std::vector<int>& counts) const = 0;
  virtual std::string literal(Scalar value) const = 0;
  virtual std::string call(Opcode function, DType type, const std::vector<std::string>& arguments) const = 0;
  virtual std::string cast(DType to, DType from, Text value) const = 0;
  /// Between a float and the unsigned integer of its size, which is 32 or 64 bits.
  virtual std::string bitcast(DType to, Text value) const = 0;
  virtual std::string load(DType type, Text pointer, Text offset) const = 0;
  virtual std::string store(DType type, Text pointer, Text offset, Text value) const = 0;
  /// These move a whole array, at an offset aligned to its size or to 16 bytes.
  virtual std::string load_vector(DType type, int count, Text array, Text pointer, Text offset) const = 0;
  virtual std::string store_vector(DType type, int count, Text pointer, Text offset, Text array) const = 0;
  /// Joins `value` over the threads that share a row, and gives each of them the result.
  virtual std::string across_threads(Opcode combiner, DType type, Text value,
                                     const KernelSchedule& schedule) const = 0;
  /// The same for each lane of an array, in place. Nothing if the language joins them one at a time.
  virtual std::optional<std::string> lanes_across_threads(Opcode /*combiner*/, DType /*type*/, Text /*array*/,
                                                          const KernelSchedule& /*schedule*/) const {
    return {};
  }
  /// Fills an array with the random words at an array of positions, if the language can share work among
  /// them.
  virtual std::optional<std::string> random_lanes(Text /*array*/, Text /*seed*/, Text /*positions*/) const {
    return {};
  }
  /// A line that asks for the next loop to be unrolled `times` times.
  virtual std::string unroll(int times) const = 0;
  /// In a language that cannot unroll, what defines the constant `name` in each copy of a loop's body.
  virtual std::optional<std::string> loop_constant(Text /*name*/, int /*value*/) const { return {}; }
  /// Whether all threads of a group must take a loop the same number of times.
  virtual bool needs_uniform_loops() const { return false; }
  /// Compares two U64 values.
  virtual std::string below(Text value, Text limit) const { return value + " < " + limit; }
};

struct PrintedLaunches {
  /// To be launched in order. There are none if the kernel has no rows.
  std::vector<PrintedKernel> kernels;
  Bytes workspace = 0;
};

PrintedLaunches print_kernel(const Kernel& kernel, const Block& block, const KernelSchedule& schedule,
                             const Dialect& dialect);

}  // namespace tape

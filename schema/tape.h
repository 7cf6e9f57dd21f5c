// A tape as plain structs. tape.fbs gives the meaning of every field; nothing here is validated.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "base/error.h"
#include "base/host_tensor.h"
#include "base/size.h"
#include "schema/attributes.h"
#include "schema/opcode.h"

namespace tape {

using BufferId = std::uint32_t;
using FunctionId = std::uint32_t;
using LocationId = std::uint32_t;
using ValueId = std::uint32_t;

/// How deeply `if`, `while` and calls may nest.
inline constexpr int kMaxNesting = 24;
inline constexpr std::size_t kMaxKernelAxes = 16;
inline constexpr std::size_t kMaxKernelOperands = 128;
inline constexpr std::size_t kMaxKernelInstructions = 4096;

enum class BufferClass : std::uint8_t { Input, Output, Constant, State, Temporary };
enum class FillKind : std::uint8_t { None, Data, Value, Uniform, Normal, Seed };

std::string_view name_of(BufferClass storage);
std::string_view name_of(FillKind kind);

struct Fill {
  FillKind kind = FillKind::None;
  HostTensor data = HostTensor();
  /// Scalar::bits, for FillKind::Value.
  std::uint64_t value = 0;
  /// The first word of the random stream that a draw takes.
  std::uint64_t position = 0;
  double scale = 1;
  double shift = 0;
  /// What a file gave as the checksum of `data`. It is compared when the data is first used.
  std::optional<std::uint64_t> checksum = {};
  /// Of a draw: an index along the first axis where it is 0 instead, as an embedding's padding is.
  std::optional<std::uint64_t> zero_row = {};
};

struct TensorType {
  DType type = DType::F32;
  Sizes shape;

  auto operator<=>(const TensorType&) const = default;
};

struct Buffer {
  std::string name;
  BufferClass storage = BufferClass::Temporary;
  DType type = DType::F32;
  Sizes shape;
  Fill fill = {};
  std::optional<Size> index_limit = {};
  bool parameter = false;
  /// Empty, or the text of a WeightEncoding.
  std::string encoding = {};

  /// Whether it outlasts a run.
  bool persists() const { return storage == BufferClass::Constant || storage == BufferClass::State; }
};

struct View {
  BufferId buffer = 0;
  Size offset;
  Sizes shape;
  Sizes strides;

  static View dense(BufferId buffer, const Sizes& shape) {
    return {buffer, 0, shape, row_major_strides(shape)};
  }
  auto operator<=>(const View&) const = default;
};

/// Whether the elements lie side by side in row-major order: for any values of the symbols, or for these.
bool is_dense(const View& view);
bool is_dense(const View& view, const SymbolValues& symbols);

struct Instruction {
  Opcode opcode = Opcode::Constant;
  DType type = DType::F32;
  std::vector<ValueId> arguments = {};
  std::uint64_t immediate = 0;

  auto operator<=>(const Instruction&) const = default;
};

struct Kernel {
  Sizes outer;
  Sizes inner;
  std::vector<View> operands;
  Sizes sizes;
  std::vector<Instruction> code;

  bool operator==(const Kernel&) const = default;
  std::size_t rank() const { return outer.size() + inner.size(); }
  const Size& extent(std::size_t axis) const {
    return axis < outer.size() ? outer[axis] : inner[axis - outer.size()];
  }
  /// Appends an instruction, and gives the value that it defines.
  ValueId add(Instruction instruction);
  /// The immediate for an operand or a size, which is added if it is new.
  std::uint64_t number_of(const View& operand);
  std::uint64_t number_of(const Size& size);
};

struct Matmul {
  View left;
  View right;
  View product;
  std::optional<Kernel> prologue = {};
  std::optional<Kernel> epilogue = {};
};

struct Command;
using Commands = std::vector<Command>;

struct If {
  BufferId condition = 0;
  Commands then_commands;
  Commands else_commands;
};

struct While {
  BufferId condition = 0;
  Commands body;
};

struct Call {
  FunctionId function = 0;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
};

/// An op that a device may run whole. ops/definitions/composites says what each name means.
struct Composite {
  std::string name;
  std::vector<View> inputs;
  std::vector<View> outputs;
  Attributes attributes;
  Commands fallback;
};

/// Sets a symbol to the I64 in `source`, or else to `size`.
struct Bind {
  SymbolId symbol = 0;
  std::optional<BufferId> source = {};
  Size size = {};
};

using Operation = std::variant<Kernel, Matmul, If, While, Call, Composite, Bind>;

/// Sorted sets of buffers.
struct Accesses {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;

  bool operator==(const Accesses&) const = default;
};

struct Command {
  Operation operation;
  Accesses accesses;
  LocationId location = 0;

  /// A command whose accesses are those of `operation`.
  static Command of(Operation operation, LocationId location = 0);
};

struct Requirement {
  Size size;
  std::string message;
  LocationId location = 0;
};

struct Function {
  std::string name;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  std::vector<Requirement> requirements;
  Commands commands;
  bool internal = false;
  std::string kernel = {};
  std::optional<FunctionId> stands_for = {};
};

struct Tape {
  std::vector<Symbol> symbols;
  std::vector<Location> locations;
  std::vector<Buffer> buffers;
  std::vector<Function> functions;
  /// Text for hosts and tools. Nothing that runs depends on it.
  std::map<std::string, std::string> metadata = {};

  /// Those that are not internal.
  std::vector<FunctionId> exported_functions() const;
  /// The exported function called `name`, or the only one if `name` is empty. Throws if there is none.
  FunctionId function_named(std::string_view name) const;
};

std::string_view name_of(const Operation& operation);

/// What `operation` reads and writes. Nested commands count by their recorded accesses.
Accesses accesses_of(const Operation& operation);

/// Replaces each buffer that `command` names, in nested commands too, and updates its accesses.
void rename_buffers(Command& command, const std::function<BufferId(BufferId)>& rename);

/// The kernel that `operation` is, or those that it carries. Nested commands are not searched.
std::vector<Kernel*> kernels_of(Operation& operation);
std::vector<const Kernel*> kernels_of(const Operation& operation);

/// The lists of commands directly inside `operation`.
std::vector<Commands*> bodies_of(Operation& operation);
std::vector<const Commands*> bodies_of(const Operation& operation);

inline bool is_control(const Operation& operation) {
  return std::holds_alternative<If>(operation) || std::holds_alternative<While>(operation);
}

/// The symbols that Binds among the commands set, in nested commands too.
SymbolSet computed_symbols(std::span<const Command> commands);

/// Adds the symbols that the attributes' sizes are made of.
void add_symbols(const Attributes& attributes, SymbolSet& symbols);

/// Every view that `operation` itself holds.
std::vector<View*> views_of(Operation& operation);
std::vector<const View*> views_of(const Operation& operation);

/// For std::visit.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tape

// A composite is an op that reaches the tape whole, with a fallback for devices that have no kernel for it.
// Each has one definition, which the compiler and the validator share. A file NAME.cpp in composites/ gives
// its definitions from `std::vector<OpDefinition> NAME_definitions()`, and the build finds it.
#pragma once

#include "schema/tape.h"

namespace tape {

using TensorTypes = std::vector<TensorType>;

/// What a shape rule gives.
struct OpResults {
  TensorTypes types;
  /// Sizes that must not be negative. They are checked before a device is offered the op.
  std::vector<Requirement> requirements = {};
};

/// What a kernel may assume about the inputs' views. The compiler copies an input that lies otherwise.
/// Outputs are always dense.
enum class InputLayout : std::uint8_t {
  Dense,
  DenseRows,  // no stride is negative, and the last is 1 unless the view has one axis
  Strided,    // any strides, zero and negative ones too
};

struct OpDefinition {
  std::string_view name;
  /// The names of all that it may have.
  std::vector<std::string_view> attributes;
  /// The shape rule. It throws if the inputs or attributes are not valid, whatever they are.
  OpResults (*results)(const TensorTypes& inputs, const Attributes& attributes);
  /// So many of the last results are left off the tape if nothing uses them.
  std::size_t optional_results = 0;
  InputLayout layout = InputLayout::Dense;
  /// Whether it runs among the ranks. Its fallback then gives its value on one rank.
  bool collective = false;
  /// Floating-point operations, for profiles. Null if moving memory is what takes the time.
  double (*flops)(const Composite& composite, const SymbolValues& symbols) = nullptr;
  /// For a device with no kernel of its own: scalar code that does better than the fallback at these sizes.
  std::optional<Kernel> (*as_kernel)(const Composite& composite, std::span<const Buffer> buffers,
                                     const SymbolValues& symbols) = nullptr;
};

std::span<const OpDefinition> op_definitions();

/// Null if this build does not know the name or one of the attributes. Only the fallback can then run.
const OpDefinition* find_definition(std::string_view name, const Attributes& attributes = {});

inline const OpDefinition* find_definition(const Composite& composite) {
  return find_definition(composite.name, composite.attributes);
}

bool has_layout(const View& view, InputLayout layout);

/// Whether the views lie as the definition promises to kernels.
bool has_layout(const Composite& composite, const OpDefinition& definition);

/// Applies the shape rule to the inputs' views.
OpResults results_of(const Composite& composite, const OpDefinition& definition,
                     std::span<const Buffer> buffers);

bool is_collective(std::string_view name);
inline bool is_collective(const Composite& composite) { return is_collective(composite.name); }
bool is_collective(const Operation& operation);

/// For shape rules. These throw unless there are `wanted` inputs, and unless `axis` is one of the tensor's.
void check_input_count(std::size_t given, std::size_t wanted);
void check_axis(std::int64_t axis, const TensorType& tensor);

/// As "f32[2, 3], i64[2]".
std::string to_string(const TensorTypes& types);

}  // namespace tape

// What the compiler knows of each composite beyond its definition. A file NAME.cpp in this folder gives its
// rules from `std::vector<CompositeRules> NAME_rules()`, and the build finds it.
#pragma once

#include "compiler/graph/builder.h"

namespace tape::compiler {

/// What becomes of an op's f32 tensors when a model is converted to a narrow float.
enum class Narrowing : std::uint8_t {
  Never,
  Always,     // as for a matmul
  WithInputs  // only if its first input is narrow already, as for a view
};

struct CompositeRules {
  std::string_view name;
  /// The results of `node`, were it given `inputs`, from other ops. This becomes the fallback. The results
  /// may be in the compute type, and may come from other composites.
  Values (*decompose)(const Node& node, const Values& inputs);
  /// One gradient for each input, given one for each result. `wanted` says which are needed. If this is null
  /// or gives nothing, the decomposition is differentiated.
  std::optional<Gradients> (*gradient)(Value whole, const Gradients& incoming,
                                       const std::vector<bool>& wanted) = nullptr;
  /// Takes a library's arguments to what the shape rule asks for, by casts, broadcasts and checks, and calls
  /// composite(). If it is null, they are taken as they are.
  Values (*build)(std::string_view name, Values inputs, const Attributes& attributes) = nullptr;
  /// Whether to use the decomposition in place, where it fuses with its neighbours, because no kernel could
  /// do better at these sizes. If it is null, the op always reaches the tape.
  bool (*is_inlined)(Value whole) = nullptr;
  Narrowing narrowing = Narrowing::Never;
};

/// Throws if there is no such op.
const CompositeRules& rules_of(std::string_view name);

/// The op `name`, as `_composite` in a library file calls it.
Values build_composite(std::string_view name, Values inputs, const Attributes& attributes);

/// The op's decomposition, in the types of its results.
Values decomposed_composite(const Node& node, const Values& inputs);

}  // namespace tape::compiler

// What operators, scalar functions and subscripts do to objects. Numbers are worked out at once, as in
// Python; where one meets a tensor, it takes the tensor's type.
#pragma once

#include "compiler/frontends/tl/tracer.h"

namespace tape::compiler {

Object apply_function(Tracer& tracer, Opcode function, const Objects& arguments);
Object apply_unary(Tracer& tracer, std::string_view mark, const Object& operand);
/// `//` and `%` are only for numbers here; the library defines them for tensors.
Object apply_binary(Tracer& tracer, std::string_view mark, const Object& left, const Object& right);

/// Whether `object` is a number with no symbols in it.
bool is_known_number(const Object& object);

/// Whether both are sizes, and only a run can tell if they are equal.
bool may_be_equal_at_run_time(const Object& left, const Object& right);

/// For a comparison of sizes that only a run can settle, a size that is negative just when it is false.
std::optional<Size> slack_of(const Object& condition);

/// `result`, as a tensor of its own if an op with nothing to do gave back `operand`. A gradient with respect
/// to one then leaves out the uses of the other, whatever their shapes and types happen to be.
Object apart_from(const Object& operand, Object result);

/// object[indices...], for a tensor, a list or a type.
Object apply_index(Tracer& tracer, const Object& object, const Objects& indices);

/// A tensor like `object`, but with `replacement` at those indices.
Object replace_at(Tracer& tracer, const Object& object, const Objects& indices, const Object& replacement);

}  // namespace tape::compiler

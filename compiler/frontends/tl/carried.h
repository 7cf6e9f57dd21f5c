// What loops, branches and scans pass from place to place: numbers, tensors, and lists of those.
#pragma once

#include "compiler/frontends/tl/builtins.h"

namespace tape::compiler {

/// Appends each tensor and number in `object`, as a tensor. Where `like` has one in the same place, a number
/// takes its type and shape.
void append_leaves(Tracer& tracer, const Object& object, Values& leaves, const Object& like = {});

/// `object` with the first of `leaves` in those places. They are taken off the span.
Object with_leaves(const Object& object, std::span<const Value>& leaves);

/// What `yes` gives if the condition holds at run time, and otherwise what `no` gives. State follows suit.
Object choose(Tracer& tracer, const Object& condition, const std::function<Object()>& yes,
              const std::function<Object()>& no);

/// A scalar bool.
Value condition_from(Tracer& tracer, const Object& object);

/// scan(function, carry, xs, reverse, unroll) and custom_gradient(forward, backward, *arguments).
Object call_scan(const Arguments& in);
Object call_with_gradient(const Arguments& in);

}  // namespace tape::compiler

// A function with collectives is on a tape twice. Its twin is the form that runs them.
#pragma once

#include <algorithm>

#include "schema/tape.h"

namespace tape {

inline constexpr std::string_view kTwinSuffix = " across ranks";

/// The form of a function for ranks that all run it, each on its share of one batch. An engine with ranks
/// takes a twin by itself only if that stands for the function, which it does not if all that it shares is a
/// loss's count.
inline FunctionId form_across_ranks(const Tape& tape, FunctionId function) {
  const auto twin = std::ranges::find(
      tape.functions, tape.functions[function].name + std::string(kTwinSuffix), &Function::name);
  return twin == tape.functions.end() || twin->stands_for
             ? function
             : static_cast<FunctionId>(twin - tape.functions.begin());
}

}  // namespace tape

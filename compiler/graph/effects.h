// A graph is pure, so printing and assertions hang on a value that passes from each to the next.
#pragma once

namespace tape::compiler {

/// The name of that value's end, as a function's last output. It is no output of the tape's function.
inline constexpr const char* kEffectsName = "$effects";

}  // namespace tape::compiler

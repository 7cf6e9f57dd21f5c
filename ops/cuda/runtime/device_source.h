// The back end's .cuh files, which the build embeds so that NVRTC can compile them at run time.
#pragma once

#include <string_view>

namespace tape::cuda {

/// The text of a file, by a name such as "gemv.cuh".
std::string_view device_source(std::string_view name);

}  // namespace tape::cuda

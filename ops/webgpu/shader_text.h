// What Tape must know of a host's WGSL or SPIR-V, which WebGPU does not tell.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tape::webgpu {

/// A kernel's group size along one axis: a number, or the name of an override that a launch sets. It has
/// neither if it is some other expression.
struct GroupSize {
  std::uint32_t threads = 1;
  std::string override_name = {};
};

template <typename Code>
struct Shader {
  /// Every storage buffer is now writable. A kernel's input and its result may be parts of one buffer, and
  /// that cannot be bound both ways.
  Code code;
  std::map<std::string, std::array<GroupSize, 3>> kernels = {};
};

/// The source must compile.
Shader<std::string> read_wgsl(std::string_view source);

bool is_spirv(std::string_view bytes);
/// Throws if it is cut off.
Shader<std::vector<std::uint32_t>> read_spirv(std::string_view bytes);

bool is_utf8(std::string_view text);

}  // namespace tape::webgpu

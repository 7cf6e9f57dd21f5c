// What a user may set from outside a source or an imported model.
#pragma once

#include <functional>
#include <map>

#include "base/host_tensor.h"

namespace tape::compiler {

struct SourceOptions {
  /// Values for `const` declarations, as the language writes them. Each must name one.
  std::map<std::string, std::string> settings = {};
  /// A JSON object whose keys set the constants of those names. It may have others, but not only others.
  std::string config = {};
  /// Upper bounds for `dim` declarations.
  std::map<std::string, std::int64_t> bounds = {};
  /// Values that replace the inputs of these names.
  NamedTensors constant_inputs = {};
  /// Another such object, from the weights' folder, which `config` overrides and which need not set anything.
  std::string model_config = {};
  /// Given each line that the source prints while it is compiled.
  std::function<void(const std::string&)> print = {};
};

}  // namespace tape::compiler

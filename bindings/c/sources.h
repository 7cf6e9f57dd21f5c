// The compiler library's options, as the compiler takes them.
#pragma once

#include "base/assignments.h"
#include "base/tensor_files/safetensors.h"
#include "bindings/c/boundary.h"
#include "compiler/frontends/front_end.h"
#include "tape/compiler.h"
#include "verify/source_check.h"

namespace tape::api {

inline std::vector<std::string> strings_from(const char* const* items) {
  std::vector<std::string> strings;
  for (; items != nullptr && *items != nullptr; ++items) {
    strings.emplace_back(*items);
  }
  return strings;
}

inline NamedTensors tensors_from(const char* path) {
  return path == nullptr ? NamedTensors() : read_safetensors(path).tensors;
}

inline Source source_from(const char* path, const tape_compile_options* options) {
  const tape_compile_options chosen = options_from(options);
  const compiler::SourceOptions source{parse_assignments(strings_from(chosen.settings), "a setting"),
                                       chosen.config != nullptr
                                           ? chosen.config
                                           : model_config(chosen.weights == nullptr ? "" : chosen.weights),
                                       parse_dimensions(strings_from(chosen.bounds), "a bound")};
  return {chosen.text == nullptr ? compiler::trace_file(path, source)
                                 : compiler::trace_source(path, chosen.text, source),
          {chosen.disable_fusion == 0, tensors_from(chosen.weights), chosen.leave_out_weights == 0}};
}

}  // namespace tape::api

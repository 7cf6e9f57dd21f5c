// The compiler library's options, as the compiler takes them.
#pragma once

#include <utility>

#include "base/assignments.h"
#include "bindings/c/boundary.h"
#include "bindings/c/weights.h"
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

inline Source source_from(const char* path, const tape_compile_options* options) {
  const tape_compile_options chosen = options_from(options);
  const TensorArchive weights = archive_from(chosen.weights);
  compiler::CompileOptions compiling{chosen.disable_fusion == 0, weights.tensors,
                                     chosen.leave_out_weights == 0};
  compiling.quantize = chosen.quantize == nullptr ? "" : chosen.quantize;
  compiling.weights_metadata = weights.metadata;
  compiling.matching = matching_from(chosen, compiling.weights);
  // The folder's config goes into the source, where the caller's may override it.
  const compiler::SourceOptions source{
      .settings = parse_assignments(strings_from(chosen.settings), "a setting"),
      .config = chosen.config == nullptr ? "" : chosen.config,
      .bounds = parse_dimensions(strings_from(chosen.bounds), "a bound"),
      .constant_inputs = archive_from(chosen.constants).tensors,
      .model_config = take_model_config(compiling.matching),
      .print = printer_from(chosen.print, chosen.print_context)};
  return {chosen.text == nullptr ? compiler::trace_file(path, source)
                                 : compiler::trace_source(path, chosen.text, source),
          std::move(compiling)};
}

}  // namespace tape::api

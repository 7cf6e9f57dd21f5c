// The ONNX front end: a model as a whole program, or as a module of a .tl one. docs/onnx.md describes both.
#pragma once

#include "base/file.h"
#include "compiler/frontends/tl/interpreter.h"
#include "compiler/frontends/tl/source_options.h"

namespace tape::compiler {

/// Of a dynamic dimension. Memory is planned for the sizes of a run, so a bound costs none.
inline constexpr std::int64_t kDefaultOnnxBound = 1 << 24;

/// By its name, or by a first byte that no source has.
bool looks_like_onnx(const std::string& path, const SharedBytes& file);

/// A model with the one function `main`. The settings are `precision`, and values for dynamic dimensions.
Model trace_onnx(const std::string& path, const SharedBytes& file, const SourceOptions& options);

/// An instance whose fields are the model's weights, and whose `forward` takes its inputs.
Object onnx_module(Interpreter& interpreter, Tracer& tracer, const std::string& path,
                   const SharedBytes& file);

/// The ops that have rules, in alphabetical order.
std::vector<std::string> supported_onnx_ops();

}  // namespace tape::compiler

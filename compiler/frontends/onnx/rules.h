// The meaning of each ONNX op, as a .tl function in rules/.
//
// A rule has its op's name, and `Name_13` takes over from opset 13. Parameters that start with a capital are
// the inputs, in order, and the others the attributes, with ONNX's defaults. A parameter called `outputs` is
// given their count. A rule returns its output, or a list of them. A sequence is a list, and an empty
// optional is none. An attribute whose own name starts with a capital is passed as `attribute_N`.
//
// The rules of com.microsoft are in the files microsoft_*.tl. They see the default domain's, and may hide
// them.
#pragma once

#include "compiler/frontends/tl/interpreter.h"

namespace tape::compiler {

class Rules {
 public:
  /// The rules see the interpreter's prelude, and `builtins`.
  Rules(Interpreter& interpreter, const std::vector<Builtin>& builtins);

  /// Nothing if the op has no rule.
  const Closure* find(const std::string& op, std::int64_t opset) const;
  /// Any function that the rules see.
  const Object& function(std::string_view name) const { return *scope_.find(name); }
  Scope& scope() { return scope_; }
  std::vector<std::string> ops() const;

  static std::string parameter_for(const std::string& attribute) {
    return attribute.empty() || attribute[0] > 'Z' ? attribute : "attribute_" + attribute;
  }
  static bool is_input(const Parameter& parameter) { return parameter.name[0] <= 'Z'; }

 private:
  Scope& scope_;
  /// For each op, its rules by their first opsets.
  std::map<std::string, std::map<std::int64_t, Closure>> rules_;
};

}  // namespace tape::compiler

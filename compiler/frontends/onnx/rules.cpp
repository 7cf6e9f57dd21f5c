#include "compiler/frontends/onnx/rules.h"

#include <algorithm>

#include "compiler/frontends/onnx/file/model.h"

namespace tape::compiler {
namespace {

using RuleFiles = std::initializer_list<std::pair<const char*, const char*>>;

// clang-format off
const RuleFiles kRuleFiles = {
    {"attention",
#include "attention.tl.inc"
    },
    {"control",
#include "control.tl.inc"
    },
    {"elements",
#include "elements.tl.inc"
    },
    {"indices",
#include "indices.tl.inc"
    },
    {"layers",
#include "layers.tl.inc"
    },
    {"quantized",
#include "quantized.tl.inc"
    },
    {"recurrent",
#include "recurrent.tl.inc"
    },
    {"reductions",
#include "reductions.tl.inc"
    },
    {"resampling",
#include "resampling.tl.inc"
    },
    {"selection",
#include "selection.tl.inc"
    },
    {"shapes",
#include "shapes.tl.inc"
    },
    {"signals",
#include "signals.tl.inc"
    },
    {"windows",
#include "windows.tl.inc"
    },
};
const RuleFiles kMicrosoftFiles = {
    {"microsoft_attention",
#include "microsoft_attention.tl.inc"
    },
    {"microsoft_layers",
#include "microsoft_layers.tl.inc"
    },
    {"microsoft_quantized",
#include "microsoft_quantized.tl.inc"
    },
};
// clang-format on

Object type_from_code(const Arguments& in) {
  const std::optional<DType> type = onnx::type_with_code(in[0].to_integer());
  if (!type) {
    fail(ErrorCode::BadInput, "the type {} is not supported", onnx::name_of_type(in[0].to_integer()));
  }
  return {*type};
}

}  // namespace

Rules::Rules(Interpreter& interpreter, const std::vector<Builtin>& builtins)
    : scope_(interpreter.new_scope(&interpreter.prelude())) {
  for (const Builtin& builtin : builtins) {
    scope_.bind(builtin.name, interpreter.define(builtin));
  }
  scope_.bind("_type", interpreter.define({"_type", "code", type_from_code}));
  const auto add_domain = [&](const std::string& prefix, const RuleFiles& files, Scope& scope) {
    for (const auto& [name, text] : files) {
      interpreter.execute(interpreter.parse({fmt::format("<onnx/{}>", name), text, true}), scope);
    }
    for (const std::string& name : scope.names()) {
      const std::size_t mark = name.find('_');
      if (mark != 0) {
        const std::int64_t opset = mark == std::string::npos ? 0 : std::stoi(name.substr(mark + 1));
        rules_[prefix + name.substr(0, mark)].emplace(opset, *scope.find_here(name)->as<Closure>());
      }
    }
  };
  add_domain("", kRuleFiles, scope_);
  add_domain("com.microsoft::", kMicrosoftFiles, interpreter.new_scope(&scope_));
}

const Closure* Rules::find(const std::string& op, std::int64_t opset) const {
  const auto versions = rules_.find(op);
  if (versions == rules_.end()) {
    return nullptr;
  }
  const auto later = versions->second.upper_bound(opset);
  return later == versions->second.begin() ? nullptr : &std::prev(later)->second;
}

std::vector<std::string> Rules::ops() const {
  std::vector<std::string> names;
  std::ranges::transform(rules_, std::back_inserter(names), [](const auto& entry) { return entry.first; });
  return names;
}

}  // namespace tape::compiler

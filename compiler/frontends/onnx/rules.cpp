#include "compiler/frontends/onnx/rules.h"

#include <algorithm>

#include "compiler/frontends/onnx/file/model.h"

namespace tape::compiler {
namespace {

// clang-format off
const std::initializer_list<std::pair<const char*, const char*>> kRuleFiles = {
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
  for (const auto& [name, text] : kRuleFiles) {
    interpreter.execute(interpreter.parse({fmt::format("<onnx/{}>", name), text, true}), scope_);
  }
  for (const std::string& name : scope_.names()) {
    const std::size_t mark = name.find('_');
    if (mark != 0) {
      const std::int64_t opset = mark == std::string::npos ? 0 : std::stoi(name.substr(mark + 1));
      rules_[name.substr(0, mark)].emplace(opset, *scope_.find_here(name)->as<Closure>());
    }
  }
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

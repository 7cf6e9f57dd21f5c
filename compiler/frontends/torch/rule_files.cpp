#include "compiler/frontends/torch/rule_files.h"

namespace tape::compiler {
namespace {

#include "embedded_files.inc"

}  // namespace

std::span<const std::pair<std::string_view, std::string_view>> aten_rule_files() { return kEmbeddedFiles; }

}  // namespace tape::compiler

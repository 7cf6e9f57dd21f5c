#include "compiler/frontends/torch/rule_files.h"

namespace tape::compiler {
namespace {

#include "embedded_files.inc"

}  // namespace

std::span<const std::pair<std::string_view, const char*>> aten_rule_files() { return kEmbeddedFiles; }

}  // namespace tape::compiler

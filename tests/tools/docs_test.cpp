// The examples in the docs compile or assemble.
#include "schema/text_form.h"
#include "tests/support/harness.h"
#include "vm/validator.h"

namespace tape::test {
namespace {

std::vector<std::string> examples_in(const std::string& language) {
  const std::string docs =
#include "README.md.inc"
#include "host-api.md.inc"
#include "language.md.inc"
#include "python.md.inc"
#include "ranks.md.inc"
#include "rings.md.inc"
#include "tape-format.md.inc"
      ;
  const std::string fence = "```" + language + "\n";
  std::vector<std::string> examples;
  for (std::size_t at = docs.find(fence); at != std::string::npos; at = docs.find(fence, at)) {
    at += fence.size();
    examples.push_back(docs.substr(at, docs.find("```", at) - at));
  }
  EXPECT_FALSE(examples.empty());
  return examples;
}

TEST(Docs, SourcesCompile) {
  for (const std::string& source : examples_in("tl")) {
    EXPECT_NO_THROW(validate(compile_source(source))) << source;
  }
}

TEST(Docs, TapesAssemble) {
  for (const std::string& text : examples_in("tape")) {
    EXPECT_NO_THROW(validate(parse_tape(text))) << text;
  }
}

}  // namespace
}  // namespace tape::test

#include "schema/tape_file.h"
#include "schema/text_form.h"
#include "tests/support/harness.h"
#include "vm/validation/validator.h"

namespace tape::test {
namespace {

const Tape& with_composites() {
  static const Tape kTape =
      compile_source(R"(export fn f(x: f16[1, 8, 4, 8], w: f16[8, 8, 1, 1], n: i32) -> (y, z) {
    y = conv2d(x, w)
    z = scaled_dot_product_attention(x, x, x, length = n) })");
  return kTape;
}

TEST(Composite, SurvivesTheTextForm) {
  EXPECT_EQ(print_tape(parse_tape(print_tape(with_composites()))), print_tape(with_composites()));
}

/// A library trusts its shapes, so each view must be what the others imply.
TEST(Composite, AnyViewOrAttributeThatDisagreesIsRefused) {
  const std::vector<std::function<void(Composite&)>> damages = {
      [](Composite& each) { each.inputs.pop_back(); },
      [](Composite& each) { each.outputs.clear(); },
      [](Composite& each) { each.attributes = {}; },
      [](Composite& each) {
        each.attributes.set(each.name == "attention" ? "has_lengths" : "groups", Size(0));
      },
      [](Composite& each) { each.inputs[1].shape[3] = 1; },
      [](Composite& each) { each.outputs[0].shape[1] = 1; },
      [](Composite& each) { each.inputs[0].buffer = each.outputs[0].buffer; },
      [](Composite& each) { each.inputs[0] = View::dense(each.inputs[0].buffer, {}); },
      [](Composite& each) {
        each.name = "attention_gradient";
        each.attributes = Attributes().set("scale", 1.0);
      },
  };
  int composites = 0;
  for (std::size_t index = 0; index < with_composites().functions[0].commands.size(); ++index) {
    for (const auto& damage : damages) {
      Tape tape = with_composites();
      Command& command = tape.functions[0].commands[index];
      if (auto* composite = std::get_if<Composite>(&command.operation)) {
        damage(*composite);
        command.accesses = accesses_of(command.operation);
        EXPECT_TRUE(fails_with(ErrorCode::BadTape, {"composite"}, [&] { validate(tape); })) << composites;
        ++composites;
      }
    }
  }
  EXPECT_EQ(composites, 2 * damages.size());
}

/// What a newer Tape writes still runs, through its fallback.
TEST(Composite, AnUnknownNameOrAttributeRunsTheFallback) {
  const Tape known = compile_source("export fn f(x: f32[3]) -> y { y = argsort(x) }");
  const std::vector<std::function<void(Composite&)>> changes = {
      [](Composite& each) { each.name = "a_later_sort"; },
      [](Composite& each) { each.attributes.set("later", "text").set_flag("descending", true); }};
  for (const auto& change : changes) {
    Tape tape = known;
    change(std::get<Composite>(tape.functions[0].commands.at(0).operation));
    Engine engine(open_back_end("cpu"));
    Program program(engine, decode_tape(encode_tape(tape)));
    EXPECT_EQ(text_of(program.run(0, {{"x", floats({3}, {5, 3, 4})}}).at("y")), "[1, 2, 0]");
  }
}

}  // namespace
}  // namespace tape::test

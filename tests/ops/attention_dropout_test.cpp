// Attention's dropout, whose mask is never stored. Values that are the identity matrix show it.
#include "tests/support/harness.h"

namespace tape::test {
namespace {

class AttentionDropout : public BackEndTest {};

TEST_P(AttentionDropout, DropsItsShareIndependentlyAndTheGradientUsesTheSameMask) {
  Program program(engine(), compile_source(R"(
    export fn f() -> (share, scale, rows_agree, keys_agree, error, kept) {
      q, v = zeros(2, 3, 70, 64), broadcast_to(f32(arange(64)[:, none] == arange(64)), [2, 3, 64, 64])
      y = scaled_dot_product_attention(q, zeros(2, 3, 64, 64), v, dropout_p = 0.25)
      kept = y > 0
      share, scale = mean(f32(kept)), max(y) * 64
      rows_agree, keys_agree = mean(f32(kept[:, :, 1:] == kept[:, :, :-1])), mean(f32(kept[..., 1:] == kept[..., :-1]))
      error = max(abs(grad(sum(y), v)[..., 0] - sum(y, 2)))
    })"));
  const NamedTensors first = program.run(0, {});
  const auto number = [&](const char* name) { return first.at(name).at(0).as<double>(); };
  // Of 26,880 draws, so a standard deviation is under 0.004.
  EXPECT_NEAR(number("share"), 0.75, 0.015);
  EXPECT_NEAR(number("rows_agree"), 0.625, 0.015);
  EXPECT_NEAR(number("keys_agree"), 0.625, 0.015);
  EXPECT_NEAR(number("scale"), 1 / 0.75, 1e-5);
  EXPECT_LT(number("error"), 1e-5);
  EXPECT_FALSE(same_bits(first.at("kept"), program.run(0, {}).at("kept")));
}

TAPE_ON_EACH_BACK_END(AttentionDropout);

}  // namespace
}  // namespace tape::test

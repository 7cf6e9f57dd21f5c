#include "tests/tools/tool.h"

namespace tape::test {
namespace {

class RingTool : public Cli {};

/// Its 8 MB of weights need several blocks.
TEST_P(RingTool, AStreamingLstmAgreesWithTheCpu) {
  const Tool tool;
  tool.folder.write("cell.tl", R"(
    import nn
    lstm = nn.LSTM(512, 512)
    h, c = state(zeros(1, 1, 512)), state(zeros(1, 1, 512))
    export fn step(x: f32[1, 1, 512]) -> y {
      y, (h, c) = lstm(x, (h, c))
    })");
  const int steps = GetParam() == "cuda" ? 10000 : 200;
  const nlohmann::json report =
      tool.json(fmt::format("verify cell.tl --ring --steps {}{}", steps, on_device()));
  ASSERT_EQ(report["checks"].size(), 3U);
  for (const nlohmann::json& check : report["checks"]) {
    EXPECT_LT(check["relative_l2"], 1e-5) << check;
  }
}

TEST_P(RingTool, RunsLoopsBranchesCompositesAndTraining) {
  const Tool tool;
  // With the larger width, the weights do not fit in one block.
  tool.folder.write("many.tl", R"(
    import nn
    import optim
    const width = 24
    net = nn.Linear(width, width)
    opt = optim.SGD(net, 0.01, momentum = 0.9)
    export fn repeat(x: f32[2, width], turns: u8) -> y {
      y, k = x, 0
      while k < turns % 5 {
        if k % 2 == 0 { y = tanh(net(y)) } else { y = softmax(y, 0) }
        k += 1
      }
    }
    export fn attend(x: f16[1, 2, 5, 16], w: f16[3, 2, 2, 2]) -> (y, z) {
      y, z = scaled_dot_product_attention(x, x, x, is_causal = true), conv2d(x, w)
    }
    export fn train_step(x: f32[4, width]) -> loss {
      loss = mse_loss(dropout(net(x), 0.25), x)
      opt.step(grad(loss, net))
    })");
  for (const char* width : {"24", "400"}) {
    EXPECT_EQ(tool.json(fmt::format("verify many.tl --ring --steps 30 --set width={}{}", width,
                                    on_device()))["functions"]
                  .size(),
              3U);
  }
}

TEST_P(RingTool, BenchGivesRoundTrips) {
  const nlohmann::json times = Tool().json("bench f.tape --ring" + on_device());
  EXPECT_EQ(times["dimensions"]["n"], 1);
  EXPECT_GT(times["median_us"], 0);
  EXPECT_GE(times["p99_us"], times["median_us"]);
  EXPECT_GT(times["requests_per_second"], 0);
  EXPECT_GT(times["plain_median_us"], 0);
}

INSTANTIATE_TEST_SUITE_P(On, RingTool, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tape::test

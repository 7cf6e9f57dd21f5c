// Reductions whose threads take different numbers of elements, which a driver for CPUs can miscompile.
#include "tests/support/harness.h"

namespace tape::test {
namespace {

class LongRows : public BackEndTest {};

/// The lengths give one block for a row, and several that meet in a second pass, with and without vectors.
TEST_P(LongRows, EveryElementIsSummedOnce) {
  for (const std::int64_t count : {10000, 10001, 1000004}) {
    for (const std::string& extent : {std::to_string(count), std::string("n")}) {
      const std::string source =
          fmt::format("dim n <= 2000000\nexport fn f(x: f32[{}]) -> y {{ y = i32(sum(x)) }}", extent);
      const HostTensor ones = floats({count}, std::vector<double>(count, 1));
      EXPECT_EQ(text_of(run_source(engine(), source, {{"x", ones}}).at("y")), fmt::format("[{}]", count))
          << source;
    }
  }
}

TEST_P(LongRows, ColumnsAreSummedWhole) {
  const HostTensor ones = floats({10001, 3}, std::vector<double>(30003, 1));
  EXPECT_EQ(
      text_of(run_source(engine(), "export fn f(x: f32[10001, 3]) -> y { y = i32(sum(x, 0)) }", {{"x", ones}})
                  .at("y")),
      "[10001, 10001, 10001]");
}

TEST_P(LongRows, IntegerPowersDifferByElementInsideAReduction) {
  const HostTensor exponents = HostTensor::of(DType::I32, {8}, {9, 0, 1, 2, 3, 4, 5, 1});
  EXPECT_EQ(
      text_of(run_source(engine(), "export fn f(x: i32[8]) -> y { y = sum(2 ** x) }", {{"x", exponents}})
                  .at("y")),
      "[577]");
}

TAPE_ON_EACH_BACK_END(LongRows);

}  // namespace
}  // namespace tape::test

#include "verify/compare.h"

#include "tests/support/harness.h"

namespace tape::test {
namespace {

TEST(Compare, TellsRoundingFromFaults) {
  const double nan = std::nan("");
  const double inf = std::numeric_limits<double>::infinity();
  const auto passes = [](const std::vector<double>& actual, const std::vector<double>& expected,
                         const Tolerance& tolerance = {1e-4}) {
    return compare(floats({std::ssize(actual)}, actual),
                   HostTensor::of(DType::F64, {std::ssize(expected)}, expected), tolerance)
        .passed;
  };
  EXPECT_TRUE(passes({1.00001, nan, inf, 0}, {1, nan, 1e300, 0}));
  EXPECT_FALSE(passes({1.001}, {1}));
  EXPECT_FALSE(passes({1, nan}, {1, 1}));
  EXPECT_FALSE(passes({1, 1}, {1, nan}));
  EXPECT_FALSE(passes({-inf}, {inf}));
  EXPECT_FALSE(passes({1e-9}, {0}));
  EXPECT_FALSE(passes({1}, {1, 1}));
  EXPECT_TRUE(passes({1.1, 100}, {1, 109}, {.rtol = 0.1, .atol = 0.01}));
  EXPECT_FALSE(passes({1.2, 100}, {1, 100}, {.rtol = 0.1}));
}

TEST(Compare, IntegersMustBeEqual) {
  const auto big = [](std::int64_t extra) {
    return HostTensor::full({1}, Scalar::of(DType::I64, (std::int64_t{1} << 60) + extra));
  };
  EXPECT_TRUE(compare(big(1), big(1), {}).passed);
  EXPECT_FALSE(compare(big(0), big(1), {.l2 = 1, .atol = 5}).passed);
}

}  // namespace
}  // namespace tape::test

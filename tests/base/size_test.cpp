#include "base/size.h"

#include <random>

#include "tests/support/harness.h"

namespace tape::test {
namespace {

Size n() { return Size::symbol(0, {"n", 0, 20}); }
Size m() { return Size::symbol(1, {"m", 1, 5}); }

TEST(Size, EqualExpressionsCompareEqual) {
  EXPECT_TRUE((n() + 1) * (m() - 2) == m() * n() - 2 * n() + m() - 2);
  EXPECT_TRUE(floor_divide(4 * n() + 6, 2) == 2 * n() + 3);
  EXPECT_TRUE(floor_divide(n() + 2, 2) == floor_divide(n(), 2) + 1);
  EXPECT_TRUE(minimum(n(), 20) == n() && maximum(m(), 1) == m() && minimum(n(), m()) == minimum(m(), n()));
  EXPECT_TRUE(exact_quotient((n() + 1) * (n() + m()) * 4, n() + m()) == 4 * n() + 4);
  EXPECT_FALSE(exact_quotient(n() * m() + 1, n()));
  EXPECT_EQ(to_string(3 - 2 * n() * m() + minimum(n(), 4)), "-2*n*m + min(n, 4) + 3");
}

TEST(Size, OverflowIsAnError) {
  EXPECT_TRUE(
      fails_with(ErrorCode::BadInput, {"overflows"}, [] { (n() * (std::int64_t{1} << 62)).evaluate({2}); }));
}

TEST(Size, RandomExpressionsKeepTheirValuesAndRanges) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const SymbolValues values = {static_cast<std::int64_t>(random() % 21),
                                 static_cast<std::int64_t>(random() % 5 + 1)};
    std::vector<std::pair<Size, std::int64_t>> pool = {{n(), values[0]}, {m(), values[1]}, {2, 2}, {-3, -3}};
    for (int step = 0; step < 6; ++step) {
      const auto [left, a] = pool[random() % pool.size()];
      const auto [right, b] = pool[random() % pool.size()];
      const auto floored =
          b == 0 ? 0 : static_cast<std::int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
      const std::vector<std::pair<Size, std::int64_t>> results = {{left + right, a + b},
                                                                  {left - right, a - b},
                                                                  {left * right, a * b},
                                                                  {floor_divide(left, right), floored},
                                                                  {minimum(left, right), std::min(a, b)},
                                                                  {maximum(left, right), std::max(a, b)}};
      const auto& [size, value] = pool.emplace_back(results[random() % results.size()]);
      ASSERT_EQ(size.evaluate(values), value) << to_string(size);
      ASSERT_TRUE(size.range().lower <= value && value <= size.range().upper) << to_string(size);
    }
  }
}

}  // namespace
}  // namespace tape::test

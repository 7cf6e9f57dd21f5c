// Paged attention's kernel, on steps that mix pieces of prompts with lone tokens.
#include <numeric>
#include <random>

#include "tests/ops/cuda/gpu_planning.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

struct PagedCase {
  std::string name;
  DType type;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t size;
  std::int64_t page;
  /// Of the longest sequence.
  std::int64_t length;
  std::int64_t window = 0;
  std::string softcap = "none";
};

std::ostream& operator<<(std::ostream& out, const PagedCase& row) { return out << row.name; }

class PagedStep {
 public:
  explicit PagedStep(const PagedCase& row)
      : row_(row), pages_(divide_rounding_up(row.length, row.page)), table_(3 * pages_) {
    // Prompts end past a multiple of 256, which is where slices meet. The third sequence has only begun.
    const std::int64_t prompt = row.length / 2 / 256 * 256;
    for (const auto& [sequence, first, count] :
         {std::array<std::int64_t, 3>{0, row.length - 1, 1}, {1, prompt - 7, 11}, {2, 0, 3}}) {
      for (std::int64_t position = first; position < first + count; ++position) {
        places_.insert(places_.end(), {static_cast<double>(sequence), static_cast<double>(position)});
      }
    }
    std::iota(table_.begin(), table_.end(), 0);
    std::ranges::shuffle(table_, std::mt19937(row.length));
  }

  std::int64_t tokens() const { return std::ssize(places_) / 2; }

  Tape tape() const {
    return compile_source(
        fmt::format("dim n <= 99\nexport fn f(q: {0}[n, {1}, {3}], pools: {0}[2, {2}, {4}, {3}], table: "
                    "i32[3, {5}], at: i32[n, 2]) -> y {{\n"
                    "  y = paged_attention(q, pools[0], pools[1], table, at[:, 0], at[:, 1], {6}, window = "
                    "{7}, softcap = {8}) }}",
                    name_of(row_.type), row_.heads, row_.key_heads, row_.size, slots(), pages_, row_.page,
                    row_.window > 0 ? std::to_string(row_.window) : "none", row_.softcap));
  }

  /// For the tokens from `first` to `end`.
  NamedTensors inputs(std::int64_t first, std::int64_t end) const {
    return {{"q", part_of(queries_, first, end)},
            {"pools", pools()},
            {"table", HostTensor::of(DType::I32, {3, pages_}, table_)},
            {"at", part_of(HostTensor::of(DType::I32, {tokens(), 2}, places_), first, end)}};
  }

  static HostTensor part_of(const HostTensor& all, std::int64_t first, std::int64_t end) {
    Shape shape = all.shape();
    const std::size_t each = all.bytes().size() / std::exchange(shape[0], end - first);
    HostTensor part(all.type(), shape);
    std::ranges::copy(all.bytes().subspan(first * each, part.bytes().size()), part.mutable_bytes().begin());
    return part;
  }

 private:
  std::int64_t slots() const { return 3 * pages_ * row_.page; }

  /// A slot that no token sees holds NaN.
  HostTensor pools() const {
    std::vector<bool> seen(slots());
    for (std::int64_t token = 0; token < tokens(); ++token) {
      const auto [sequence, position] =
          std::pair<std::int64_t, std::int64_t>(places_[2 * token], places_[2 * token + 1]);
      for (std::int64_t key = position; key >= 0 && (row_.window == 0 || key > position - row_.window);
           --key) {
        seen[static_cast<std::int64_t>(table_[sequence * pages_ + key / row_.page]) * row_.page +
             key % row_.page] = true;
      }
    }
    HostTensor both = uniform_tensor(row_.type, {2, row_.key_heads, slots(), row_.size}, -1, 1, 2);
    for (std::int64_t index = 0; index < both.count(); ++index) {
      if (!seen[index / row_.size % slots()]) {
        both.set(index, Scalar::of(row_.type, NAN));
      }
    }
    return both;
  }

  const PagedCase& row_;
  std::int64_t pages_;
  std::vector<double> table_;
  /// Each token's sequence and position.
  std::vector<double> places_;
  HostTensor queries_ = uniform_tensor(row_.type, {15, row_.heads, row_.size}, -3, 3, 1);
};

class PagedAttentionKernel : public testing::TestWithParam<PagedCase> {};

TEST_P(PagedAttentionKernel, GivesTheCpusResultAndEachTokenItsOwnBitsOn_cuda) {
  std::unique_ptr<Device> device = open_back_end("cuda");
  if (!device) {
    GTEST_SKIP();
  }
  const PagedStep step(GetParam());
  const Tape tape = step.tape();
  EXPECT_EQ(plan_of(tape.functions[0].commands, tape, {15}, Planning("sm_86")).choices.back().kernel,
            "paged-attention");
  Engine gpu(std::move(device));
  Engine cpu(open_back_end("cpu"));
  Program program(gpu, tape);
  const NamedTensors inputs = step.inputs(0, step.tokens());
  const HostTensor all = run_poisoned(gpu, program, inputs).at("y");
  EXPECT_LT(compare(all, Program(cpu, tape).run(0, inputs).at("y"), {}).relative_l2,
            std::max(epsilon_of(all.type()), 2e-6));
  for (const auto& [first, end] : {std::pair(0, 1), {7, 8}, {2, 14}}) {
    EXPECT_TRUE(same_bits(run_poisoned(gpu, program, step.inputs(first, end)).at("y"),
                          PagedStep::part_of(all, first, end)))
        << first;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, PagedAttentionKernel,
                         testing::Values(PagedCase{"grouped", DType::BF16, 8, 2, 128, 16, 2300},
                                         PagedCase{"three_to_a_group", DType::F16, 3, 1, 64, 16, 600},
                                         PagedCase{"ungrouped", DType::F32, 2, 2, 20, 7, 530},
                                         PagedCase{"many_to_a_group", DType::F16, 20, 1, 8, 1, 700},
                                         PagedCase{"window", DType::BF16, 2, 1, 256, 16, 1100, 70, "2.5"},
                                         PagedCase{"long_window", DType::BF16, 4, 1, 136, 32, 4700, 1030}),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tape::test

// The scheduler, on a small Llama with random weights.
#include "vm/generation/scheduler.h"

#include <numeric>
#include <random>
#include <utility>

#include "compiler/frontends/front_end.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

constexpr int kVocabulary = 97;

Tape tiny_language_model(const std::string& file, const std::map<std::string, std::string>& settings = {},
                         const std::string& quantize = "") {
  return compiler::compile(
      compiler::trace_file(model_path(file), {settings, R"({"vocab_size": 97, "cache_mib": 0.5,
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
    "tie_word_embeddings": false, "max_position_embeddings": 200, "n_positions": 200, "n_embd": 32, "n_layer": 2,
    "n_head": 2, "initializer_range": 0.2})"}),
      {.quantize = quantize});
}

const Tape& served_tape() {
  static const Tape kTape = tiny_language_model("serve.tl");
  return kTape;
}

struct ServedReply {
  std::vector<TokenId> tokens;
  /// The bits of every log probability, and the alternatives' tokens.
  std::vector<std::int32_t> bits;
  Finish finish = Finish::NotYet;

  bool operator==(const ServedReply&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const ServedReply& reply) {
    return out << fmt::format("[{}] with the bits [{}]", join(reply.tokens), join(reply.bits));
  }
};

class Served {
 public:
  explicit Served(Engine& engine, const SchedulerOptions& options = {}, const Tape& tape = served_tape())
      : scheduler_(engine, std::make_shared<Program>(engine, tape), options) {}

  Scheduler* operator->() { return &scheduler_; }
  const ServedReply& operator[](RequestId request) { return replies_[request]; }

  void step() {
    for (const auto& [request, drawn, finish, reused] : scheduler_.step()) {
      ServedReply& reply = replies_[request];
      EXPECT_EQ(reply.finish, Finish::NotYet);
      reply.finish = finish;
      reply.tokens.push_back(drawn.token);
      reply.bits.push_back(std::bit_cast<std::int32_t>(drawn.logprob));
      for (std::size_t index = 0; index < drawn.top_tokens.size(); ++index) {
        reply.bits.insert(reply.bits.end(),
                          {drawn.top_tokens[index], std::bit_cast<std::int32_t>(drawn.top_logprobs[index])});
      }
    }
  }

  void finish() {
    while (scheduler_.counters().waiting + scheduler_.counters().running > 0) {
      step();
    }
    EXPECT_EQ(scheduler_.counters().used_pages, 0);
  }

  ServedReply alone(const GenerationRequest& request) {
    const RequestId id = scheduler_.submit(request);
    finish();
    return replies_[id];
  }

 private:
  Scheduler scheduler_;
  std::map<RequestId, ServedReply> replies_;
};

std::vector<TokenId> tokens_from(std::uint32_t seed, std::size_t count) {
  std::mt19937 random(seed);
  std::vector<TokenId> tokens(count);
  std::ranges::generate(tokens, [&] { return random() % kVocabulary; });
  return tokens;
}

/// Every setting is on in some, and many prompts start alike.
std::vector<GenerationRequest> mixed_requests(int count) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto perhaps = [&](float value, float otherwise) { return below(3) == 0 ? value : otherwise; };
  std::vector<GenerationRequest> requests;
  while (std::ssize(requests) < count) {
    GenerationRequest& request = requests.emplace_back(GenerationRequest{
        tokens_from(below(4), below(4) == 0 ? 1 + below(140) : 1 + below(30)),
        1 + below(24),
        {perhaps(0, 0.9F), below(2) * below(20), perhaps(0.8F, 1), perhaps(0.2F, 0), random()},
        {perhaps(1.3F, 1), perhaps(0.5F, 0), perhaps(0.25F, 0)},
        {below(kVocabulary)},
        false,
        below(2) * below(5)});
    std::ranges::copy(tokens_from(below(1000), below(20)), std::back_inserter(request.prompt));
  }
  return requests;
}

/// A few requests, which outgrow five pages together.
std::vector<GenerationRequest> short_requests() {
  std::vector<GenerationRequest> requests = mixed_requests(6);
  for (std::size_t length = 62; GenerationRequest & request : requests) {
    request.prompt.resize(std::exchange(length, 10 + length % 5), 1);
    request.max_tokens = 9;
    request.stop_tokens = {};
  }
  return requests;
}

void expect_the_same_bits(Engine& engine, const Tape& tape, const std::vector<GenerationRequest>& requests,
                          std::int64_t small_cache = 192, const SchedulerOptions& usual = {}) {
  std::vector<ServedReply> alone;
  Served lone(engine, usual, tape);
  for (const GenerationRequest& request : requests) {
    alone.push_back(lone.alone(request));
  }
  for (int round = 0; round < 4; ++round) {
    SchedulerOptions options = usual;
    options.cache_tokens = round == 3 ? small_cache : 0;
    options.step_tokens = round == 2 && lone->limits().step_tokens > 64 ? 23 : usual.step_tokens;
    Served crowd(engine, options, tape);
    std::vector<int> order(requests.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937(round));
    std::map<int, RequestId> ids;
    for (const int index : order) {
      ids[index] = crowd->submit(requests[index]);
      if (round == 1) {
        crowd.step();
      }
    }
    crowd.finish();
    for (const auto& [index, id] : ids) {
      ASSERT_EQ(crowd[id], alone[index]) << "request " << index << " in round " << round;
    }
    EXPECT_LT(crowd->counters().steps, lone->counters().steps);
    EXPECT_TRUE(round < 3 || crowd->counters().preemptions > 0);
  }
}

class Serving : public BackEndTest {};

TEST_P(Serving, RequestsGiveTheSameBitsAloneInCrowdsAndUnderEviction) {
  if (takes_a_sample(engine().device()) || GetParam() == "cpu_baseline") {
    expect_the_same_bits(engine(), served_tape(), short_requests(), 80, {0, 16, 4});
  } else {
    expect_the_same_bits(engine(), served_tape(), mixed_requests(200));
  }
}

TAPE_ON_EACH_BACK_END(Serving);

class NarrowServing : public testing::TestWithParam<std::string> {};

TEST_P(NarrowServing, RequestsGiveTheSameBitsInStepsOfAnySizeOn_cuda) {
  std::unique_ptr<Device> device = open_back_end("cuda");
  if (!device) {
    GTEST_SKIP();
  }
  Engine engine(std::move(device));
  const Tape tape = tiny_language_model("serve.tl", {{"precision", "bf16"}}, GetParam());
  if (takes_a_sample(engine.device())) {
    expect_the_same_bits(engine, tape, short_requests(), 80);
  } else {
    expect_the_same_bits(engine, tape, mixed_requests(200));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, NarrowServing, testing::Values("", "fp8", "int4:32"), [](const auto& each) {
  return each.param.empty() ? "bf16" : each.param.substr(0, 4);
});

class Scheduling : public testing::Test {
 protected:
  Engine& engine() { return engine_; }

 private:
  Engine engine_{open_back_end("cpu")};
};

TEST_F(Scheduling, NarrowFloatsAndGpt2GiveTheSameBitsToo) {
  expect_the_same_bits(engine(), tiny_language_model("serve.tl", {{"precision", "bf16"}}),
                       mixed_requests(40));
  Engine other(open_back_end("cpu"));
  expect_the_same_bits(other, tiny_language_model("serve.tl", {{"model_type", "gpt2"}}), mixed_requests(40));
}

/// The expected token is worked out here, from the logits of the model's own source.
TEST_F(Scheduling, GreedyTokensAndLogProbabilitiesFollowTheLogitsAndPenalties) {
  const GenerationRequest request{.prompt = tokens_from(5, 150),
                                  .max_tokens = 40,
                                  .penalties = {1.5F, 0.25F, 0.125F, {{3, 2.0F}, {7, 1.5F}}}};
  const ServedReply reply = Served(engine()).alone(request);
  ASSERT_EQ(reply.tokens.size(), 40);
  std::vector<double> all(request.prompt.begin(), request.prompt.end());
  all.insert(all.end(), reply.tokens.begin(), reply.tokens.end());
  Engine other(open_back_end("cpu"));
  Program plain(other, tiny_language_model("llama.tl"));
  const std::vector<double> logits =
      plain.run(plain.tape().function_named("logits"), {{"tokens", floats({1, 190}, all)}})
          .at("logits")
          .values();
  for (std::int64_t made = 0; made < 40; ++made) {
    const auto row = std::span(logits).subspan((149 + made) * kVocabulary, kVocabulary);
    std::vector<double> scores(row.begin(), row.end());
    double total = 0;
    for (TokenId token = 0; token < kVocabulary; ++token) {
      total += std::exp(row[token]);
      if (std::count(all.begin(), all.begin() + 150 + made, token) > 0) {
        scores[token] *= row[token] > 0 ? 1 / 1.5 : 1.5;
      }
      const auto count =
          static_cast<double>(std::count(reply.tokens.begin(), reply.tokens.begin() + made, token));
      scores[token] -= count > 0 ? 0.25 + 0.125 * count : 0;
    }
    scores[3] += 2;
    scores[7] += 1.5;
    EXPECT_EQ(reply.tokens[made], std::ranges::max_element(scores) - scores.begin());
    EXPECT_NEAR(std::bit_cast<float>(reply.bits[made]), row[reply.tokens[made]] - std::log(total), 1e-4);
  }
}

TEST_F(Scheduling, ASecondTurnComputesOnlyWhatIsNew) {
  Served served(engine());
  GenerationRequest request{tokens_from(1, 37), 6};
  const ServedReply first = served.alone(request);
  EXPECT_EQ(served->counters().computed_tokens, 37 + 5);
  request.prompt.insert(request.prompt.end(), first.tokens.begin(), first.tokens.end());
  request.prompt.insert(request.prompt.end(), {1, 2, 3});
  const ServedReply second = served.alone(request);
  EXPECT_EQ(served->counters().reused_tokens, 37 + 5);
  EXPECT_EQ(served->counters().computed_tokens, 37 + 5 + 4 + 5);
  EXPECT_EQ(Served(engine()).alone(request), second);
}

TEST_F(Scheduling, AReplyEndsAtItsCountAStopTokenOrTheContext) {
  GenerationRequest request{tokens_from(2, 20), 0, {1}};
  Served served(engine(), {.cache_tokens = 48});
  const ServedReply whole = served.alone(request);
  ASSERT_EQ(whole.tokens.size(), 28);
  EXPECT_EQ(whole.finish, Finish::Length);
  request.stop_tokens = {whole.tokens[3]};
  const ServedReply stopped = served.alone(request);
  EXPECT_EQ(stopped.tokens,
            std::vector(whole.tokens.begin(), std::ranges::find(whole.tokens, whole.tokens[3]) + 1));
  EXPECT_EQ(stopped.finish, Finish::Stop);

  Engine other(open_back_end("cpu"));
  Served with_eos(other, {},
                  tiny_language_model("serve.tl", {{"eos_token_id", std::to_string(whole.tokens[3])}}));
  request.stop_tokens = {};
  request.max_tokens = 28;
  EXPECT_EQ(with_eos.alone(request), stopped);
  request.ignore_eos = true;
  EXPECT_EQ(with_eos.alone(request), whole);
}

TEST_F(Scheduling, CancellationsAndFailedStepsLoseNoOtherReplyAndNoPage) {
  const std::vector<GenerationRequest> requests = mixed_requests(60);
  std::vector<ServedReply> expected;
  Served lone(engine());
  std::ranges::transform(requests, std::back_inserter(expected),
                         [&](const auto& each) { return lone.alone(each); });
  Served served(engine(), {.cache_tokens = 256});
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  for (const GenerationRequest& request : requests) {
    const RequestId id = served->submit(request);
    if (id % 7 == 0) {
      engine().cancel();
      EXPECT_TRUE(fails_with(ErrorCode::Cancelled, {}, [&] { served.step(); }));
    } else if (id % 3 == 0) {
      served->cancel(id - random() % 3);
    }
    served.step();
  }
  served.finish();
  int cancelled = 0;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const ServedReply& reply = served[index + 1];
    if (reply.finish == Finish::Cancelled) {
      ++cancelled;
      EXPECT_TRUE(std::equal(reply.tokens.begin(), reply.tokens.end() - 1, expected[index].tokens.begin()));
    } else {
      EXPECT_EQ(reply, expected[index]);
    }
  }
  EXPECT_GT(cancelled, 10);
}

TEST_F(Scheduling, EachRowIsSampledByItsOwnSettingsAndSeed) {
  constexpr int kDraws = 4000;
  const NamedTensors got = run_source(engine(), R"(
    export fn main() -> (shares) {
      fn each(values) { return repeat_interleave(tensor(values), 4000, 0) }
      logits = broadcast_to(log(tensor([0.1, 0.4, 0.2, 0.3])), [24000, 4])
      rows = arange(24000)
      drawn = sample_rows(logits, rows % 50, rows // 50, each([0.0, 1, 0.5, 1, 1, 1]), each([0, 0, 0, 2, 0, 0]),
                          each([1.0, 1, 1, 1, 0.8, 1]), each([0.0, 0, 0, 0, 0, 0.6]))
      shares = mean(f32(reshape(one_hot(drawn, 4), 6, 4000, 4)), 1)
    })");
  const std::vector<std::array<double, 4>> weights = {{0, 1, 0, 0}, {1, 4, 2, 3}, {1, 16, 4, 9},
                                                      {0, 4, 0, 3}, {0, 4, 2, 3}, {0, 4, 0, 3}};
  for (std::size_t index = 0; const double share : got.at("shares").values()) {
    const std::array<double, 4>& row = weights[index / 4];
    const double chance = row[index % 4] / std::reduce(row.begin(), row.end());
    EXPECT_NEAR(share, chance, 4 * std::sqrt(chance * (1 - chance) / kDraws)) << index;
    ++index;
  }
}

TEST(PagePool, GivesOutFreePagesFirstAndThenTheEndsOfOldPrefixes) {
  PagePool pool(4, 2);
  const std::vector<TokenId> tokens = {5, 6, 7, 8, 9};
  std::vector<PageId> pages;
  for (std::size_t first = 0; first < tokens.size(); first += 2) {
    pages.push_back(pool.publish(pool.allocate(), first == 0 ? kSparePage : pages.back(),
                                 std::span(tokens).subspan(first, first < 4 ? 2 : 1)));
  }
  pool.release(pages);
  EXPECT_EQ(pool.find(std::vector<TokenId>{5, 6, 7, 1}).partial_page, pages[1]);
  EXPECT_EQ(pool.find(std::vector<TokenId>{7, 8}).tokens, 0);
  for (const int found : {5, 4, 2, 0}) {
    pool.allocate();
    EXPECT_EQ(pool.find(tokens).tokens, found);
  }
  EXPECT_EQ(pool.cached(), 0);
}

}  // namespace
}  // namespace tape::test

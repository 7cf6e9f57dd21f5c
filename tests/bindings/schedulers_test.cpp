// The scheduler's C API. tests/vm/scheduler_test.cpp has the scheduling itself.
#include <atomic>
#include <cmath>
#include <thread>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

using TokenList = std::vector<std::int32_t>;

class Schedulers : public testing::Test {
 protected:
  Engine& engine() { return engine_; }
  Program& program() { return program_; }

 private:
  static const std::vector<std::byte>& tape() {
    static const std::vector<std::byte> kTape = compile(
        TAPE_MODELS_DIR "/serve.tl", {.config = R"({"vocab_size": 50, "hidden_size": 16, "cache_mib": 0.1,
          "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1,
          "max_position_embeddings": 64})"});
    return kTape;
  }

  Engine engine_{"cpu"};
  Program program_ = engine_.load(tape());
};

TEST_F(Schedulers, RefuseWhatTheyCannotServe) {
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "models/serve.tl", [&] { engine().load(counting_tape()).schedule(); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "cache_tokens", [&] { program().schedule({.cache_tokens = 1 << 20}); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "max_running",
                     [&] { program().schedule({.step_tokens = 4, .max_running = 5}); }));
  Scheduler scheduler = program().schedule();
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "already", [&] { program().schedule(); }));
  const std::int32_t beyond = 50;
  const tape_token_bias bias{-1, 1};
  const std::vector<std::tuple<TokenList, tape_request, std::string>> cases = {
      {{}, {}, "no tokens"},
      {TokenList(64, 1), {}, "context of 64"},
      {{1}, {.max_tokens = INT64_MAX}, "context of 64"},
      {{1}, {.max_tokens = -1}, "max_tokens"},
      {{1, 50}, {}, "a token of the prompt"},
      {{1}, {.temperature = NAN}, "temperature"},
      {{1}, {.top_p = 1.5}, "top_p"},
      {{1}, {.repetition_penalty = -1}, "repetition_penalty"},
      {{1}, {.biases = &bias, .bias_count = 1}, "a token with a bias"},
      {{1}, {.stop_tokens = &beyond, .stop_count = 1}, "a stop token"},
      {{1}, {.stop_count = 1}, "'stop_tokens' is null"},
      {{1}, {.top_logprobs = 21}, "top_logprobs"}};
  for (const auto& each : cases) {
    EXPECT_TRUE(throws(TAPE_BAD_INPUT, std::get<2>(each),
                       [&] { scheduler.submit(std::get<0>(each), std::get<1>(each)); }));
  }
  EXPECT_TRUE(scheduler.step().empty());
  tape_engine_dispose(engine().handle());
  EXPECT_TRUE(throws(TAPE_BAD_HANDLE, "scheduler", [&] { scheduler.step(); }));
  EXPECT_TRUE(throws(TAPE_BAD_HANDLE, "scheduler", [&] { scheduler.cancel(1); }));
}

TEST_F(Schedulers, EndEachRequestOnceWhileOtherThreadsSubmitAndCancel) {
  constexpr std::size_t kEach = 100;
  Scheduler scheduler = program().schedule({.cache_tokens = 128});
  const auto client = [&](std::int32_t token) {
    for (std::size_t count = 0; count < kEach; ++count) {
      const std::uint64_t id =
          scheduler.submit(TokenList(1 + count % 40, token), {.max_tokens = 8, .temperature = 1});
      if (count % 4 == 0) {
        scheduler.cancel(id);
      }
      std::this_thread::yield();
    }
  };
  const std::jthread first(client, 1);
  const std::jthread second(client, 2);
  std::map<std::uint64_t, int> lengths;
  std::map<std::uint64_t, std::int32_t> finishes;
  while (finishes.size() < 2 * kEach) {
    for (const tape_event_info* event : scheduler.step()) {
      ASSERT_FALSE(finishes.contains(event->request));
      ++lengths[event->request];
      if (event->finish != TAPE_FINISH_NONE) {
        finishes[event->request] = event->finish;
        EXPECT_TRUE(event->finish == TAPE_FINISH_CANCELLED ? event->token == -1
                                                           : lengths[event->request] == 8);
      }
    }
  }
  const tape_scheduler_info info = scheduler.info();
  EXPECT_EQ(info.used_pages + info.waiting + info.running, 0);
}

}  // namespace
}  // namespace tape::test

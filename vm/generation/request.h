// What is asked of a scheduler, and what it answers.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace tape {

using TokenId = std::int32_t;
using RequestId = std::uint64_t;

/// tape.h gives the meaning of each setting.
struct Sampling {
  float temperature = 0;
  std::int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;
};

struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
  std::vector<std::pair<TokenId, float>> biases = {};
};

struct GenerationRequest {
  std::vector<TokenId> prompt;
  /// 0 is as many as the context holds.
  std::int64_t max_tokens = 0;
  Sampling sampling = {};
  Penalties penalties = {};
  std::vector<TokenId> stop_tokens = {};
  bool ignore_eos = false;
  std::int64_t top_logprobs = 0;
};

enum class Finish : std::uint8_t { NotYet, Stop, Length, Cancelled };

struct DrawnToken {
  TokenId token = -1;
  float logprob = 0;
  /// The likeliest first.
  std::vector<TokenId> top_tokens = {};
  std::vector<float> top_logprobs = {};
};

struct GenerationEvent {
  RequestId request = 0;
  /// A cancelled request's last event has no token.
  DrawnToken drawn = {};
  Finish finish = Finish::NotYet;
  /// The tokens of the prompt that were found in the cache.
  std::int64_t reused_tokens = 0;
};

/// What a tape, and the options of its scheduler, allow.
struct ServingLimits {
  std::int64_t page_size = 0;
  /// Those that requests can use.
  std::int64_t pages = 0;
  /// The most tokens of a prompt and its reply together. They always fit in the pages.
  std::int64_t context = 0;
  std::int64_t vocabulary = 0;
  std::int64_t step_tokens = 0;
  std::int64_t running = 0;
  std::int64_t top_logprobs = 0;
  std::vector<TokenId> stop_tokens = {};
};

/// Throws unless the request can be served.
void check_request(const GenerationRequest& request, const ServingLimits& limits);

}  // namespace tape

#include "vm/generation/request.h"

#include <cmath>

#include "base/error.h"

namespace tape {
namespace {

template <typename Number>
void check_setting(std::string_view name, Number value, double least, double most) {
  const auto real = static_cast<double>(value);
  if (std::isnan(real) || real < least || real > most) {
    fail(ErrorCode::BadInput, "{} must be from {} to {}, and is {}", name, least, most, value);
  }
}

}  // namespace

void check_request(const GenerationRequest& request, const ServingLimits& limits) {
  constexpr double kLarge = 1e6;
  const std::int64_t length = std::ssize(request.prompt);
  if (length == 0) {
    fail(ErrorCode::BadInput, "the prompt has no tokens");
  }
  check_setting("max_tokens", request.max_tokens, 0, HUGE_VAL);
  if (const std::int64_t reply = std::max<std::int64_t>(request.max_tokens, 1);
      reply > limits.context - length) {
    fail(ErrorCode::BadInput, "the prompt's {} tokens and {} more do not fit in the context of {}", length,
         reply, limits.context);
  }
  const auto last_token = static_cast<double>(limits.vocabulary - 1);
  for (const TokenId token : request.prompt) {
    check_setting("a token of the prompt", token, 0, last_token);
  }
  for (const TokenId token : request.stop_tokens) {
    check_setting("a stop token", token, 0, last_token);
  }
  for (const auto& [token, bias] : request.penalties.biases) {
    check_setting("a token with a bias", token, 0, last_token);
    check_setting("a bias", bias, -kLarge, kLarge);
  }
  check_setting("temperature", request.sampling.temperature, 0, kLarge);
  check_setting("top_k", request.sampling.top_k, 0, HUGE_VAL);
  check_setting("top_p", request.sampling.top_p, 0, 1);
  check_setting("min_p", request.sampling.min_p, 0, 1);
  check_setting("repetition_penalty", request.penalties.repetition, 1 / kLarge, kLarge);
  check_setting("presence_penalty", request.penalties.presence, -kLarge, kLarge);
  check_setting("frequency_penalty", request.penalties.frequency, -kLarge, kLarge);
  check_setting("top_logprobs", request.top_logprobs, 0, static_cast<double>(limits.top_logprobs));
}

}  // namespace tape

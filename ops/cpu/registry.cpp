// The CPU's kernels, fastest first.
#include <array>

#include "ops/cpu/routine.h"

namespace tape::cpu {

// A kernel's own file defines its function. This is the one line that it needs elsewhere.
// clang-format off
#define TAPE_CPU_CANDIDATES(X) \
  X("packed-gemm", propose_packed_gemm) \
  X("split-gemm", propose_split_gemm) \
  X("gemm", propose_gemm) \
  X("plain-gemm", propose_plain_gemm) \
  X("integer-gemm", propose_integer_gemm) \
  X("quantized-gemm", propose_quantized_gemm) \
  X("depthwise", propose_depthwise) \
  X("implicit-gemm", propose_implicit_gemm) \
  X("weight-gradient", propose_weight_gradient) \
  X("pooling", propose_pooling) \
  X("tiled-attention", propose_tiled_attention) \
  X("attention-gradient", propose_attention_gradient) \
  X("paged-attention", propose_paged_attention) \
  X("prefix-sum", propose_prefix_sum) \
  X("sort", propose_sort) \
  X("threshold", propose_threshold) \
  X("scatter-add", propose_scatter_add) \
  X("box-suppression", propose_box_suppression) \
  X("tiles", propose_tiles)
// clang-format on

#define TAPE_DECLARE(name, function) Proposal function(const Request& request);
TAPE_CPU_CANDIDATES(TAPE_DECLARE)  // NOLINT(readability-redundant-declaration)

std::unique_ptr<Routine> choose_routine(const Request& request, KernelChoice& choice) {
  using Candidate = CandidateOf<Request, std::unique_ptr<Routine>>;
#define TAPE_LIST(name, function) Candidate{name, function},
  static constexpr std::array kCandidates = {TAPE_CPU_CANDIDATES(TAPE_LIST)};
  return choose(std::span<const Candidate>(kCandidates), request, choice).value_or(nullptr);
}

}  // namespace tape::cpu

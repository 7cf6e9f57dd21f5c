// Fills device memory from cuRAND's Philox generator. The library loads on first use.
#pragma once

#include "ops/cuda/runtime/driver.h"

struct curandGenerator_st;

namespace tape::cuda {

class RandomGenerator {
 public:
  explicit RandomGenerator(const std::shared_ptr<Context>& context);
  void fill(CUstream stream, Placement to, std::int64_t count, const RandomDraw& draw);

 private:
  std::shared_ptr<curandGenerator_st> generator_;
};

}  // namespace tape::cuda

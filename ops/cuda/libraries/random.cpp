#include "ops/cuda/libraries/random.h"

#include <curand.h>

#include "ops/cuda/runtime/toolkit.h"

namespace tape::cuda {
namespace {

struct Curand {
  SharedLibrary library = toolkit_library("curand", std::to_string(CURAND_VER_MAJOR));
  TAPE_IMPORT(curandCreateGenerator);
  TAPE_IMPORT(curandDestroyGenerator);
  TAPE_IMPORT(curandGenerateNormal);
  TAPE_IMPORT(curandGenerateUniform);
  TAPE_IMPORT(curandSetGeneratorOffset);
  TAPE_IMPORT(curandSetGeneratorOrdering);
  TAPE_IMPORT(curandSetPseudoRandomGeneratorSeed);
  TAPE_IMPORT(curandSetStream);
};

const Curand& curand() {
  static const Curand kLibrary;
  return kLibrary;
}

void check_curand(curandStatus_t status) {
  if (status != CURAND_STATUS_SUCCESS) {
    fail(status == CURAND_STATUS_ALLOCATION_FAILED ? ErrorCode::OutOfMemory : ErrorCode::Device,
         "cuRAND failed with status {}", static_cast<int>(status));
  }
}

}  // namespace

RandomGenerator::RandomGenerator(const std::shared_ptr<Context>& context) {
  curandGenerator_t generator = nullptr;
  check_curand(curand().curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10));
  generator_ = own_exclusively(context, generator, curand().curandDestroyGenerator);
  // Only this ordering is promised to stay the same from one release to the next.
  check_curand(curand().curandSetGeneratorOrdering(generator, CURAND_ORDERING_PSEUDO_LEGACY));
}

void RandomGenerator::fill(CUstream stream, Placement to, std::int64_t count, const RandomDraw& draw) {
  auto* values = static_cast<float*>(as_pointer(address_of(to)));
  check_curand(curand().curandSetStream(generator_.get(), stream));
  check_curand(curand().curandSetPseudoRandomGeneratorSeed(generator_.get(), draw.seed));
  check_curand(curand().curandSetGeneratorOffset(generator_.get(), draw.position));
  check_curand(draw.normal ? curand().curandGenerateNormal(generator_.get(), values, count + count % 2, 0, 1)
                           : curand().curandGenerateUniform(generator_.get(), values, count));
}

}  // namespace tape::cuda

// Stand-ins for the parts of cuBLASLt and cuRAND that Tape uses, as plain loops.
#include <cublasLt.h>
#include <curand.h>

#include <cstring>
#include <numeric>

#include "ops/definitions/philox.h"
#include "tests/simulator/decoding.h"
#include "tests/simulator/stream.h"

using namespace tape::simulator;

struct curandGenerator_st {
  cudaStream_t stream = nullptr;
  std::uint64_t seed = 0;
  std::uint64_t position = 0;
};

namespace {

/// These two lie in the opaque descriptors.
struct Layout {
  Type type;
  std::uint64_t rows;
  std::uint64_t columns;
  std::int64_t leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  std::int64_t offset(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return (batch * batch_stride + column * leading + row) * type.bits / 8;
  }
  double read(const void* start, std::int64_t batch, std::int64_t row, std::int64_t column) const {
    Word word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(start) + offset(batch, row, column), type.bits / 8);
    return type.value(word);
  }
};

struct Product {
  Type scalars;
  std::array<cublasOperation_t, 2> operations{};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

Type type_of(cudaDataType_t type) {
  return {type == CUDA_R_16BF ? 'B' : 'f', type == CUDA_R_64F ? 64 : type == CUDA_R_32F ? 32 : 16};
}

template <typename Held>
Held& held_in(void* descriptor) {
  return *static_cast<Held*>(descriptor);
}

/// Column-major, with the rows of the left matrix and the columns of the right one made contiguous.
std::vector<double> lines_of(const void* start, const Layout& layout, std::int64_t batch, bool by_columns) {
  std::vector<double> lines;
  for (std::uint64_t line = 0; line < (by_columns ? layout.columns : layout.rows); ++line) {
    for (std::uint64_t step = 0; step < (by_columns ? layout.rows : layout.columns); ++step) {
      lines.push_back(by_columns ? layout.read(start, batch, step, line)
                                 : layout.read(start, batch, line, step));
    }
  }
  return lines;
}

/// `starts` are A, B and C.
void multiply(const Product& product, double beta, std::array<const void*, 3> starts,
              const std::array<Layout, 3>& layouts, void* result) {
  const Layout& out = layouts[2];
  for (std::int64_t batch = 0; batch < out.batches; ++batch) {
    const std::vector<double> left =
        lines_of(starts[0], layouts[0], batch, product.operations[0] != CUBLAS_OP_N);
    const std::vector<double> right =
        lines_of(starts[1], layouts[1], batch, product.operations[1] == CUBLAS_OP_N);
    const std::size_t depth = left.size() / out.rows;
    for (std::uint64_t index = 0; index < out.rows * out.columns; ++index) {
      const auto [row, column] = std::pair(index % out.rows, index / out.rows);
      double sum =
          std::inner_product(&left[row * depth], &left[row * depth] + depth, &right[column * depth], 0.0);
      sum += beta == 0 ? 0 : beta * out.read(starts[2], batch, row, column);
      sum += (product.epilogue & CUBLASLT_EPILOGUE_BIAS) == 0 ? 0 : out.read(product.bias, 0, row, 0);
      const Word word = out.type.word((product.epilogue & CUBLASLT_EPILOGUE_RELU) != 0 && sum < 0 ? 0 : sum);
      std::memcpy(static_cast<std::byte*>(result) + out.offset(batch, row, column), &word, out.type.bits / 8);
    }
  }
}

cublasStatus_t set_field(void* field, const void* value, std::size_t size) {
  std::memcpy(field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

curandStatus_t draw_values(curandGenerator_t generator, float* to, std::size_t count,
                           float (*draw)(std::uint64_t, std::uint64_t)) {
  const auto work = [=, state = *generator] {
    allocation_of(std::bit_cast<Word>(to), count * sizeof(float));
    for (std::size_t index = 0; index < count; ++index) {
      to[index] = draw(state.seed, state.position + index);
    }
  };
  return enqueue({{}, work, generator->stream}) == CUDA_SUCCESS ? CURAND_STATUS_SUCCESS
                                                                : CURAND_STATUS_LAUNCH_FAILURE;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  static char only;
  *handle = reinterpret_cast<cublasLtHandle_t>(&only);
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasLtGetStatusString(cublasStatus_t) { return "a kernel faulted"; }
std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, std::size_t,
                                                 cudaDataType type, std::uint64_t rows, std::uint64_t columns,
                                                 std::int64_t leading) {
  new (layout) Layout{type_of(type), rows, columns, leading};
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t which, const void* value,
                                                std::size_t size) {
  auto& held = held_in<Layout>(layout);
  return which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? set_field(&held.batches, value, size)
                                                     : set_field(&held.batch_stride, value, size);
}
cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t product, std::size_t, cublasComputeType_t,
                                               cudaDataType_t scalars) {
  new (product) Product{type_of(scalars)};
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t which, const void* value,
                                              std::size_t size) {
  auto& held = held_in<Product>(product);
  return which == CUBLASLT_MATMUL_DESC_EPILOGUE ? set_field(&held.epilogue, value, size)
         : which == CUBLASLT_MATMUL_DESC_BIAS_POINTER
             ? set_field(&held.bias, value, size)
             : set_field(&held.operations[which == CUBLASLT_MATMUL_DESC_TRANSA ? 0 : 1], value, size);
}
cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t, std::size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t, const void*,
                                                    std::size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}
// Tape's alpha is 1, and its D is laid out as C is.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void*, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t*, void*, std::size_t,
                              cudaStream_t stream) {
  const Product product = held_in<Product>(description);
  const std::array layouts = {held_in<Layout>(a_layout), held_in<Layout>(b_layout),
                              held_in<Layout>(c_layout)};
  const double weight = Layout{product.scalars, 1, 1, 1}.read(beta, 0, 0, 0);
  return enqueue({{},
                  [=] {
                    multiply(product, weight, {a, b, c}, layouts, d);
                  },
                  stream}) == CUDA_SUCCESS
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
  *generator = new curandGenerator_st;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  delete generator;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetGeneratorOrdering(curandGenerator_t, curandOrdering_t) {
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
  generator->stream = stream;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator, unsigned long long seed) {
  generator->seed = seed;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetGeneratorOffset(curandGenerator_t generator, unsigned long long position) {
  generator->position = position;
  return CURAND_STATUS_SUCCESS;
}
curandStatus_t curandGenerateUniform(curandGenerator_t generator, float* to, std::size_t count) {
  return draw_values(generator, to, count, tape::uniform_draw);
}
curandStatus_t curandGenerateNormal(curandGenerator_t generator, float* to, std::size_t count, float, float) {
  return draw_values(generator, to, count, tape::normal_draw);
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

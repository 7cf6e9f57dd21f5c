#include "ops/cuda/libraries/blas.h"

#include <cublasLt.h>

#include <algorithm>
#include <numeric>

#include "ops/cuda/runtime/toolkit.h"

namespace tape::cuda {
namespace {

struct CublasLt {
  SharedLibrary library = toolkit_library("cublasLt", std::to_string(CUBLAS_VER_MAJOR));
  TAPE_IMPORT(cublasLtCreate);
  TAPE_IMPORT(cublasLtDestroy);
  TAPE_IMPORT(cublasLtGetStatusString);
  TAPE_IMPORT(cublasLtGetVersion);
  TAPE_IMPORT(cublasLtMatmul);
  TAPE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TAPE_IMPORT(cublasLtMatmulDescInit_internal);
  TAPE_IMPORT(cublasLtMatmulDescSetAttribute);
  TAPE_IMPORT(cublasLtMatmulPreferenceInit_internal);
  TAPE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TAPE_IMPORT(cublasLtMatrixLayoutInit_internal);
  TAPE_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

const CublasLt& lt() {
  static const CublasLt kLibrary;
  return kLibrary;
}

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::OutOfMemory : ErrorCode::Device,
         "cuBLASLt failed: {}", lt().cublasLtGetStatusString(status));
  }
}

constexpr std::uint64_t kMaxWorkspace = 32U << 20U;
constexpr std::int64_t kMaxExtent = std::numeric_limits<std::int32_t>::max();
constexpr Bytes kBufferAlignment = 16;

cudaDataType_t library_type(DType type) {
  switch (type) {
    case DType::F64: return CUDA_R_64F;
    case DType::F16: return CUDA_R_16F;
    case DType::BF16: return CUDA_R_16BF;
    default: return CUDA_R_32F;
  }
}

/// Where an operand starts.
struct Start {
  BufferId buffer = 0;
  Bytes offset = 0;

  Start() = default;
  Start(const View& view, const Block& block)
      : buffer(view.buffer),
        offset(view.offset.evaluate(block.symbols) * bytes_of(block.buffers[view.buffer].type)) {}

  std::uint32_t alignment() const { return static_cast<std::uint32_t>(std::gcd(offset, kBufferAlignment)); }
  void* in(const Bindings& bindings) const {
    return as_pointer(address_of(bindings.buffers[buffer]) + offset);
  }
};

/// The library is column-major, so it sees each row-major matrix as its transpose, and computes
/// product' = right' * left'.
struct Layout {
  cublasLtMatrixLayoutOpaque_t descriptor{};
  cublasOperation_t operation = CUBLAS_OP_N;

  static std::optional<Layout> of(const View& view, const Block& block) {
    Shape shape = evaluate(view.shape, block.symbols);
    Shape strides = evaluate(view.strides, block.symbols);
    const auto by_rows = [&] {
      return (shape[2] == 1 || strides[2] == 1) && (shape[1] == 1 || strides[1] >= shape[2]);
    };
    Layout layout;
    if (!by_rows()) {
      layout.operation = CUBLAS_OP_T;
      std::swap(shape[1], shape[2]);
      std::swap(strides[1], strides[2]);
    }
    const std::int64_t leading = shape[1] == 1 ? shape[2] : strides[1];
    if (!by_rows() || count_of(shape) == 0 || strides[0] < 0 ||
        std::max({shape[0], shape[1], leading}) > kMaxExtent) {
      return std::nullopt;
    }
    check_blas(lt().cublasLtMatrixLayoutInit_internal(&layout.descriptor, sizeof layout.descriptor,
                                                      library_type(block.buffers[view.buffer].type), shape[2],
                                                      shape[1], leading));
    if (shape[0] > 1) {
      layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(shape[0]));
      layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides[0]);
    }
    return layout;
  }

  template <typename Value>
  void set(cublasLtMatrixLayoutAttribute_t attribute, Value value) {
    check_blas(lt().cublasLtMatrixLayoutSetAttribute(&descriptor, attribute, &value, sizeof value));
  }
};

class MatmulLauncher final : public Launcher {
 public:
  MatmulLauncher(cublasLtHandle_t handle, std::array<Layout, 3> layouts, const Matmul& matmul,
                 const LibraryEpilogue& epilogue, const Block& block, bool tf32)
      : handle_(handle),
        layouts_(layouts),
        starts_{Start(matmul.right, block), Start(matmul.left, block),
                Start(epilogue.residual.value_or(epilogue.result), block), Start(epilogue.result, block)} {
    const DType type = block.buffers[matmul.product.buffer].type;
    const cublasComputeType_t compute = type == DType::F64           ? CUBLAS_COMPUTE_64F
                                        : type == DType::F32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                     : CUBLAS_COMPUTE_32F;
    check_blas(lt().cublasLtMatmulDescInit_internal(&operation_, sizeof operation_, compute,
                                                    library_type(compute_type(type))));
    set(CUBLASLT_MATMUL_DESC_TRANSA, layouts_[0].operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, layouts_[1].operation);
    if (epilogue.bias) {
      bias_ = Start(*epilogue.bias, block);
      // The choice of algorithm looks only at this pointer's alignment.
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<std::uint64_t>(bias_->alignment()));
      set(CUBLASLT_MATMUL_DESC_EPILOGUE,
          epilogue.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    } else if (epilogue.relu) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
    }
    Scalar::of(compute_type(type), 1).store(alpha_.data());
    Scalar::of(compute_type(type), epilogue.residual ? 1 : 0).store(beta_.data());
  }

  bool choose_algorithm() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check_blas(lt().cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(lt().cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    // The other schemes join split sums in the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, starts_[0].alignment());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, starts_[1].alignment());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, starts_[2].alignment());
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, starts_[3].alignment());
    int found = 0;
    const cublasStatus_t status = lt().cublasLtMatmulAlgoGetHeuristic(
        handle_, &operation_, &layouts_[0].descriptor, &layouts_[1].descriptor, &layouts_[2].descriptor,
        &layouts_[2].descriptor, &preference, 1, &choice_, &found);
    return status == CUBLAS_STATUS_SUCCESS && found == 1;
  }

  Bytes workspace() const override { return static_cast<Bytes>(choice_.workspaceSize); }

  void bind(const Bindings& bindings, Placement workspace) override {
    std::ranges::transform(starts_, pointers_.begin(),
                           [&](const Start& start) { return start.in(bindings); });
    workspace_ = as_pointer(address_of(workspace));
    if (bias_) {
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_->in(bindings));
    }
  }

  void enqueue(CUstream stream) override {
    check_blas(lt().cublasLtMatmul(handle_, &operation_, alpha_.data(), pointers_[0], &layouts_[0].descriptor,
                                   pointers_[1], &layouts_[1].descriptor, beta_.data(), pointers_[2],
                                   &layouts_[2].descriptor, pointers_[3], &layouts_[2].descriptor,
                                   &choice_.algo, workspace_, choice_.workspaceSize, stream));
  }

 private:
  template <typename Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check_blas(lt().cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof(Value)));
  }

  cublasLtHandle_t handle_;
  /// The library's A, B and C; D is laid out as C is.
  std::array<Layout, 3> layouts_;
  std::array<Start, 4> starts_;
  std::array<void*, 4> pointers_{};
  std::optional<Start> bias_;
  void* workspace_ = nullptr;
  alignas(8) std::array<std::byte, 8> alpha_{};
  alignas(8) std::array<std::byte, 8> beta_{};
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::string Blas::version() const { return handle_ ? version_text(lt().cublasLtGetVersion()) : ""; }

LauncherOrDeclined Blas::prepare(const Matmul& matmul, const LibraryEpilogue& epilogue, const Block& block) {
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    check_blas(lt().cublasLtCreate(&handle));
    handle_ = own_exclusively(context_, handle, lt().cublasLtDestroy);
  }
  const std::optional<Layout> right = Layout::of(matmul.right, block);
  const std::optional<Layout> left = Layout::of(matmul.left, block);
  const std::optional<Layout> product = Layout::of(matmul.product, block);
  const bool bias_aligned = !epilogue.bias || Start(*epilogue.bias, block).alignment() == kBufferAlignment;
  if (!right || !left || !product || product->operation != CUBLAS_OP_N) {
    return decline("an operand is empty, or neither its rows nor its columns are contiguous");
  }
  if (!bias_aligned) {
    return decline("the bias is not aligned to 16 bytes");
  }
  auto launcher = std::make_unique<MatmulLauncher>(handle_.get(), std::array{*right, *left, *product}, matmul,
                                                   epilogue, block, tf32_);
  if (!launcher->choose_algorithm()) {
    return decline("it has no algorithm for these sizes");
  }
  return {std::move(launcher)};
}

}  // namespace tape::cuda

#include "ops/cuda/libraries/cudnn_graph.h"

#include <cudnn_frontend.h>

#include "ops/cuda/runtime/toolkit.h"
#include "ops/definitions/composites/layers/attention.h"
#include "ops/definitions/composites/layers/convolution.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace tape::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr std::int64_t kMaxWorkspace = std::int64_t{2} << 30;

/// Compiling a kernel for one size takes about a second, which smaller problems would not win back.
constexpr std::int64_t kScoresWorthAKernel = 1 << 23;

struct Functions {
  // cuDNN and its front end look for these by name alone, which fails if their folder is not on the search
  // path.
  SharedLibrary runtime = toolkit_library("cudart", std::to_string(CUDA_VERSION / 1000));
  SharedLibrary blas = toolkit_library("cublasLt", std::to_string(CUDA_VERSION / 1000));
  SharedLibrary library = toolkit_library("cudnn", std::to_string(CUDNN_MAJOR));
  TAPE_IMPORT(cudnnCreate);
  TAPE_IMPORT(cudnnDestroy);
  TAPE_IMPORT(cudnnGetCudartVersion);
  TAPE_IMPORT(cudnnGetVersion);
  TAPE_IMPORT(cudnnSetStream);

  Functions() { fe::cudnn_dlhandle = library.handle(); }
};

const Functions& cudnn() {
  static const Functions kFunctions;
  return kFunctions;
}

fe::DataType_t data_type(DType type) {
  switch (type) {
    case DType::F64: return fe::DataType_t::DOUBLE;
    case DType::F16: return fe::DataType_t::HALF;
    case DType::BF16: return fe::DataType_t::BFLOAT16;
    default: return fe::DataType_t::FLOAT;
  }
}

/// The library's axes, among the tape's.
using AxisOrder = std::array<std::size_t, 4>;
constexpr AxisOrder kAsGiven = {0, 1, 2, 3};
constexpr AxisOrder kChannelsSecond = {0, 3, 1, 2};
constexpr AxisOrder kHeadsSecond = {0, 2, 1, 3};

/// A tensor's id in the graph is its number in the problem, plus 1.
class Graph final : public CudnnGraph {
 public:
  Graph(CudnnProblem problem, Owned<cudnnHandle_t> handle)
      : problem_(std::move(problem)), handle_(std::move(handle)) {
    const DType type = problem_.tensors[0].type;
    graph_.set_io_data_type(data_type(type))
        .set_intermediate_data_type(data_type(compute_type(type)))
        .set_compute_data_type(data_type(compute_type(type)));
    if (!is_attention(problem_.name)) {
      add_convolution();
    } else if (problem_.name == kAttention) {
      add_attention();
    } else {
      add_attention_gradient();
    }
  }

  fe::error_t build(int architecture, bool tf32, const std::shared_ptr<fe::KernelCache>& shared_kernels) {
    using Note = fe::NumericalNote_t;
    graph_.set_sm_version(architecture);
    if (shared_kernels) {
      graph_.set_dynamic_shape_enabled(true).set_kernel_cache(shared_kernels);
    }
    fe::error_t outcome = graph_.validate();
    outcome = outcome.is_bad() ? outcome : graph_.build_operation_graph(handle_.get());
    outcome = outcome.is_bad() ? outcome
                               : graph_.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    if (outcome.is_bad()) {
      return outcome;
    }
    graph_.deselect_numeric_notes({Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                                   Note::REDUCED_PRECISION_REDUCTION, Note::FFT, Note::WINOGRAD});
    if (problem_.tensors[0].type == DType::F32 && !tf32) {
      graph_.deselect_numeric_notes({Note::TENSOR_CORE});
    }
    if (!is_attention(problem_.name)) {
      graph_.deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
    }
    graph_.deselect_workspace_greater_than(kMaxWorkspace);
    outcome = graph_.check_support();
    outcome = outcome.is_bad() ? outcome : graph_.build_plans();
    return outcome.is_bad() ? outcome : graph_.get_workspace_size(workspace_);
  }

  Bytes workspace() const override { return workspace_; }

  void execute(CUstream stream, std::span<void* const> pointers, void* workspace) override {
    std::unordered_map<std::int64_t, void*> by_id;
    for (void* pointer : pointers) {
      by_id.emplace(by_id.size() + 1, pointer);
    }
    cudnn().cudnnSetStream(handle_.get(), stream);
    fe::error_t outcome = graph_.execute(handle_.get(), by_id, workspace);
    if (outcome.is_bad()) {
      fail(ErrorCode::Device, "cuDNN failed: {}", outcome.get_message());
    }
  }

 private:
  void describe(fe::graph::Tensor_attributes& tensor, std::size_t number, const AxisOrder& order) const {
    const CudnnTensor& own = problem_.tensors[number];
    Shape shape = own.shape;
    Shape strides = own.strides;
    // An axis that does not move may have any stride on the tape, and the library wants that of a packed
    // tensor.
    for (std::int64_t axis = 3, reach = 1; axis >= 0; --axis) {
      shape[axis] = order == kAsGiven && strides[axis] == 0 ? 1 : shape[axis];
      strides[axis] = shape[axis] == 1 ? reach : strides[axis];
      reach = std::max(reach, shape[axis] * strides[axis]);
    }
    const auto ordered = [&](const Shape& values) {
      return Shape{values[order[0]], values[order[1]], values[order[2]], values[order[3]]};
    };
    tensor.set_uid(static_cast<std::int64_t>(number) + 1)
        .set_dim(ordered(shape))
        .set_stride(ordered(strides))
        .set_data_type(data_type(own.type));
  }

  Tensor input(std::size_t number, const AxisOrder& order) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, number, order);
    return graph_.tensor(tensor);
  }

  void output(const Tensor& tensor, std::size_t number, const AxisOrder& order) const {
    describe(tensor->set_output(true), number, order);
  }

  template <typename Attributes>
  Attributes sliding() const {
    const ConvolutionSettings settings = ConvolutionSettings::of(problem_.attributes);
    const auto pair = [](const std::array<std::int64_t, 2>& values) { return Shape{values[0], values[1]}; };
    return Attributes()
        .set_stride(pair(settings.strides))
        .set_padding(pair(settings.paddings))
        .set_dilation(pair(settings.dilations));
  }

  void add_convolution() {
    const Tensor first = input(0, kChannelsSecond);
    const Tensor second = input(1, kChannelsSecond);
    output(problem_.name == kConvolution
               ? graph_.conv_fprop(first, second, sliding<fe::graph::Conv_fprop_attributes>())
           : problem_.name == kConvolutionInputGradient
               ? graph_.conv_dgrad(first, second, sliding<fe::graph::Conv_dgrad_attributes>())
               : graph_.conv_wgrad(first, second, sliding<fe::graph::Conv_wgrad_attributes>()),
           2, kChannelsSecond);
  }

  template <typename Attributes>
  Attributes attending(const AttentionSettings& settings) {
    Attributes attributes;
    attributes.set_attn_scale(static_cast<float>(settings.scale));
    if (settings.bias) {
      attributes.set_bias(input(*settings.bias, kAsGiven));
    }
    if (settings.causal) {
      attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT).set_diagonal_band_right_bound(0);
    }
    return attributes;
  }

  void add_attention() {
    const AttentionSettings settings = AttentionSettings::of(problem_.attributes);
    const bool has_logsumexp = problem_.tensors.size() == settings.inputs + 2;
    const auto [result, logsumexp] =
        graph_.sdpa(input(0, kHeadsSecond), input(1, kHeadsSecond), input(2, kHeadsSecond),
                    attending<fe::graph::SDPA_attributes>(settings).set_generate_stats(has_logsumexp));
    output(result, settings.inputs, kHeadsSecond);
    if (has_logsumexp) {
      output(logsumexp, settings.inputs + 1, kAsGiven);
    }
  }

  void add_attention_gradient() {
    const AttentionSettings settings = AttentionSettings::of(problem_.attributes);
    const std::size_t own = settings.inputs;
    const std::array gradients = graph_.sdpa_backward(
        input(0, kHeadsSecond), input(1, kHeadsSecond), input(2, kHeadsSecond), input(own, kHeadsSecond),
        input(own + 2, kHeadsSecond), input(own + 1, kAsGiven),
        attending<fe::graph::SDPA_backward_attributes>(settings).set_deterministic_algorithm(true));
    for (std::size_t which = 0; which < gradients.size(); ++which) {
      output(gradients[which], own + 3 + which, kHeadsSecond);
    }
  }

  CudnnProblem problem_;
  Owned<cudnnHandle_t> handle_;
  fe::graph::Graph graph_;
  std::int64_t workspace_ = 0;
};

/// Versions 9.14 and 9.19 misread a bias that repeats along the queries. Version 9.14 also reaches out of
/// bounds unless the lengths fill its tiles.
bool gets_gradient_wrong(const CudnnProblem& attention) {
  const std::int64_t queries = attention.tensors[0].shape[1];
  const std::int64_t keys = attention.tensors[1].shape[1];
  const auto bias = AttentionSettings::of(attention.attributes).bias;
  return (bias && (attention.tensors[*bias].strides[2] == 0 || attention.tensors[*bias].strides[3] == 0)) ||
         (cudnn().cudnnGetVersion() < 91900 && (queries % 128 != 0 || keys % 128 != 0));
}

class Library final : public CudnnLibrary {
 public:
  Library(Owned<cudnnHandle_t> handle, std::shared_ptr<Context> context, bool tf32)
      : handle_(std::move(handle)), context_(std::move(context)), tf32_(tf32) {}

  std::string version() const override { return version_text(cudnn().cudnnGetVersion()); }

  GraphOrDeclined plan(const CudnnProblem& problem) override {
    if (!is_attention(problem.name)) {
      return built(problem, nullptr);
    }
    const Shape& queries = problem.tensors[0].shape;
    const std::int64_t keys = problem.tensors[1].shape[1];
    if (problem.name == kAttentionGradient && gets_gradient_wrong(problem)) {
      return decline("version {} gets this gradient wrong", version());
    }
    if (problem.sizes_vary) {
      GraphOrDeclined graph = built(problem, kernels_for(problem));
      if (graph || queries[0] * queries[1] * queries[2] * keys < kScoresWorthAKernel) {
        return graph;
      }
    }
    return built(problem, nullptr);
  }

 private:
  GraphOrDeclined built(const CudnnProblem& problem, const std::shared_ptr<fe::KernelCache>& kernels) const
      try {
    const Owned<Graph*> graph =
        own_exclusively(context_, new Graph(problem, handle_), std::default_delete<Graph>());
    fe::error_t outcome = graph->build(context_->architecture(), tf32_, kernels);
    if (outcome.is_bad()) {
      return decline("it has no engine whose results repeat: {}", outcome.get_message());
    }
    return {graph};
  } catch (const std::runtime_error& error) {
    // The front end throws for what this version of the library lacks, and if it finds two CUDA runtimes.
    return decline("its front end failed: {}", error.what());
  }

  /// Attention's kernels are compiled when they are planned, so problems that differ only in their batch and
  /// lengths share them, where the library can.
  std::shared_ptr<fe::KernelCache> kernels_for(CudnnProblem problem) {
    for (CudnnTensor& tensor : problem.tensors) {
      tensor = {tensor.type, {}, {}};
    }
    return kernels_.try_emplace(problem, std::make_shared<fe::KernelCache>()).first->second;
  }

  Owned<cudnnHandle_t> handle_;
  std::shared_ptr<Context> context_;
  bool tf32_;
  std::map<CudnnProblem, std::shared_ptr<fe::KernelCache>> kernels_;
};

}  // namespace

OrDeclined<std::shared_ptr<CudnnLibrary>> CudnnLibrary::open(const std::shared_ptr<Context>& context,
                                                             bool tf32) try {
  if (const std::size_t runtime = cudnn().cudnnGetCudartVersion() / 1000; runtime != CUDA_VERSION / 1000) {
    return decline("it was built for CUDA {}, and Tape for CUDA {}", runtime, CUDA_VERSION / 1000);
  }
  cudnnHandle_t handle = nullptr;
  if (const cudnnStatus_t status = cudnn().cudnnCreate(&handle); status != CUDNN_STATUS_SUCCESS) {
    return decline("it failed to start, with status {}", static_cast<int>(status));
  }
  return {std::make_shared<Library>(own_exclusively(context, handle, cudnn().cudnnDestroy), context, tf32)};
} catch (const Error& error) {
  return Declined{error.what()};
}

}  // namespace tape::cuda

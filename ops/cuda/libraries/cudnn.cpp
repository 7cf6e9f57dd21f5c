#include "ops/cuda/libraries/cudnn.h"

#include <algorithm>
#include <utility>

#include "ops/cuda/libraries/cudnn_graph.h"
#include "ops/definitions/composites/attention.h"
#include "ops/definitions/composites/convolution.h"

namespace tape::cuda {

std::string lengths_source() {
  return
#include "lengths.cuh.inc"
      ;
}

#ifndef TAPE_HAS_CUDNN

std::unique_ptr<Launcher> Cudnn::prepare(const Composite& /*composite*/, const Block& /*block*/) {
  return nullptr;
}
std::string Cudnn::version() const { return ""; }

#else

namespace {

constexpr std::size_t kMaxCudnnPlans = 1024;

class CudnnLauncher final : public Launcher {
 public:
  CudnnLauncher(std::shared_ptr<CudnnGraph> graph, const Composite& composite, const Block& block,
                Context& context)
      : graph_(std::move(graph)) {
    for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
      for (const View& view : *list) {
        starts_.emplace_back(view.buffer,
                             view.offset.evaluate(block.symbols) * bytes_of(block.buffers[view.buffer].type));
      }
    }
    lengths_ = is_attention(composite.name) ? AttentionSettings::of(composite).lengths : std::nullopt;
    if (lengths_) {
      const Sizes sizes = {composite.inputs[*lengths_].strides[0], composite.inputs[0].shape[0],
                           composite.inputs[0].shape[1], composite.inputs[1].shape[1]};
      const Shape values = evaluate(sizes, block.symbols);
      clamp_ = context.load_kernels({lengths_source()})[0];
      clamp_values_ = {0, values[0], 0, 0, values[1], values[2], values[3]};
      counts_bytes_ = aligned_size(values[1] * 4);
    }
  }

  Bytes workspace() const override { return 2 * counts_bytes_ + graph_->workspace(); }

  void bind(const Bindings& bindings, Placement workspace) override {
    pointers_.clear();
    for (const auto& [buffer, offset] : starts_) {
      pointers_.push_back(as_pointer(address_of(bindings.buffers[buffer]) + offset));
    }
    workspace_ = as_pointer(address_of(workspace) + 2 * counts_bytes_);
    if (lengths_) {
      pointers_.push_back(as_pointer(address_of(workspace)));
      clamp_values_[0] = std::bit_cast<std::int64_t>(
          std::exchange(pointers_[*lengths_], as_pointer(address_of(workspace) + counts_bytes_)));
      clamp_values_[2] = std::bit_cast<std::int64_t>(pointers_.back());
      clamp_values_[3] = std::bit_cast<std::int64_t>(pointers_[*lengths_]);
    }
  }

  void enqueue(CUstream stream) override {
    if (lengths_) {
      std::array<void*, 7> arguments{};
      std::ranges::transform(clamp_values_, arguments.begin(), [](std::int64_t& value) { return &value; });
      check(driver().cuLaunchKernel(clamp_, 1, 1, 1, 128, 1, 1, 0, stream, arguments.data(), nullptr),
            "launch a kernel");
    }
    graph_->execute(stream, pointers_, workspace_);
  }

 private:
  std::shared_ptr<CudnnGraph> graph_;
  std::vector<std::pair<BufferId, Bytes> > starts_;
  std::vector<void*> pointers_;
  void* workspace_ = nullptr;
  std::optional<std::size_t> lengths_;
  CUfunction clamp_ = nullptr;
  std::array<std::int64_t, 7> clamp_values_{};
  Bytes counts_bytes_ = 0;
};

/// Generated kernels do better with one query, and cuDNN leaves the gradients of unseen keys unwritten.
bool suits_the_library(const CudnnProblem& problem) {
  if (!is_attention(problem.name)) {
    return true;
  }
  const bool has_lengths = AttentionSettings::of(problem.attributes).lengths.has_value();
  return is_narrow_float(problem.tensors[0].type) && problem.tensors[0].shape[1] > 1 &&
         !(has_lengths && problem.name == kAttentionGradient);
}

std::optional<CudnnProblem> problem_of(const Composite& composite, const Block& block) {
  if (!is_attention(composite.name) && !is_convolution(composite.name)) {
    return std::nullopt;
  }
  CudnnProblem problem{composite.name, composite.attributes, {}, false};
  for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
    for (const View& view : *list) {
      const DType type = block.buffers[view.buffer].type;
      const CudnnTensor& tensor = problem.tensors.emplace_back(
          CudnnTensor{type, evaluate(view.shape, block.symbols), evaluate(view.strides, block.symbols)});
      const bool aligned = !is_float(type) || view.offset.evaluate(block.symbols) * bytes_of(type) % 16 == 0;
      if (!aligned || count_of(tensor.shape) == 0 || std::ranges::min(tensor.strides) < 0) {
        return std::nullopt;
      }
      problem.sizes_vary = problem.sizes_vary || !is_static(view.shape);
    }
  }
  return suits_the_library(problem) ? std::optional(problem) : std::nullopt;
}

}  // namespace

struct Cudnn::Plans {
  /// Null if the library is absent.
  std::shared_ptr<CudnnLibrary> library;
  std::map<CudnnProblem, std::shared_ptr<CudnnGraph> > graphs = {};
};

std::string Cudnn::version() const { return plans_ && plans_->library ? plans_->library->version() : ""; }

std::unique_ptr<Launcher> Cudnn::prepare(const Composite& composite, const Block& block) {
  const std::optional<CudnnProblem> problem = options_.cudnn ? problem_of(composite, block) : std::nullopt;
  if (!problem) {
    return nullptr;
  }
  const Context::Scope scope(*context_);
  if (!plans_) {
    plans_ = std::make_shared<Plans>(Plans{CudnnLibrary::open(context_, options_.tf32)});
  }
  if (plans_->library && !plans_->graphs.contains(*problem)) {
    if (plans_->graphs.size() == kMaxCudnnPlans) {
      plans_->graphs.clear();
    }
    plans_->graphs.emplace(*problem, plans_->library->plan(*problem));
  }
  const std::shared_ptr<CudnnGraph> graph = plans_->library ? plans_->graphs.at(*problem) : nullptr;
  return graph ? std::make_unique<CudnnLauncher>(graph, composite, block, *context_) : nullptr;
}

#endif

}  // namespace tape::cuda

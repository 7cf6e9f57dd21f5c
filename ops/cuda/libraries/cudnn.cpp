#include "ops/cuda/libraries/cudnn.h"

#include <algorithm>
#include <utility>

#include "ops/cuda/libraries/cudnn_graph.h"
#include "ops/definitions/composites/layers/attention.h"
#include "ops/definitions/composites/layers/convolution.h"

namespace tape::cuda {

std::optional<Declined> Cudnn::never_takes(const Composite& composite, const Block& block, bool enabled) {
  if (!is_attention(composite.name) && !is_convolution(composite.name)) {
    return Declined();
  }
  const auto is_regular = [&](const View& view) {
    const DType type = block.buffers[view.buffer].type;
    const bool aligned = !is_float(type) || view.offset.evaluate(block.symbols) * bytes_of(type) % 16 == 0;
    return aligned && count_of(evaluate(view.shape, block.symbols)) > 0;
  };
  const bool regular =
      std::ranges::all_of(composite.inputs, is_regular) && std::ranges::all_of(composite.outputs, is_regular);
  std::optional<Declined> unmet = first_unmet(
      {{enabled, "it is turned off"}, {regular, "a tensor is empty, or not aligned to 16 bytes"}});
  if (unmet || is_convolution(composite.name)) {
    return unmet;
  }
  const View& queries = composite.inputs[0];
  return first_unmet({
      {is_narrow_float(block.buffers[queries.buffer].type), "the type is not f16 or bf16"},
      {!AttentionSettings::of(composite).noise && AttentionSettings::of(composite).window == 0,
       "it has dropout or a window"},
      {queries.shape[1].evaluate(block.symbols) > 1, "generated kernels are faster for one query"},
      {!AttentionSettings::of(composite).lengths,
       "it reads values past a length, where an inf would spoil the result"},
  });
}

#ifndef TAPE_HAS_CUDNN

LauncherOrDeclined Cudnn::prepare(const Composite& composite, const Block& block) {
  return never_takes(composite, block, options_.cudnn).value_or(decline("this build has no cuDNN"));
}
std::string Cudnn::version() const { return ""; }

#else

namespace {

constexpr std::size_t kMaxCudnnPlans = 1024;

class CudnnLauncher final : public Launcher {
 public:
  CudnnLauncher(std::shared_ptr<CudnnGraph> graph, const Composite& composite, const Block& block)
      : graph_(std::move(graph)) {
    for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
      for (const View& view : *list) {
        starts_.emplace_back(view.buffer,
                             view.offset.evaluate(block.symbols) * bytes_of(block.buffers[view.buffer].type));
      }
    }
  }

  Bytes workspace() const override { return graph_->workspace(); }

  void bind(const Bindings& bindings, Placement workspace) override {
    pointers_.clear();
    for (const auto& [buffer, offset] : starts_) {
      pointers_.push_back(as_pointer(address_of(bindings.buffers[buffer]) + offset));
    }
    workspace_ = as_pointer(address_of(workspace));
  }

  void enqueue(CUstream stream) override { graph_->execute(stream, pointers_, workspace_); }

 private:
  std::shared_ptr<CudnnGraph> graph_;
  std::vector<std::pair<BufferId, Bytes> > starts_;
  std::vector<void*> pointers_;
  void* workspace_ = nullptr;
};

CudnnProblem problem_of(const Composite& composite, const Block& block) {
  CudnnProblem problem{composite.name, composite.attributes, {}, false};
  for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
    for (const View& view : *list) {
      problem.tensors.push_back({block.buffers[view.buffer].type, evaluate(view.shape, block.symbols),
                                 evaluate(view.strides, block.symbols)});
      problem.sizes_vary = problem.sizes_vary || !is_static(view.shape);
    }
  }
  return problem;
}

}  // namespace

struct Cudnn::Plans {
  OrDeclined<std::shared_ptr<CudnnLibrary> > library;
  std::map<CudnnProblem, GraphOrDeclined> graphs = {};
};

std::string Cudnn::version() const { return plans_ && plans_->library ? (*plans_->library)->version() : ""; }

LauncherOrDeclined Cudnn::prepare(const Composite& composite, const Block& block) {
  if (std::optional<Declined> declined = never_takes(composite, block, options_.cudnn)) {
    return *declined;
  }
  const Context::Scope scope(*context_);
  if (!plans_) {
    plans_ = std::make_shared<Plans>(Plans{CudnnLibrary::open(context_, options_.tf32)});
  }
  if (!plans_->library) {
    return plans_->library.declined();
  }
  const CudnnProblem problem = problem_of(composite, block);
  if (!plans_->graphs.contains(problem)) {
    if (plans_->graphs.size() == kMaxCudnnPlans) {
      plans_->graphs.clear();
    }
    plans_->graphs.emplace(problem, (*plans_->library)->plan(problem));
  }
  const GraphOrDeclined& graph = plans_->graphs.at(problem);
  if (!graph) {
    return graph.declined();
  }
  return {std::make_unique<CudnnLauncher>(*graph, composite, block)};
}

#endif

}  // namespace tape::cuda

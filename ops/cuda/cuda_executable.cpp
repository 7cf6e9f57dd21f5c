#include "ops/cuda/cuda_executable.h"

#include <algorithm>

#include "ops/cuda/decode_attention.h"
#include "ops/cuda/kernel_launcher.h"
#include "ops/cuda/user_module.h"
#include "ops/dependencies.h"
#include "ops/fallbacks.h"
#include "ops/kernel_analysis.h"
#include "ops/vector_product.h"

namespace tape::cuda {
namespace {

constexpr std::uint32_t kLanes = 6;
/// A step that touches less than this takes only a few microseconds, mostly waiting.
constexpr Bytes kSmallStepBytes = 8 << 20;

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Block& block, Resources& resources) : resources_(resources) {
    const Context::Scope scope(*resources_.context);
    for (const Command& command : block.commands) {
      add(command, block);
      ++commands_;
    }
    KernelLauncher::load(kernels_, *resources_.context);
    if (resources_.options.graphs) {
      assign_lanes(steps_, traits_, block.buffers, kLanes);
    }
  }

  std::span<const Step> steps() const override { return steps_; }

  Rebinding bind(const Bindings& bindings) override {
    const Context::Scope scope(*resources_.context);
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      launchers_[step]->bind(bindings, bindings.workspaces[step]);
    }
    if (!resources_.options.graphs || bindings.joined) {
      return Rebinding::InPlace;
    }
    const Owned<CUgraph> recorded = record();
    CUgraphExecUpdateResultInfo outcome{};
    if (graph_ && driver().cuGraphExecUpdate(graph_.get(), recorded.get(), &outcome) == CUDA_SUCCESS) {
      return Rebinding::InPlace;
    }
    graph_ = instantiate(resources_.context, recorded.get());
    return Rebinding::Rebuilt;
  }

  void* native_handle() const override { return graph_.get(); }

  void upload() override {
    const Context::Scope scope(*resources_.context);
    if (graph_) {
      check(driver().cuGraphUpload(graph_.get(), resources_.stream), "upload a graph");
    }
  }

  void launch() override {
    const Context::Scope scope(*resources_.context);
    if (graph_) {
      check(driver().cuGraphLaunch(graph_.get(), resources_.stream), "launch a graph");
      return;
    }
    for (const std::unique_ptr<Launcher>& launcher : launchers_) {
      launcher->enqueue(resources_.stream);
    }
  }

  /// The events are nodes of a graph, so the host's time to launch stays out of the figures.
  std::vector<double> profile() override {
    const Context::Scope scope(*resources_.context);
    std::vector<Owned<CUevent>> marks(steps_.size() + 1);
    std::ranges::generate(marks, [&] { return record_event(resources_.context, resources_.stream, true); });
    const Owned<CUgraph> recorded = record([&] {
      for (std::size_t index = 0; index < marks.size(); ++index) {
        check(driver().cuEventRecordWithFlags(marks[index].get(), resources_.lanes[0].get(),
                                              CU_EVENT_RECORD_EXTERNAL),
              "record a graph");
        if (index < steps_.size()) {
          launchers_[index]->enqueue(resources_.lanes[0].get());
        }
      }
    });
    const Owned<CUgraphExec> graph = instantiate(resources_.context, recorded.get());
    check(driver().cuGraphUpload(graph.get(), resources_.stream), "upload a graph");
    check(driver().cuGraphLaunch(graph.get(), resources_.stream), "launch a graph");
    std::vector<double> times;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      times.push_back(microseconds_between(marks[index].get(), marks[index + 1].get()));
    }
    return times;
  }

  Owned<CUgraph> record() {
    return record([&] { enqueue_on_lanes(); });
  }

  Owned<CUgraph> record(const std::function<void()>& enqueue) {
    const std::lock_guard lock(recording_mutex());
    while (resources_.lanes.size() < kLanes) {
      resources_.lanes.push_back(create_stream(resources_.context));
    }
    CUstream origin = resources_.lanes[0].get();
    check(driver().cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED), "record a graph");
    CUgraph graph = nullptr;
    try {
      enqueue();
    } catch (...) {
      if (driver().cuStreamEndCapture(origin, &graph) == CUDA_SUCCESS) {
        driver().cuGraphDestroy(graph);
      }
      resources_.lanes.clear();
      throw;
    }
    check(driver().cuStreamEndCapture(origin, &graph), "record a graph");
    return own(resources_.context, graph, driver().cuGraphDestroy);
  }

 private:
  void add_step(std::unique_ptr<Launcher> launcher, const Accesses& accesses, bool faults,
                const Block& block) {
    Bytes touched = 0;
    for (const std::vector<BufferId>* set : {&accesses.reads, &accesses.writes}) {
      for (const BufferId id : *set) {
        touched += std::min(kSmallStepBytes, bytes_of(block.buffers[id].type,
                                                      evaluate(block.buffers[id].shape, block.symbols)));
      }
    }
    steps_.push_back({accesses, launcher->workspace(), 0, {}, commands_});
    traits_.push_back({faults, touched < kSmallStepBytes});
    launchers_.push_back(std::move(launcher));
  }

  void add_kernel(const Kernel& kernel, const Block& block) {
    auto launcher = std::make_unique<KernelLauncher>(kernel, block, resources_.context->limits());
    kernels_.push_back(launcher.get());
    add_step(std::move(launcher), accesses_of(kernel), can_fault(kernel), block);
  }

  bool add_folded(const Matmul& matmul, const Block& block) {
    const std::optional<LibraryEpilogue> epilogue = match_epilogue(matmul, block);
    std::unique_ptr<Launcher> launcher =
        epilogue ? resources_.blas.prepare(matmul, *epilogue, block) : nullptr;
    if (!launcher) {
      return false;
    }
    Accesses accesses = accesses_of(Matmul{matmul.left, matmul.right, matmul.product, {}, matmul.epilogue});
    std::erase(accesses.reads, matmul.product.buffer);
    std::erase(accesses.writes, matmul.product.buffer);
    add_step(std::move(launcher), accesses, false, block);
    return true;
  }

  void add(const Command& command, const Block& block) {
    if (const auto* call = std::get_if<Call>(&command.operation)) {
      add_step(user_launcher(*call, block), command.accesses, false, block);
      return;
    }
    if (const auto* composite = std::get_if<Composite>(&command.operation)) {
      add_step(is_decode_attention(*composite, block)
                   ? decode_attention(*composite, block, *resources_.context)
                   : resources_.cudnn.prepare(*composite, block),
               command.accesses, false, block);
      return;
    }
    const auto* matmul = std::get_if<Matmul>(&command.operation);
    if (matmul == nullptr) {
      add_kernel(std::get<Kernel>(command.operation), block);
      return;
    }
    if (matmul->prologue) {
      add_kernel(*matmul->prologue, block);
    }
    if (const std::optional<Kernel> whole = vector_product(*matmul, block)) {
      add_kernel(*whole, block);
      return;
    }
    if (add_folded(*matmul, block)) {
      return;
    }
    if (std::unique_ptr<Launcher> launcher = resources_.blas.prepare(*matmul, {matmul->product}, block)) {
      add_step(std::move(launcher), accesses_of(Matmul{matmul->left, matmul->right, matmul->product}), false,
               block);
    } else {
      add_kernel(product_as_kernel(*matmul, block.buffers[matmul->product.buffer].type), block);
    }
    if (matmul->epilogue) {
      add_kernel(*matmul->epilogue, block);
    }
  }

  Owned<CUevent> mark(CUstream stream) const { return record_event(resources_.context, stream); }

  static void wait(CUstream stream, const Owned<CUevent>& event) {
    check(driver().cuStreamWaitEvent(stream, event.get(), 0), "record a graph");
  }

  void enqueue_on_lanes() {
    const std::vector<Owned<CUstream>>& lanes = resources_.lanes;
    const Owned<CUevent> start = mark(lanes[0].get());
    for (const Owned<CUstream>& lane : std::span(lanes).subspan(1)) {
      wait(lane.get(), start);
    }
    std::vector<Owned<CUevent>> ends;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      CUstream lane = lanes[steps_[index].lane].get();
      for (const std::uint32_t earlier : steps_[index].waits) {
        wait(lane, ends[earlier]);
      }
      launchers_[index]->enqueue(lane);
      ends.push_back(mark(lane));
    }
    for (const Owned<CUstream>& lane : std::span(lanes).subspan(1)) {
      wait(lanes[0].get(), mark(lane.get()));
    }
  }

  Resources& resources_;
  std::uint32_t commands_ = 0;
  std::vector<Step> steps_;
  std::vector<StepTraits> traits_;
  std::vector<std::unique_ptr<Launcher>> launchers_;
  std::vector<KernelLauncher*> kernels_;
  Owned<CUgraphExec> graph_;
};

}  // namespace

Resources::Resources(std::shared_ptr<Context> opened, const DeviceOptions& chosen)
    : context(std::move(opened)),
      options(chosen),
      own_stream(create_stream(context)),
      blas(context, chosen.tf32),
      cudnn(context, chosen) {}

Owned<CUgraph> record_block(Executable& block) { return static_cast<CudaExecutable&>(block).record(); }

std::unique_ptr<Executable> prepare_block(const Block& block, Resources& resources) {
  return std::make_unique<CudaExecutable>(block, resources);
}

}  // namespace tape::cuda

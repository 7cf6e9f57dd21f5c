#include "ops/cuda/graphs/cuda_executable.h"

#include <algorithm>

#include "ops/cuda/graphs/user_module.h"
#include "ops/cuda/planning/step_plan.h"

namespace tape::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Block& block, Resources& resources) : resources_(resources) {
    const Context::Scope scope(*resources_.context);
    PlannedSteps planned = plan_steps(block, resources.target(), resources, resources.options.graphs);
    if (std::ranges::count(planned.choices, "", &KernelChoice::kernel) > 0) {
      fail(ErrorCode::Internal, "a block holds a command that no CUDA kernel takes");
    }
    steps_ = std::move(planned.steps);
    launchers_ = std::move(planned.launchers);
    load_kernels();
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
          launchers_[index]->enqueue_alone(resources_.lanes[0].get());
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
    // A library loads a kernel when it first launches it.
    const auto quiet = quiet_device();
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
  void load_kernels() {
    std::vector<std::string> sources;
    std::vector<std::size_t> starts;
    for (const std::unique_ptr<Launcher>& launcher : launchers_) {
      starts.push_back(sources.size());
      std::ranges::move(launcher->take_sources(), std::back_inserter(sources));
    }
    const std::vector<CUfunction> functions = resources_.context->load_kernels(sources);
    for (std::size_t step = 0; step < launchers_.size(); ++step) {
      launchers_[step]->use_functions(std::span(functions).subspan(starts[step]));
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
    std::map<std::size_t, Owned<CUevent>> ends;
    for (const Step& step : steps_) {
      std::ranges::for_each(step.waits, [&](std::uint32_t awaited) { ends.try_emplace(awaited); });
    }
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      CUstream lane = lanes[steps_[index].lane].get();
      for (const std::uint32_t earlier : steps_[index].waits) {
        wait(lane, ends[earlier]);
      }
      launchers_[index]->enqueue(lane);
      if (ends.contains(index)) {
        ends[index] = mark(lane);
      }
    }
    for (const Owned<CUstream>& lane : std::span(lanes).subspan(1)) {
      wait(lanes[0].get(), mark(lane.get()));
    }
  }

  Resources& resources_;
  std::vector<Step> steps_;
  std::vector<std::unique_ptr<Launcher>> launchers_;
  Owned<CUgraphExec> graph_;
};

}  // namespace

Resources::Resources(std::shared_ptr<Context> opened, const DeviceOptions& chosen)
    : context(std::move(opened)),
      options(chosen),
      own_stream(create_stream(context)),
      blas_library(context, chosen.tf32),
      cudnn_library(context, chosen) {}

LauncherOrDeclined Resources::nccl(const Composite& collective, const Block& block) {
  return ranks ? LauncherOrDeclined(ranks->prepare(collective, block)) : decline("the engine has no ranks");
}

LauncherOrDeclined Resources::user_kernel(const Call& call, const Block& block) {
  return user_launcher(call, block);
}

Owned<CUgraph> record_block(Executable& block) { return static_cast<CudaExecutable&>(block).record(); }

std::unique_ptr<Executable> prepare_block(const Block& block, Resources& resources) {
  return std::make_unique<CudaExecutable>(block, resources);
}

}  // namespace tape::cuda

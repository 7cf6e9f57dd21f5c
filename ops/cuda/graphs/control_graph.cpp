#include "ops/cuda/graphs/control_graph.h"

#include <algorithm>

#include "ops/cuda/runtime/device_source.h"

namespace tape::cuda {
namespace {

class ControlGraph final : public Executable {
 public:
  ControlGraph(const ControlFlow& flow, Resources& resources) : resources_(resources) {
    const Context::Scope scope(*resources_.context);
    reader_ = resources_.context->load_kernels({condition_source()})[0];
    CUgraph whole = nullptr;
    check(driver().cuGraphCreate(&whole, 0), "create a graph");
    const Owned<CUgraph> owner = own(resources_.context, whole, driver().cuGraphDestroy);
    Chain chain{whole};
    add(flow.steps, flow, chain);
    graph_ = instantiate(resources_.context, whole);
  }

  std::span<const Step> steps() const override { return {}; }
  Rebinding bind(const Bindings& /*bindings*/) override { return Rebinding::Unchanged; }
  void* native_handle() const override { return graph_.get(); }

  void upload() override {
    const Context::Scope scope(*resources_.context);
    check(driver().cuGraphUpload(graph_.get(), resources_.stream), "upload a graph");
  }

  void launch() override {
    const Context::Scope scope(*resources_.context);
    check(driver().cuGraphLaunch(graph_.get(), resources_.stream), "launch a graph");
  }

 private:
  using Handle = CUgraphConditionalHandle;

  /// A graph in which each node follows the last.
  struct Chain {
    CUgraph graph;
    CUgraphNode last = nullptr;

    void add(CUgraphNodeParams& node) {
      CUgraphNode before = last;
      check(driver().cuGraphAddNode_v2(&last, graph, before == nullptr ? nullptr : &before, nullptr,
                                       before == nullptr ? 0 : 1, &node),
            "add a node to a graph");
    }
  };

  Handle new_handle(const Chain& chain) const {
    Handle handle = 0;
    check(driver().cuGraphConditionalHandleCreate(&handle, chain.graph, resources_.context->handle(), 0, 0),
          "create a condition");
    return handle;
  }

  void read_condition(const ControlStep& step, const ControlFlow& flow, std::array<Handle, 2> handles,
                      Chain& chain) const {
    std::array<std::uint64_t, 5> values = {handles[0], handles[1], address_of(step.condition),
                                           address_of(flow.fault),
                                           step.loops ? std::bit_cast<std::uint64_t>(flow.cancelled) : 0};
    std::array<void*, 5> arguments{};
    std::ranges::transform(values, arguments.begin(), [](std::uint64_t& value) { return &value; });
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_KERNEL;
    node.kernel = {reader_, 1, 1, 1, 1, 1, 1, 0, arguments.data(), nullptr, nullptr, nullptr};
    chain.add(node);
  }

  /// Gives the node's body.
  Chain add_conditional(Handle handle, bool loops, Chain& chain) const {
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    node.conditional = {handle, loops ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF, 1, nullptr,
                        resources_.context->handle()};
    chain.add(node);
    return {node.conditional.phGraph_out[0]};
  }

  void add_control(const ControlStep& step, const ControlFlow& flow, Chain& chain) const {
    const std::array<Handle, 2> handles = {step.loops || !step.body.empty() ? new_handle(chain) : 0,
                                           step.alternative.empty() ? 0 : new_handle(chain)};
    read_condition(step, flow, handles, chain);
    for (std::size_t which = 0; which < handles.size(); ++which) {
      if (handles[which] != 0) {
        Chain inner = add_conditional(handles[which], step.loops, chain);
        add(which == 0 ? step.body : step.alternative, flow, inner);
        if (step.loops) {
          read_condition(step, flow, handles, inner);
        }
      }
    }
  }

  void add(const std::vector<ControlStep>& steps, const ControlFlow& flow, Chain& chain) const {
    for (const ControlStep& step : steps) {
      if (step.run == nullptr) {
        add_control(step, flow, chain);
        continue;
      }
      const Owned<CUgraph> recorded = record_block(*step.run);
      CUgraphNodeParams node{};
      node.type = CU_GRAPH_NODE_TYPE_GRAPH;
      node.graph.graph = recorded.get();
      chain.add(node);
    }
  }

  Resources& resources_;
  CUfunction reader_ = nullptr;
  Owned<CUgraphExec> graph_;
};

}  // namespace

std::string condition_source() { return std::string(device_source("condition.cuh")); }

std::unique_ptr<Executable> join_control(const ControlFlow& flow, Resources& resources) {
  try {
    return resources.options.graphs ? std::make_unique<ControlGraph>(flow, resources) : nullptr;
  } catch (const Error& error) {
    // A library may record a kind of node that a conditional body cannot hold. The host then reads the
    // conditions.
    if (error.code() != ErrorCode::Device) {
      throw;
    }
    return nullptr;
  }
}

}  // namespace tape::cuda

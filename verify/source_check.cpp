#include "verify/source_check.h"

#include <algorithm>

#include "compiler/graph/builder.h"
#include "verify/compare.h"
#include "verify/reference/reference.h"
#include "vm/running/program.h"

namespace tape {
namespace {

using compiler::GraphFunction;

DType widest(DType type) { return is_float(type) ? DType::F64 : type; }

GraphFunction in_f64(GraphFunction function) {
  std::ranges::for_each(function.inputs, [](Buffer& input) { input.type = widest(input.type); });
  std::ranges::for_each(function.graph.data,
                        [](HostTensor& data) { data = data.converted(widest(data.type())); });
  return compiler::rewritten(function, [](compiler::Graph& graph, compiler::Node node) {
    if (node.op == compiler::Op::Random) {
      const compiler::Value draws = graph.add(std::move(node));
      return graph.add({compiler::Op::Cast, DType::F64, draws.shape(), {draws.id()}});
    }
    if (node.function == Opcode::Bitcast) {
      const compiler::Value bits =
          compiler::bitcast(compiler::cast(graph.at(node.inputs[0]), node.value.type), node.type);
      return compiler::cast(bits, widest(node.type));
    }
    node.type = widest(node.type);
    node.value.type = widest(node.value.type);
    std::ranges::for_each(node.results,
                          [](compiler::TensorType& result) { result.type = widest(result.type); });
    std::ranges::for_each(node.bodies,
                          [](auto& body) { body = std::make_shared<const GraphFunction>(in_f64(*body)); });
    return graph.add(std::move(node));
  });
}

/// In f64 rounding all but vanishes, so a pass that changes a result stands out.
class PassFinder {
 public:
  PassFinder(const Source& source, FunctionId function, const SymbolValues& symbols, NamedTensors start,
             Engine& cpu)
      : model_(source.model),
        options_{source.options.fuse, {}, true, source.options.passes},
        function_(function),
        symbols_(symbols),
        start_(std::move(start)),
        cpu_(cpu.device().sibling()) {
    std::ranges::transform(model_.functions, model_.functions.begin(),
                           [](const GraphFunction& each) { return in_f64(each); });
    for (Buffer& variable : model_.variables) {
      variable.type = widest(variable.type);
      variable.fill = {FillKind::Value};
    }
    std::ranges::for_each(
        start_, [](auto& entry) { entry.second = entry.second.converted(widest(entry.second.type())); });
    expected_ = reference_of(model_.functions[function], 0);
  }

  std::string run() {
    if (agrees(compiled(options_.fuse))) {
      return "";
    }
    GraphFunction function = model_.functions[function_];
    for (const compiler::Pass& pass : options_.passes) {
      function = pass.run(function);
      if (!agrees(reference_of(function, 0))) {
        return pass.name;
      }
    }
    return agrees(compiled(false)) ? "fusion" : "lowering";
  }

 private:
  NamedTensors reference_of(const GraphFunction& function, std::uint64_t jitter) const {
    return compiler::evaluate_reference(model_, function, symbols_, start_, jitter);
  }

  NamedTensors compiled(bool fuse) {
    options_.fuse = fuse;
    Program program(cpu_, compiler::compile(model_, options_), start_);
    NamedTensors results = program.run(function_, start_);
    results.merge(program.read_persistent());
    return results;
  }

  bool agrees(NamedTensors results) const {
    // A pass drops an update that changes nothing.
    results.insert(start_.begin(), start_.end());
    return unexplained(
               results, expected_, [](const std::string& /*name*/) { return 1e-9; },
               [&](std::uint64_t trial) { return reference_of(model_.functions[function_], trial); })
        .empty();
  }

  compiler::Model model_;
  compiler::CompileOptions options_;
  FunctionId function_;
  const SymbolValues& symbols_;
  NamedTensors start_;
  Engine cpu_;
  NamedTensors expected_;
};

}  // namespace

SourceCheck check_source(const Source& source, FunctionId function, const SymbolValues& symbols,
                         const NamedTensors& start, const NamedTensors& actual, const Tolerances& tolerances,
                         Engine& cpu) {
  const auto reference = [&](std::uint64_t jitter) {
    return compiler::evaluate_reference(source.model, source.model.functions.at(function), symbols, start,
                                        jitter);
  };
  SourceCheck check{reference(0)};
  bool doubted = false;
  check.wrong = unexplained(
      actual, check.reference, [&](const std::string& name) { return tolerances.l2_of(name); },
      [&](std::uint64_t trial) {
        doubted = true;
        return reference(trial);
      });
  check.faulty_pass = doubted ? PassFinder(source, function, symbols, start, cpu).run() : "";
  return check;
}

}  // namespace tape

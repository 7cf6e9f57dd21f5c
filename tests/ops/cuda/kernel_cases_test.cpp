#include "tests/ops/kernel_cases.h"

#include <set>

#include "tests/ops/cuda/gpu_planning.h"

namespace tape::test {
namespace {

class CudaKernelCase : public testing::TestWithParam<KernelCase> {};

TEST_P(CudaKernelCase, IsPlannedForItsKernelAndCompiles) {
  const Tape tape = compiler::compile(GetParam().model());
  cuda::AbsentGpu gpu(Planning().target, true, false);
  std::vector<std::string> sources;
  int composites = 0;
  for (const Command& command : tape.functions[0].commands) {
    if (std::holds_alternative<Composite>(command.operation)) {
      const cuda::PlannedSteps planned = gpu.plan({tape.buffers, {}, {command}});
      EXPECT_EQ(planned.choices.at(0).kernel, GetParam().kernel);
      // The others differ little, and compiling takes long.
      if (composites++ == 0 || std::get<Composite>(command.operation).name.ends_with("gradient")) {
        add_sources(planned, sources);
      }
    }
  }
  EXPECT_GT(composites, 0);
  expect_compiles(sources);
}

TEST_P(CudaKernelCase, AgreesWithTheCpuAndRepeats) {
  std::unique_ptr<Device> device = open_back_end("cuda");
  if (!device) {
    GTEST_SKIP();
  }
  const compiler::Model model = GetParam().model();
  const Tape tape = compiler::compile(model);
  const NamedTensors inputs = KernelCase::sample_inputs(model);
  Engine gpu(std::move(device));
  Engine cpu(open_back_end("cpu"));
  Program program(gpu, tape);
  const NamedTensors outputs = run_poisoned(gpu, program, inputs);
  GetParam().expect_agreement(outputs, Program(cpu, tape).run(0, inputs));
  for (const auto& [name, again] : program.run(0, inputs)) {
    EXPECT_TRUE(same_bits(again, outputs.at(name))) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CudaKernelCase, testing::ValuesIn(kernel_cases()));

TEST(CudaPlan, BothDirectionsOfALayerShareALaunch) {
  const Tape tape = compile_source(R"(w = param(randn(2, 768, 256))
    export fn f(x: f32[100, 32, 256]) -> (y, z) {
      sweeps = [_sweeper("gru", linear(x, w[back]), w[back] * 2, none, [zeros(32, 256)], back == 1) for back in range(2)]
      y, z = [sweep()[1] for sweep in sweeps] })");
  const Function& function = tape.functions[0];
  for (const char* gpu : {"sm_86", "sm_90"}) {
    const cuda::PlannedSteps planned = plan_of(function.commands, tape, {}, Planning(gpu, true));
    EXPECT_TRUE(std::ranges::includes(planned.steps.back().accesses.writes, function.outputs)) << gpu;
  }
}

TEST(CudaPlan, TheStepsOfAnUnrolledLayerShareTheirSources) {
  const Tape tape = compile_source(R"(import nn
    net = nn.LSTM(64, 1024, dtype = f16)
    export fn f(x: f16[100, 64, 64]) -> (y) { y = grad(sum(square(net(x)[0])), x) })");
  const std::vector<std::string> sources = sources_of(tape, {}, Planning("sm_90", true));
  EXPECT_GT(sources.size(), 200U);
  EXPECT_LT(std::set(sources.begin(), sources.end()).size(), 30U);
}

}  // namespace
}  // namespace tape::test

// Tests that need the CUDA Toolkit. Those that are not crossed with a back end need no GPU.
#include <cuda.h>
#include <curand.h>

#include "compiler/frontends/front_end.h"
#include "ops/cuda/graphs/control_graph.h"
#include "ops/cuda/libraries/library_epilogue.h"
#include "ops/cuda/rings/ring_source.h"
#include "ops/cuda/runtime/cuda_dialect.h"
#include "ops/cuda/runtime/kernel_compiler.h"
#include "ops/cuda/runtime/toolkit.h"
#include "tests/ops/cuda/gpu_planning.h"
#include "tests/ops/op_cases.h"
#include "vm/rings/ring_function.h"

namespace tape::test {
namespace {

class Nvrtc : public testing::TestWithParam<OpCase> {};

TEST_P(Nvrtc, CompilesEveryKernel) {
  std::vector<std::string> sources;
  for (const DType type : GetParam().dtypes()) {
    std::ranges::move(sources_of(compiler::compile(GetParam().model(type)), op_case_symbols()),
                      std::back_inserter(sources));
  }
  expect_compiles(sources);
}

INSTANTIATE_TEST_SUITE_P(Each, Nvrtc, testing::ValuesIn(op_cases()),
                         [](const auto& each) { return each.param.name; });

TEST(CudaKernels, TrainingDrawsAndWideIndicesCompileForOldAndNewGpus) {
  const Tape mlp = compile_source(std::string(mlp_source()));
  const Tape other =
      compile_source("export fn f(x: bf16[4194305, 512]) -> y { y = softmax(x + randn(512, dtype = bf16)) }");
  for (const char* gpu : {"sm_75", "sm_90"}) {
    const Planning generated(gpu, false, true);
    std::vector<std::string> sources = sources_of(mlp, {128}, generated);
    std::ranges::move(sources_of(mlp, {1}, Planning(gpu, true, true)), std::back_inserter(sources));
    std::ranges::move(sources_of(other, {}, generated), std::back_inserter(sources));
    expect_compiles(sources, generated.target.gpu.architecture);
  }
}

TEST(CudaKernels, RingsCompileForOneBlockAndForMany) {
  const Engine engine(open_back_end("cpu"));
  for (const int width : {24, 400}) {
    const Tape tape = compile_source(fmt::format(R"(
      w = param(randn({0}, {0}))
      total = state(zeros({0}))
      export fn f(x: f32[1, {0}], i: i64) -> y {{
        y = x
        while y[0, i] < 5 {{ y = softmax(linear(y, w)) + (y if i > 1 else y @ w) }}
        total += y[0]
      }})",
                                                 width));
    const Expansion steps = ring_steps(engine, tape, 0, {});
    const RingFunction ring{{steps.buffers, {}, steps.commands},
                            message_of(tape.functions[0].inputs, steps.buffers),
                            message_of(tape.functions[0].outputs, steps.buffers),
                            {},
                            {}};
    const cuda::Subkernel kernel = cuda::ring_source(ring, Planning().target, 227 << 10, {}).kernel;
    EXPECT_EQ(kernel.groups > 1, width == 400);
    EXPECT_NE(cuda::compile_user_source("ring.cu", kernel.source, width == 24 ? 75 : 90, false)
                  .ptx.find(cuda::kRingEntry),
              std::string::npos);
  }
}

TEST(CudaKernels, TheConditionOfALoopCompiles) { expect_compiles({cuda::condition_source()}); }

TEST(CudaKernels, AHundredPromptLengthsNeedAtMostTenVariantsOfEach) {
  const Tape tape = compiler::compile(
      compiler::trace_file(model_path("llama.tl"), {{{"num_hidden_layers", "1"}, {"precision", "bf16"}}}));
  for (const Command& command : tape.functions[tape.function_named("prefill")].commands) {
    std::map<std::size_t, std::set<std::string>> variants;
    for (std::int64_t length = 1; length <= 2048; length += length < 50 ? 1 : 39) {
      std::vector<std::string> sources;
      add_sources(plan_of({command}, tape, {1, length}, Planning("sm_90", true)), sources);
      for (std::size_t index = 0; index < sources.size(); ++index) {
        variants[index].insert(sources[index]);
      }
    }
    for (const auto& entry : variants) {
      EXPECT_LE(entry.second.size(), 10U) << to_string(tape.locations[command.location]);
    }
  }
}

TEST(CudaKernels, AHundredLengthsNeedFewVariants) {
  const Tape tape = compile_source("dim n <= 4096\nexport fn f(x: f16[12, n, n]) -> y { y = softmax(x) }");
  std::set<std::vector<std::string>> variants;
  for (std::int64_t length = 1; length <= 100; ++length) {
    variants.insert(sources_of(tape, {length}));
  }
  EXPECT_LE(variants.size(), 8U);
}

std::size_t launches_of(const std::string& model, const std::map<std::string, std::string>& settings,
                        const std::string& function, const SymbolValues& symbols) {
  const Tape tape =
      compiler::compile(compiler::trace_file(model_path(model), {{settings.begin(), settings.end()}}));
  return plan_of(tape.functions[tape.function_named(function)].commands, tape, symbols,
                 Planning("sm_90", true))
      .steps.size();
}

TEST(CudaPlan, OnlyWhatNeedsACollectiveWaitsForIt) {
  const std::vector<Buffer> buffers(4);
  std::vector<Step> steps = {{{{}, {0}}}, {{{0}, {1}}}, {{{0}, {2}}}, {{{1, 2}, {3}}}};
  assign_lanes(steps, std::vector<StepTraits>{{}, {.background = true}, {}, {}}, buffers, cuda::kLanes);
  EXPECT_EQ(
      join(steps, " ", [](const Step& step) { return fmt::format("{}[{}]", step.lane, join(step.waits)); }),
      "0[] 5[0] 0[] 0[1]");
}

TEST(CudaPlan, OnlyNeighboursThatStreamOverlapAmongLargeSteps) {
  const std::vector<Buffer> buffers(5);
  std::vector<Step> steps = {{{{}, {0}}}, {{{}, {1}}}, {{{}, {2}}}, {{{}, {3}}}, {{{}, {4}}}};
  const StepTraits streams{.streams = true};
  assign_lanes(steps, std::vector<StepTraits>{{}, streams, streams, streams, {}}, buffers, cuda::kLanes);
  EXPECT_EQ(
      join(steps, " ", [](const Step& step) { return fmt::format("{}[{}]", step.lane, join(step.waits)); }),
      "0[] 0[] 1[0] 0[] 0[2]");
}

TEST(CudaPlan, ALargeProductTakesItsActivation) {
  const auto launches = [](const std::string& body, int depth, const char* gpu = "sm_90") {
    const Tape tape = compile_source(fmt::format(
        "export fn f(x: bf16[8192, {0}], w: bf16[4096, {0}]) -> (y, z) {{ p = linear(x, w); {1} }}", depth,
        body));
    return plan_of(tape.functions[0].commands, tape, {}, Planning(gpu, true)).steps.size();
  };
  EXPECT_EQ(launches("y, z = gelu(p), sigmoid(p)", 768), 1U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 768), 1U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 2048), 2U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 768, "sm_75"), 2U);
}

TEST(CudaPlan, ALayerTakesFewLaunches) {
  const auto layer = [](const std::string& model, const std::string& layers, const std::string& function) {
    const auto launches = [&](const std::string& count) {
      return launches_of(model, {{layers, count}, {"precision", "bf16"}}, function, {1, 128});
    };
    return launches("3") - launches("2");
  };
  EXPECT_EQ(layer("llama.tl", "num_hidden_layers", "decode"), 5U);
  EXPECT_EQ(layer("gpt2.tl", "n_layer", "decode"), 5U);
  EXPECT_EQ(layer("bert.tl", "num_hidden_layers", "encode_unpadded"), 7U);
}

TEST(CudaKernels, OnlyEpiloguesThatTheLibraryHasAreFolded) {
  const auto folded = [](const std::string& expression) {
    const Tape tape = compile_source(
        "export fn f(x: f32[8, 8], b: f32[8], h: f16[8]) -> y { p = x @ x; y = " + expression + " }");
    const auto epilogue = cuda::match_epilogue(std::get<Matmul>(tape.functions[0].commands.back().operation),
                                               {tape.buffers, {}, {}});
    return epilogue ? fmt::format("{:d}{:d}{:d}", epilogue->bias.has_value(), epilogue->residual.has_value(),
                                  epilogue->relu)
                    : "none";
  };
  EXPECT_EQ(folded("p + b"), "100");
  EXPECT_EQ(folded("relu(x + (p + b))"), "111");
  EXPECT_EQ(folded("x + p"), "010");
  EXPECT_EQ(folded("p + f32(h)"), "100");
  for (const char* other :
       {"p + b[:, none]", "p + x.T", "p.T + b", "p + p", "p * b", "relu(p) + b", "f16(p + b)"}) {
    EXPECT_EQ(folded(other), "none") << other;
  }
}

/// cuRAND's host generator, which needs no GPU.
struct HostCurand {
  SharedLibrary library = cuda::toolkit_library("curand", std::to_string(CURAND_VER_MAJOR));
  TAPE_IMPORT(curandCreateGeneratorHost);
  TAPE_IMPORT(curandDestroyGenerator);
  TAPE_IMPORT(curandGenerateNormal);
  TAPE_IMPORT(curandGenerateUniform);
  TAPE_IMPORT(curandSetPseudoRandomGeneratorSeed);

  std::vector<float> stream(std::uint64_t seed, std::size_t count, bool normal) const {
    curandGenerator_t generator = nullptr;
    std::vector<float> values(count);
    EXPECT_EQ(curandCreateGeneratorHost(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10), CURAND_STATUS_SUCCESS);
    curandSetPseudoRandomGeneratorSeed(generator, seed);
    EXPECT_EQ(normal ? curandGenerateNormal(generator, values.data(), count, 0, 1)
                     : curandGenerateUniform(generator, values.data(), count),
              CURAND_STATUS_SUCCESS);
    curandDestroyGenerator(generator);
    return values;
  }
};

class RandomStream : public BackEndTest {
 protected:
  /// Two first values and two replays of a kernel take consecutive words. Together they pass 2 * 262,144,
  /// so they see cuRAND's counter step.
  void expect_curands(bool normal, float tolerance) {
    constexpr std::uint64_t kSeed = 0x123456789abcdef;
    const std::unique_ptr<Engine> seeded = another_engine({}, kSeed);
    Program program(*seeded, compile_source(fmt::format("a = state({0}(1001))\nb = state({0}(3, 100001))\n"
                                                        "export fn f() -> y {{ y = {0}(7, 20001) }}",
                                                        normal ? "randn" : "rand")));
    const std::vector<float> expected = HostCurand().stream(kSeed, 600000, normal);
    std::int64_t word = 0;
    for (const HostTensor& draws : {seeded->store().read("a"), seeded->store().read("b"),
                                    program.run(0, {}).at("y"), program.run(0, {}).at("y")}) {
      for (std::int64_t index = 0; index < draws.count(); ++index) {
        ASSERT_NEAR(draws.at(index).as<float>(), expected.at(word + index), tolerance)
            << "word " << word << " + " << index;
      }
      word += (draws.count() + 3) / 4 * 4;
    }
  }
};

TEST_P(RandomStream, UniformsEqualCurandsBitForBit) { expect_curands(false, 0); }

/// On a GPU cuRAND uses the fast sine, whose error of up to 2^-20 is scaled by a radius of up to 6.7.
TEST_P(RandomStream, NormalsEqualCurandsToRounding) { expect_curands(true, 1e-5F); }

TAPE_ON_EACH_BACK_END(RandomStream);

}  // namespace
}  // namespace tape::test

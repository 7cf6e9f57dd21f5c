// Tests that need the CUDA Toolkit. Those that are not crossed with a back end need no GPU.
#include <cuda.h>
#include <curand.h>

#include "compiler/frontends/front_end.h"
#include "ops/cuda/graphs/control_graph.h"
#include "ops/cuda/libraries/cudnn.h"
#include "ops/cuda/planning/step_plan.h"
#include "ops/cuda/rings/ring_source.h"
#include "ops/cuda/runtime/cuda_dialect.h"
#include "ops/cuda/runtime/kernel_compiler.h"
#include "ops/cuda/runtime/toolkit.h"
#include "tests/ops/op_cases.h"
#include "verify/compare.h"
#include "vm/rings/ring_function.h"

namespace tape::test {
namespace {

constexpr cuda::Target kH100 = {{132, 1024}, 90};
constexpr cuda::Target kH100WithTf32 = {kH100.limits, 90, true};
constexpr cuda::Target kT4 = {{40, 1024}, 75};

class StandInLibrary final : public cuda::Launcher {
 public:
  Bytes workspace() const override { return 0; }
  void bind(const Bindings& /*bindings*/, Placement /*workspace*/) override {}
  void enqueue(CUstream /*stream*/) override {}
};

/// Without a library, every product is generated.
struct Planning {
  cuda::Target target = kH100;
  bool has_library = false;
};

/// Puts what branches, loops and composites that are not generated hold in their place.
void add_straight(const Commands& commands, Block& block, const cuda::Target& target) {
  for (const Command& command : commands) {
    const auto* composite = std::get_if<Composite>(&command.operation);
    if (bodies_of(command.operation).empty() ||
        (composite != nullptr && cuda::is_generated(*composite, block, target))) {
      block.commands.push_back(command);
      continue;
    }
    for (const Commands* body : bodies_of(command.operation)) {
      add_straight(*body, block, target);
    }
  }
}

cuda::PlannedSteps plan_of(const Commands& commands, const Tape& tape, const SymbolValues& symbols,
                           const Planning& planning) {
  Block block{tape.buffers, symbols, {}};
  add_straight(commands, block, planning.target);
  const auto product = [&](const Matmul&, const cuda::LibraryEpilogue&) {
    return planning.has_library ? std::make_unique<StandInLibrary>() : nullptr;
  };
  return cuda::plan_steps(block, planning.target, {product, {}, {}}, true);
}

void add_sources(const cuda::PlannedSteps& planned, std::vector<std::string>& sources) {
  for (const auto& launcher : planned.launchers) {
    std::ranges::move(launcher->take_sources(), std::back_inserter(sources));
  }
}

std::vector<std::string> sources_of(const Tape& tape, const SymbolValues& symbols,
                                    const Planning& planning = {}) {
  std::vector<std::string> sources;
  for (const Function& function : tape.functions) {
    if (!function.stands_for) {
      add_sources(plan_of(function.commands, tape, symbols, planning), sources);
    }
  }
  return sources;
}

/// One compilation takes them all, each in a namespace of its own, which saves reading the prelude each time.
void expect_compiles(const std::vector<std::string>& sources, int architecture = 90) {
  std::string whole;
  for (int number = 0; const std::string& source : std::set(sources.begin(), sources.end())) {
    whole += fmt::format("namespace unit{0} {{\n#define {1} entry{0}\n{2}#undef {1}\n}}\n", number++,
                         cuda::kEntryName, source);
  }
  EXPECT_TRUE(cuda::compile_kernels({whole}, architecture, DiskCache()).at(0).starts_with("\177ELF"));
}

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
  for (const cuda::Target& target : {kT4, kH100WithTf32}) {
    std::vector<std::string> sources = sources_of(mlp, {128}, {target});
    std::ranges::move(sources_of(mlp, {1}, {target, true}), std::back_inserter(sources));
    std::ranges::move(sources_of(other, {}, {target}), std::back_inserter(sources));
    expect_compiles(sources, target.architecture);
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
    const cuda::Part kernel = cuda::ring_source(ring, kH100, 227 << 10, {}).kernel;
    EXPECT_EQ(kernel.groups > 1, width == 400);
    EXPECT_NE(cuda::compile_user_source("ring.cu", kernel.source, width == 24 ? 75 : 90, false)
                  .ptx.find(cuda::kRingEntry),
              std::string::npos);
  }
}

TEST(CudaKernels, TheFixedOnesCompile) {
  expect_compiles({cuda::lengths_source()});
  expect_compiles({cuda::condition_source()});
}

TEST(CudaKernels, AHundredPromptLengthsNeedAtMostEightVariantsOfEach) {
  const Tape tape = compiler::compile(
      compiler::trace_file(model_path("llama.tl"), {{{"num_hidden_layers", "1"}, {"precision", "bf16"}}}));
  for (const Command& command : tape.functions[tape.function_named("prefill")].commands) {
    std::map<std::size_t, std::set<std::string>> variants;
    for (std::int64_t length = 1; length <= 2048; length += length < 50 ? 1 : 39) {
      std::vector<std::string> sources;
      add_sources(plan_of({command}, tape, {1, length}, {kH100, true}), sources);
      for (std::size_t index = 0; index < sources.size(); ++index) {
        variants[index].insert(sources[index]);
      }
    }
    for (const auto& entry : variants) {
      EXPECT_LE(entry.second.size(), 8U) << to_string(tape.locations[command.location]);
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
  return plan_of(tape.functions[tape.function_named(function)].commands, tape, symbols, {kH100, true})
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
  const auto launches = [](const std::string& body, int depth, const cuda::Target& target = kH100) {
    const Tape tape = compile_source(fmt::format(
        "export fn f(x: bf16[8192, {0}], w: bf16[4096, {0}]) -> (y, z) {{ p = linear(x, w); {1} }}", depth,
        body));
    return plan_of(tape.functions[0].commands, tape, {}, {target, true}).steps.size();
  };
  EXPECT_EQ(launches("y, z = gelu(p), sigmoid(p)", 768), 1U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 768), 1U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 2048), 2U);
  EXPECT_EQ(launches("y, z = gelu(p), p", 768, kT4), 2U);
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

/// Small whole numbers make every sum exact in each type and in any order, so a GPU must give the CPU's
/// values.
struct ExactCase {
  std::string name;
  std::string inputs;
  std::string expression;

  Tape tape(std::string_view type) const {
    return compile_source(fmt::format("T = {}\ndim n <= 99999\nexport fn f({}) -> result {{ result = {} }}",
                                      type, inputs, expression));
  }
};

std::ostream& operator<<(std::ostream& out, const ExactCase& row) { return out << row.expression; }

constexpr std::int64_t kExactLength = 75;

std::vector<ExactCase> exact_cases() {
  const std::string convolved = "relu(conv2d(x, y, z, {}))";
  return {
      {"split_depth", "x: T[n, 2312], y: T[40, 2312], z: T[40]", "relu(linear(x, y, z))"},
      {"residual", "x: T[3, n, 200], y: T[200, 200], z: T[200]", "linear(x, y, z) * 2 + x"},
      {"many_tiles", "x: T[4100, 328], y: T[520, 328], z: T[4100, 520]", "linear(x, y) - z"},
      {"sideways", "x: T[n, 1000], y: T[1000, 72]", "relu(x @ y)"},
      {"many_sideways_tiles", "x: T[4100, 200], y: T[200, 520], z: T[520]", "x @ y + z"},
      {"large", "x: T[8300, 456], y: T[1096, 456], z: T[1096]", "relu(linear(x, y, z)) * 2"},
      {"large_sideways", "x: T[8300, 456], y: T[456, 1096], z: T[8300, 1096]", "x @ y - z"},
      {"large_slices", "x: T[3, 4096, 208], y: T[2048, 208], z: T[3, 4096, 1]",
       "f32(linear(x[..., 8:], y[:, :200])) * z"},
      {"large_used_twice", "x: T[4096, 520], y: T[2, 2048, 520]",
       "fn(p) { return (sign(p) @ y[1])[:, :1] + p }(linear(x, y[0]))"},
      {"large_alone", "x: T[4200, 520], y: T[520, 1160]", "x @ y"},
      {"large_in_one_launch", "x: T[4200, 520], y: T[2, 1160, 520], z: T[520, 1160]",
       "fn(a, b, c) { return (a - b + c).max(1) }(linear(x, y[0]), linear(x, y[1]), x @ z)"},
      {"odd_sizes", "x: T[n, 26], y: T[11, 26], z: T[n, 1]", "f32(linear(x, y)) * z"},
      {"both_transposed", "x: T[n, 70], y: T[n, 36]", "x.T @ y"},
      {"transposed_result", "x: T[n, 64], y: T[48, 64]", "(linear(x, y) + 1).T + 1"},
      {"three_projections", "x: T[n, 64], y: T[3, 64, 64]",
       "stack([relu(linear(x, y[i])) for i in range(3)]).sum(0)"},
      {"deep_convolution", "x: T[1, 256, 7, 7], y: T[72, 256, 3, 3], z: T[72]",
       fmt::format(fmt::runtime(convolved), "1, 1")},
      {"rgb_convolution", "x: T[4, 3, n, 90], y: T[64, 3, 7, 7], z: T[64]",
       fmt::format(fmt::runtime(convolved), "2, 3")},
      {"dilated_convolution", "x: T[9, 24, 50, n], y: T[136, 24, 2, 3], z: T[136]",
       fmt::format(fmt::runtime(convolved), "(1, 2), (2, 1), (3, 2)")},
      {"convolution_used_twice", "x: T[2, 16, 9, 9], y: T[16, 16, 1, 1]",
       "fn(c) { return conv2d(c, y) + conv2d(relu(c), y) }(conv2d(x, y))"},
      {"long_vector", "x: T[1, 8200], y: T[1100, 8200]", "linear(x, y)"},
      {"many_points", "x: T[1, 72], y: T[50001, 72]", "linear(x - max(x), y) + 1"},
      {"gate", "x: T[1, 576], y: T[2, 200, 576]",
       "fn(v) { return relu(linear(v, y[0])) - linear(v, y[1]) }(x * max(x))"},
      {"vector_by_columns", "x: T[1, 1000], y: T[1000, 200], z: T[200]",
       "fn(v) { return v @ y + z }(x * max(x))"},
  };
}

class Exact : public testing::TestWithParam<ExactCase> {};

TEST_P(Exact, CompilesWithNvrtc) {
  std::vector<std::string> sources =
      sources_of(GetParam().tape("f32"), {kExactLength}, {kH100WithTf32, true});
  std::ranges::move(sources_of(GetParam().tape("f16"), {kExactLength}, {kH100, true}),
                    std::back_inserter(sources));
  expect_compiles(sources);
}

TEST_P(Exact, GivesTheCpusValuesOn_cuda) {
  std::unique_ptr<Device> device = open_back_end("cuda", {.tf32 = true});
  if (!device) {
    GTEST_SKIP();
  }
  Engine gpu(std::move(device));
  Engine cpu(open_back_end("cpu"));
  for (const char* type : {"f32", "f16"}) {
    const Tape tape = GetParam().tape(type);
    NamedTensors inputs;
    for (const BufferId id : tape.functions[0].inputs) {
      const Buffer& input = tape.buffers[id];
      HostTensor tensor = uniform_tensor(input.type, evaluate(input.shape, {kExactLength}), -1.4, 1.4, id);
      for (std::int64_t index = 0; index < tensor.count(); ++index) {
        tensor.set(index, Scalar::of(input.type, std::round(tensor.at(index).as<double>())));
      }
      inputs.emplace(input.name, std::move(tensor));
    }
    Program program(gpu, tape);
    const Comparison result = compare(run_poisoned(gpu, program, inputs).at("result"),
                                      Program(cpu, tape).run(0, inputs).at("result"), {.atol = 0});
    EXPECT_TRUE(result.passed) << type << ": " << result.worst;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Exact, testing::ValuesIn(exact_cases()),
                         [](const auto& each) { return each.param.name; });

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

// Tests that need the CUDA Toolkit. Those that are not crossed with a back end need no GPU.
#include <cuda.h>
#include <curand.h>

#include "compiler/language/front_end.h"
#include "ops/cuda/control_graph.h"
#include "ops/cuda/cuda_dialect.h"
#include "ops/cuda/decode_attention.h"
#include "ops/cuda/kernel_compiler.h"
#include "ops/cuda/library_epilogue.h"
#include "ops/cuda/toolkit.h"
#include "ops/fallbacks.h"
#include "ops/vector_product.h"
#include "tests/ops/op_cases.h"

namespace tape::test {
namespace {

constexpr GpuLimits kH100 = {132, 1024};

void add_sources(const Commands& commands, const Block& block, std::vector<std::string>& sources,
                 bool products = true) {
  const auto add = [&](const Kernel& kernel) {
    for (const PrintedKernel& printed :
         print_kernel(kernel, block, schedule_kernel(kernel, block, kH100), cuda::dialect()).kernels) {
      sources.push_back(cuda::source_of(printed));
    }
  };
  for (const Command& command : commands) {
    for (const Commands* body : bodies_of(command.operation)) {
      add_sources(*body, block, sources, products);
    }
    const auto* whole = std::get_if<Matmul>(&command.operation);
    if (const auto fused = whole != nullptr ? vector_product(*whole, block) : std::nullopt) {
      add(*fused);
    }
    for (const Command& part : bodies_of(command.operation).empty() ? parts_of(command) : Commands()) {
      const auto* matmul = std::get_if<Matmul>(&part.operation);
      if (matmul == nullptr) {
        add(std::get<Kernel>(part.operation));
      } else if (products) {
        add(product_as_kernel(*matmul, block.buffers[matmul->left.buffer].type));
      }
    }
  }
}

std::vector<std::string> sources_of(const Tape& tape, const SymbolValues& symbols) {
  std::vector<std::string> sources;
  for (const Function& function : tape.functions) {
    add_sources(function.commands, {tape.buffers, symbols, {}}, sources);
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
  std::vector<std::string> sources = sources_of(compile_source(std::string(mlp_source())), {128});
  const Tape other =
      compile_source("export fn f(x: bf16[4194305, 512]) -> y { y = softmax(x + randn(512, dtype = bf16)) }");
  std::ranges::move(sources_of(other, {}), std::back_inserter(sources));
  expect_compiles(sources, 75);
  expect_compiles(sources, 90);
}

TEST(CudaKernels, TheFixedOnesCompile) {
  expect_compiles({cuda::lengths_source()});
  expect_compiles({cuda::condition_source()});
  expect_compiles({cuda::decode_attention_source(DType::BF16, 64)});
  expect_compiles({cuda::decode_attention_source(DType::F32, 256)});
}

TEST(CudaKernels, AHundredPromptLengthsNeedAtMostEightVariantsOfEach) {
  const Tape tape = compiler::compile(
      compiler::trace_file(model_path("llama.tl"), {{{"num_hidden_layers", "1"}, {"precision", "bf16"}}}));
  for (const Command& command : tape.functions[tape.function_named("prefill")].commands) {
    std::map<std::size_t, std::set<std::string>> variants;
    for (std::int64_t length = 1; length <= 2048; length += length < 50 ? 1 : 39) {
      std::vector<std::string> sources;
      // Products run on cuBLASLt.
      add_sources({command}, {tape.buffers, {1, length}, {}}, sources, false);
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

TEST(CudaKernels, OnlyEpiloguesThatTheLibraryHasAreFolded) {
  const auto folded = [](const std::string& expression) {
    const Tape tape =
        compile_source("export fn f(x: f32[8, 8], b: f32[8]) -> y { p = x @ x; y = " + expression + " }");
    const auto epilogue = cuda::match_epilogue(std::get<Matmul>(tape.functions[0].commands.at(0).operation),
                                               {tape.buffers, {}, {}});
    return epilogue ? fmt::format("{:d}{:d}{:d}", epilogue->bias.has_value(), epilogue->residual.has_value(),
                                  epilogue->relu)
                    : "none";
  };
  EXPECT_EQ(folded("p + b"), "100");
  EXPECT_EQ(folded("relu(x + (p + b))"), "111");
  EXPECT_EQ(folded("x + p"), "010");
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

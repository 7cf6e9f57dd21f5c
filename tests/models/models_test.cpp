// The sources in models/, at small sizes. tools/check_models.py compares them with PyTorch at full size.
#include "compiler/frontends/front_end.h"
#include "ops/monitored_device.h"
#include "tests/support/harness.h"
#include "verify/report.h"

namespace tape::test {
namespace {

constexpr const char* kSmall =
    R"({"vocab_size": 50, "n_positions": 600, "n_embd": 32, "n_layer": 2, "n_head": 2, "hidden_size": 32,
  "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "capacity": 600, "head_dim": 8,
  "size": 32, "num_classes": 5, "channels": 4, "hidden": 16, "symbols": 20, "generated_length": 5, "max_grad_norm": 1})";

compiler::Model small_model(const std::string& file,
                            const std::map<std::string, std::string>& settings = {}) {
  return compiler::trace_file(model_path(file), {settings, kSmall});
}

class Models : public LongBackEndTest {};

using ModelCase = std::tuple<std::pair<std::string, std::string>, std::string>;

class EachModel : public testing::TestWithParam<ModelCase> {};

/// Every function is checked against the CPU and the reference, over three steps if it writes state.
TEST_P(EachModel, VerifiesWithNoFalseAlarm) {
  const auto& [file, narrowed] = std::get<0>(GetParam());
  std::unique_ptr<Device> opened = open_back_end(std::get<1>(GetParam()));
  if (!opened || (takes_a_sample(*opened) && file + narrowed != "mlp") ||
      (file == "tabular" && !opened->info().has_f64)) {
    GTEST_SKIP();
  }
  Engine device(std::move(opened));
  Engine cpu(open_checker(device.device()));
  const Source source{narrowed.empty() ? small_model(file + ".tl")
                                       : small_model(file + ".tl", {{narrowed, "bf16"}})};
  const Tape tape = compiler::compile(source.model);
  for (const FunctionId id : tape.exported_functions()) {
    VerifyRequest request{.function = id, .source = &source};
    for (const Symbol& symbol : tape.symbols) {
      request.dimensions[symbol.name] = symbol.name == "length" ? 9 : 2;
    }
    if (tape.functions[id].name == "generate" && tape.functions[id].inputs.size() == 4) {
      request.inputs = {{"prompt", floats({2}, {4, 9})},
                        {"count", floats({}, {3})},
                        {"temperature", floats({}, {1})},
                        {"top_k", floats({}, {5})}};
    }
    const Verification result = verify(tape, request, device, cpu);
    EXPECT_FALSE(result.findings.empty());
    const auto wrong = std::ranges::find(result.findings, Verdict::Differs, &Finding::verdict);
    EXPECT_TRUE(result.passed()) << result.function << ": " << join(conclusions(result), "\n")
                                 << (wrong == result.findings.end()
                                         ? ""
                                         : wrong->tensor + " " + wrong->comparison.worst);
  }
}

std::vector<std::pair<std::string, std::string>> model_settings() {
  std::vector<std::pair<std::string, std::string>> all;
  for (const char* file : {"gpt2", "llama", "bert", "resnet"}) {
    all.insert(all.end(), {{file, ""}, {file, "precision"}});
  }
  for (const char* file : {"gpt2_train", "mlp", "cnn", "char_lstm", "tabular"}) {
    all.insert(all.end(), {{file, ""}, {file, "compute"}});
  }
  all.insert(all.end(), {{"markov", ""}, {"gemma", "precision"}});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Of, EachModel,
                         testing::Combine(testing::ValuesIn(model_settings()),
                                          testing::Values("cpu", "cuda", "opencl", "webgpu")),
                         [](const auto& each) {
                           return std::get<0>(each.param).first +
                                  (std::get<0>(each.param).second.empty() ? "_f32_" : "_bf16_") +
                                  std::get<1>(each.param);
                         });

TEST_P(Models, DecodingPreparesOnceAndAgreesWithTheWholeSequence) {
  for (const char* file : {"gpt2.tl", "llama.tl"}) {
    int blocks = 0;
    Engine counted(with_tracing(open_back_end(GetParam()), [&](const std::string& line) {
      blocks += line.starts_with("prepare") || line.starts_with("copy") ? 1 : 0;
    }));
    Program program(counted, compiler::compile(small_model(file)));
    const auto call = [&](const char* name, const NamedTensors& inputs) {
      return program.run(program.tape().function_named(name), inputs);
    };
    const HostTensor tokens = uniform_tensor(DType::I64, {503}, 0, 50, 1);
    const std::vector<double> values = tokens.values();
    call("prefill", {{"prompt", HostTensor::of(DType::I64, {3}, {values.begin(), values.begin() + 3})}});
    blocks = 0;
    std::vector<double> scores;
    for (std::int64_t index = 3; index < 503; ++index) {
      scores = call("decode", {{"token", HostTensor::full({}, tokens.at(index))}}).at("scores").values();
    }
    EXPECT_EQ(blocks, 1);
    const std::vector<double> whole =
        call("logits", {{"tokens", tokens.reshaped({1, 503})}}).at("logits").values();
    const Comparison result =
        compare(floats({50}, scores), floats({50}, {whole.end() - 50, whole.end()}), {1e-4});
    EXPECT_TRUE(result.passed) << file << ": " << result.worst;
  }
}

TEST_P(Models, GenerateStopsAtItsCountItsStopTokenOrAFullCache) {
  const auto generated = [&](const std::map<std::string, std::string>& settings, double count) {
    const std::unique_ptr<Engine> own = another_engine();
    Program program(*own, compiler::compile(small_model("llama.tl", settings)));
    const NamedTensors outputs =
        program.run(program.tape().function_named("generate"), {{"prompt", floats({2}, {4, 9})},
                                                                {"count", floats({}, {count})},
                                                                {"temperature", floats({}, {5})},
                                                                {"top_k", floats({}, {0})}});
    std::vector<double> tokens = outputs.at("generated").values();
    tokens.resize(outputs.at("made").at(0).as<std::size_t>());
    return tokens;
  };
  const std::vector<double> free = generated({}, 20);
  ASSERT_EQ(free.size(), 20U);
  EXPECT_TRUE(generated({}, 0).empty());
  EXPECT_EQ(generated({{"capacity", "8"}}, 20), std::vector(free.begin(), free.begin() + 7));
  EXPECT_EQ(generated({{"eos_token_id", fmt::format("[77, {}]", free[5])}}, 20),
            std::vector(free.begin(), std::ranges::find(free, free[5]) + 1));
}

TAPE_ON_EACH_BACK_END(Models);

/// No tensor but a cache is as large as one, and each store to one writes a single position.
TEST(ModelTapes, DecodingNeverCopiesTheCache) {
  const Tape tape = compiler::compile(small_model("llama.tl"));
  constexpr std::int64_t kPosition = 2 * 8;
  int stores = 0;
  const std::function<void(const Commands&)> check = [&](const Commands& commands) {
    for (const Command& command : commands) {
      for (const BufferId id : command.accesses.writes) {
        EXPECT_TRUE(tape.buffers[id].persists() || product_of(tape.buffers[id].shape) != 600 * kPosition);
        for (const Kernel* kernel : tape.buffers[id].name.starts_with("decoder.caches.")
                                        ? kernels_of(command.operation)
                                        : std::vector<const Kernel*>()) {
          EXPECT_TRUE(product_of(kernel->outer) == kPosition || !product_of(kernel->outer).is_constant());
          ++stores;
        }
      }
      std::ranges::for_each(bodies_of(command.operation), [&](const Commands* body) { check(*body); });
    }
  };
  check(tape.functions[tape.function_named("decode")].commands);
  check(tape.functions[tape.function_named("generate")].commands);
  EXPECT_EQ(stores, 3 * 4);
}

TEST(ModelTapes, AConvolutionalNetStaysChannelsLast) {
  const Tape tape = compiler::compile(compiler::trace_file(model_path("resnet.tl")));
  const auto channels_first = [](const Buffer& buffer) {
    return buffer.shape.size() == 4 && !buffer.shape[0].is_constant() && buffer.shape[2] == buffer.shape[3];
  };
  EXPECT_EQ(std::ranges::count_if(tape.buffers, channels_first), 1);
}

TEST(ModelTapes, ASettingThatCannotBeHonouredIsRefused) {
  const std::vector<std::array<const char*, 3>> rows = {
      {"gpt2.tl", R"({"activation_function": "relu"})", "cannot be relu"},
      {"gpt2.tl", R"({"model_type": "bert"})", "for a bert model"},
      {"llama.tl", R"({"rope_scaling": {"type": "su", "factor": 2}})", "cannot be su"},
      {"llama.tl", R"({"rope_parameters": {"rope_type": "dynamic"}})", "cannot be dynamic"},
      {"bert.tl", R"({"position_embedding_type": "relative_key"})", "relative_key"},
      {"resnet.tl", R"({"architecture": "resnet50d"})", "not resnet50d"}};
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadSource, {row[2]}, [&] {
      compiler::trace_file(model_path(row[0]), {{}, row[1]});
    }));
  }
}

}  // namespace
}  // namespace tape::test

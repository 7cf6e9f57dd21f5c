// A model's folder means what transformers and sentence-transformers take it to mean, or is refused.
#include "compiler/frontends/front_end.h"
#include "tests/tools/tool.h"

namespace tape::test {
namespace {

/// A folder `m` with a small model's config, and weights for it.
struct ModelFolder : Tool {
  ModelFolder(const std::string& file, const std::string& more_keys) : source(model_path(file)) {
    const std::string config = fmt::format(R"({{"vocab_size": 4, "hidden_size": 2, "intermediate_size": 2,
      "num_hidden_layers": 2, "num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 8, {}}})",
                                           more_keys);
    std::filesystem::create_directories(folder / "m/1_Pooling");
    folder.write("m/config.json", config);
    for (const Buffer& variable : compiler::trace_file(source, {{}, config}).variables) {
      if (variable.parameter) {
        weights.emplace(variable.name,
                        uniform_tensor(DType::F32, evaluate(variable.shape), 0.5, 2, weights.size()));
      }
    }
    save();
  }

  void save() const { write_tensors(folder / "m/model.safetensors", {weights}); }
  Outcome compile() const { return run("compile " + source + " --weights m -o m.tape"); }

  nlohmann::json outputs(const std::string& function, const NamedTensors& inputs) const {
    EXPECT_EQ(compile().err.find("error"), std::string::npos) << compile().err;
    write_tensors(folder / "in.npz", {inputs});
    return json("run m.tape --device cpu -i in.npz " + function)["outputs"];
  }

  std::string source;
  NamedTensors weights;
};

void expect_cause(const Outcome& outcome, const std::string& cause) {
  EXPECT_EQ(outcome.code, 2) << cause;
  EXPECT_NE(outcome.err.find(cause), std::string::npos) << outcome.err;
}

TEST(ModelFolders, GiveTheirOwnHeadAndEveryStopToken) {
  ModelFolder tool("llama.tl", R"("model_type": "llama", "tie_word_embeddings": true, "eos_token_id": 3)");
  ASSERT_EQ(tool.run("compile " + tool.source + " --config m --no-weights -o tied.tape").code, 0);
  // A head of zeros scores every token alike, so the first is picked.
  tool.weights["lm_head.weight"] = HostTensor(DType::F32, {4, 2});
  tool.save();
  const NamedTensors request = {{"prompt", floats({1}, {1})},
                                {"count", floats({}, {5})},
                                {"temperature", floats({}, {0})},
                                {"top_k", floats({}, {0})}};
  EXPECT_EQ(tool.outputs("prefill", request)["scores"]["data"].dump(), "[0,0,0,0]");
  expect_cause(tool.run("run tied.tape prefill -i in.npz --weights m/model.safetensors"),
               "tie_word_embeddings = false");

  EXPECT_EQ(tool.json("run m.tape generate --device cpu -i in.npz")["outputs"]["made"]["data"], 5);
  tool.folder.write("m/generation_config.json", R"({"eos_token_id": [3, 0]})");
  expect_cause(tool.run("run m.tape generate -i in.npz --weights m"),
               "eos_token_id = [3,0], and the tape has 3");
  EXPECT_EQ(tool.outputs("generate", request)["made"]["data"], 1);
}

TEST(ModelFolders, SayHowTokensArePooled) {
  const ModelFolder tool("bert.tl", R"("model_type": "bert")");
  const std::string pooling = R"({"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"})";
  tool.folder.write("m/modules.json", "[" + pooling + "]");
  tool.folder.write("m/1_Pooling/config.json",
                    R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false,
    "pooling_mode_lasttoken": true, "pooling_mode_max_tokens": true})");
  const NamedTensors request = {{"input_ids", floats({1, 3}, {1, 2, 3})},
                                {"attention_mask", floats({1, 3}, {1, 1, 0})},
                                {"token_type_ids", floats({1, 3}, {0, 1, 0})}};
  const nlohmann::json outputs = tool.outputs("encode", request);
  const nlohmann::json& states = outputs["last_hidden_state"]["data"][0];
  EXPECT_EQ(outputs["embedding"]["data"][0],
            nlohmann::json({states[0][0], states[0][1], std::max(states[0][0], states[1][0]),
                            std::max(states[0][1], states[1][1]), states[1][0], states[1][1]}));

  tool.folder.write(
      "m/modules.json",
      "[" + pooling + R"(, {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}])");
  expect_cause(tool.compile(), "Dense");
}

TEST(ModelFolders, ThatAreDeeperQuantisedOrAdaptedAreRefused) {
  ModelFolder tool("bert.tl", R"("model_type": "bert")");
  const std::string compile = "compile " + tool.source + " -o m.tape --weights m --config ";
  expect_cause(tool.run(compile + R"('{"num_hidden_layers": 1}')"), "encoder.layer.1.*");
  EXPECT_NE(tool.run(compile + R"('{"num_hidden_layers": 1}' --partial)").err.find("--partial: unused"),
            std::string::npos);
  expect_cause(tool.run(compile + R"('{"hiden_size": 7}')"), "did you mean 'hidden_size'");
  expect_cause(tool.run(compile + R"('{"vocab_size": 4, "Normalize": false}')"), "did you mean 'normalize'");
  tool.folder.write("m/adapter_config.json", "{}");
  expect_cause(tool.compile(), "adapter");
  std::filesystem::remove(tool.folder / "m/adapter_config.json");
  tool.folder.write("m/config.json", R"({"quantization_config": {"bits": 8}})");
  expect_cause(tool.compile(), "quantization_config");
  expect_cause(tool.run("bench m.tape encode_unpadded --weights m"), "quantization_config");
}

}  // namespace
}  // namespace tape::test

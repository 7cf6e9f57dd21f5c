#include "base/quantised/gguf_model.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/quantised/gguf_blocks.h"

namespace tape {
namespace {

using nlohmann::json;

class GgufModel {
 public:
  explicit GgufModel(const Gguf& gguf) : gguf_(gguf) {
    const json named = gguf.metadata.value("general.architecture", json());
    architecture_ = named.is_string() ? named.get<std::string>() : "";
  }

  NamedTensors weights() const {
    NamedTensors tensors;
    for (const auto& [name, stored] : gguf_.tensors) {
      if (!is_known() || !name.starts_with("rope_")) {
        tensors.emplace(is_known() ? renamed(name) : name,
                        with_context(fmt::format("tensor {}", quote(name)),
                                     [&, &name = name, &stored = stored] { return restored(name, stored); }));
      }
    }
    return tensors;
  }

  json config() const {
    json config = json::object();
    if (!architecture_.empty()) {
      config["model_type"] = architecture_ == "gemma3" ? "gemma3_text" : architecture_;
    }
    if (!is_known()) {
      return config;
    }
    const std::int64_t heads = count("attention.head_count");
    const std::int64_t hidden = count("embedding_length");
    const std::int64_t head_size = count("attention.key_length", hidden / heads);
    const auto embedding = gguf_.tensors.find("token_embd.weight");
    if (embedding == gguf_.tensors.end() || embedding->second.shape.size() != 2) {
      fail(ErrorCode::BadInput, "it has no matrix token_embd.weight");
    }
    config.update({{"vocab_size", embedding->second.shape[0]},
                   {"hidden_size", hidden},
                   {"intermediate_size", count("feed_forward_length")},
                   {"num_hidden_layers", count("block_count")},
                   {"num_attention_heads", heads},
                   {"num_key_value_heads", count("attention.head_count_kv", heads)},
                   {"head_dim", head_size},
                   {"max_position_embeddings", count("context_length")},
                   {"rms_norm_eps", real("attention.layer_norm_rms_epsilon")},
                   {"tie_word_embeddings", !gguf_.tensors.contains("output.weight")},
                   {"eos_token_id", stop_tokens()},
                   {"rope_theta", real("rope.freq_base")},
                   {"rope_local_base_freq", real("rope.freq_base_swa")},
                   {"rope_scaling", rope_scaling()},
                   {"attn_logit_softcapping", real("attn_logit_softcapping")},
                   {"final_logit_softcapping", real("final_logit_softcapping")}});
    if (const std::int64_t turned = count("rope.dimension_count", head_size); turned != head_size) {
      config["partial_rotary_factor"] = static_cast<double>(turned) / static_cast<double>(head_size);
    }
    if (entry("attention.sliding_window").is_number() && entry("attention.sliding_window") != 0) {
      config["sliding_window"] = count("attention.sliding_window");
      // transformers gives a llama no window.
      config["model_type"] = architecture_ == "llama" ? json("mistral") : config["model_type"];
    }
    if (architecture_ == "llama" || architecture_ == "qwen3") {
      config["attention_bias"] = gguf_.tensors.contains("blk.0.attn_q.bias");
      config["mlp_bias"] = gguf_.tensors.contains("blk.0.ffn_up.bias");
    }
    if (is_gemma()) {
      // The file does not say. llama.cpp tells the largest models, which differ in this, by their depth.
      const bool is_largest = count("block_count") == (architecture_ == "gemma2" ? 46 : 62);
      config["query_pre_attn_scalar"] = is_largest ? hidden / heads : head_size;
    }
    return config;
  }

 private:
  bool is_gemma() const { return architecture_ == "gemma2" || architecture_ == "gemma3"; }
  bool is_known() const {
    return is_gemma() || architecture_ == "llama" || architecture_ == "qwen2" || architecture_ == "qwen3" ||
           architecture_ == "phi3";
  }

  json entry(const std::string& key) const { return gguf_.metadata.value(architecture_ + "." + key, json()); }

  std::int64_t count(const std::string& key, std::int64_t otherwise = 0) const {
    const json given = entry(key).is_null() ? json(otherwise) : entry(key);
    if (!given.is_number_integer() || given < 1 || given > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::BadInput, "its metadata has no positive whole number {}.{}", architecture_, key);
    }
    return given;
  }

  /// The short decimal that an f32 was rounded from, as the config had it. Null if there is none.
  json real(const std::string& key) const {
    const json given = entry(key);
    if (given.is_null()) {
      return {};
    }
    if (!given.is_number() || !std::isfinite(convert<float>(given.get<double>()))) {
      fail(ErrorCode::BadInput, "its metadata {}.{} is not a finite number", architecture_, key);
    }
    return json::parse(fmt::format("{}", given.get<float>())).get<double>();
  }

  json stop_tokens() const {
    json tokens;
    for (const char* key :
         {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
      const json token = gguf_.metadata.value(key, json());
      if (token.is_number_integer() && std::count(tokens.begin(), tokens.end(), token) == 0) {
        tokens.push_back(token);
      }
    }
    return tokens.size() == 1 ? tokens[0] : tokens;
  }

  json factors(const std::string& name) const {
    const auto found = gguf_.tensors.find(name);
    if (found == gguf_.tensors.end() || found->second.shape.size() != 1) {
      fail(ErrorCode::BadInput, "it has no list {}", name);
    }
    return with_context(name, [&] { return tensor_from_gguf(found->second).values(); });
  }

  /// Llama 3's scaling is kept only as what it divides each frequency by.
  json rope_scaling() const {
    if (gguf_.tensors.contains("rope_freqs.weight")) {
      return {{"rope_type", "factors"}, {"factors", factors("rope_freqs.weight")}};
    }
    if (gguf_.tensors.contains("rope_factors_long.weight")) {
      return {{"rope_type", "longrope"},
              {"long_factor", factors("rope_factors_long.weight")},
              {"short_factor", factors("rope_factors_short.weight")},
              {"attention_factor", real("rope.scaling.attn_factor")},
              {"original_max_position_embeddings", count("rope.scaling.original_context_length")}};
    }
    const json type = entry("rope.scaling.type");
    if (!type.is_string() || type == "none") {
      return {};
    }
    return {{"rope_type", type},
            {"factor", real("rope.scaling.factor")},
            {"original_max_position_embeddings",
             count("rope.scaling.original_context_length", count("context_length"))}};
  }

  std::string renamed(const std::string& name) const {
    const std::map<std::string_view, std::string_view> modules = {
        {"token_embd", "model.embed_tokens"},
        {"output_norm", "model.norm"},
        {"output", "lm_head"},
        {"attn_norm", "input_layernorm"},
        {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},
        {"attn_v", "self_attn.v_proj"},
        {"attn_qkv", "self_attn.qkv_proj"},
        {"attn_output", "self_attn.o_proj"},
        {"attn_q_norm", "self_attn.q_norm"},
        {"attn_k_norm", "self_attn.k_norm"},
        {"post_attention_norm", "post_attention_layernorm"},
        {"ffn_norm", is_gemma() ? "pre_feedforward_layernorm" : "post_attention_layernorm"},
        {"post_ffw_norm", "post_feedforward_layernorm"},
        {"ffn_gate", "mlp.gate_proj"},
        {"ffn_up", architecture_ == "phi3" ? "mlp.gate_up_proj" : "mlp.up_proj"},
        {"ffn_down", "mlp.down_proj"}};
    const std::size_t start = name.starts_with("blk.") ? name.find('.', 4) + 1 : 0;
    const std::string module = name.substr(start, name.find('.', start) - start);
    return fmt::format("{}{}{}", start == 0 ? "" : "model.layers." + name.substr(4, start - 4),
                       modules.contains(module) ? modules.at(module) : module,
                       name.substr(start + module.size()));
  }

  /// llama.cpp turns neighbouring features of a llama's heads, where transformers turns their two halves.
  RowOrder rotary_order(const std::string& name, const Shape& shape) const {
    const bool is_query = name.find(".attn_q.") != std::string::npos;
    if (architecture_ != "llama" || (!is_query && name.find(".attn_k.") == std::string::npos)) {
      return {};
    }
    const std::int64_t all = count("attention.head_count");
    const std::int64_t heads = is_query ? all : count("attention.head_count_kv", all);
    if (shape.empty() || shape[0] % (2 * heads) != 0) {
      fail(ErrorCode::BadInput, "its shape {} does not form {} heads of pairs", to_string(shape), heads);
    }
    return [half = shape[0] / heads / 2](std::int64_t row) {
      return row / (2 * half) * 2 * half + row % half * 2 + row / half % 2;
    };
  }

  HostTensor restored(const std::string& name, const GgufTensor& stored) const {
    HostTensor tensor = tensor_from_gguf(stored, rotary_order(name, stored.shape));
    // A Gemma's norms multiply by 1 + weight, and the file has that sum.
    if (is_gemma() && name.ends_with("norm.weight") && is_float(tensor.type())) {
      std::vector<double> values = tensor.values();
      std::ranges::for_each(values, [](double& value) { value -= 1; });
      return HostTensor::of(DType::F32, tensor.shape(), values);
    }
    return tensor;
  }

  const Gguf& gguf_;
  std::string architecture_;
};

}  // namespace

NamedTensors gguf_weights(const Gguf& gguf) { return GgufModel(gguf).weights(); }

json gguf_config(const Gguf& gguf) { return GgufModel(gguf).config(); }

}  // namespace tape

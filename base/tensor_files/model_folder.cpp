#include "base/tensor_files/model_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/quantised/gguf_model.h"
#include "base/quantised/quantized_checkpoint.h"
#include "base/quantised/weight_encoding.h"

namespace tape {
namespace {

using nlohmann::json;

std::optional<json> json_at(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    return std::nullopt;
  }
  const SharedBytes file = read_file(path);
  return with_context(path.string(), [&] { return parse_json(file); });
}

json object_at(const std::filesystem::path& path) {
  json object = json_at(path).value_or(json::object());
  if (!object.is_object()) {
    fail(ErrorCode::BadInput, "{} is not a JSON object", path.string());
  }
  return object;
}

/// Older folders have a flag for each mode. The embedding joins the modes in this order.
json pooling_modes(const json& pooling) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kFlags = {
      {{"pooling_mode_cls_token", "cls"},
       {"pooling_mode_max_tokens", "max"},
       {"pooling_mode_mean_tokens", "mean"},
       {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
       {"pooling_mode_weightedmean_tokens", "weightedmean"},
       {"pooling_mode_lasttoken", "lasttoken"}}};
  if (const json named = pooling.value("pooling_mode", json()); !named.is_null()) {
    return named.is_array() ? named : json::array({named});
  }
  json modes = json::array();
  for (const auto& [flag, mode] : kFlags) {
    if (pooling.value(flag, false)) {
      modes.push_back(mode);
    }
  }
  return modes.empty() ? json::array({"mean"}) : modes;
}

void add_sentence_modules(const std::filesystem::path& folder, const json& modules, json& config) {
  config["normalize"] = false;
  config["other_modules"] = json::array();
  for (const json& entry : modules) {
    const std::string type = entry.at("type");
    const std::string kind = type.substr(type.rfind('.') + 1);
    if (kind == "Pooling") {
      const std::filesystem::path path = folder / entry.at("path").get<std::string>() / "config.json";
      if (!json_at(path)) {
        fail(ErrorCode::BadInput, "modules.json has a Pooling module, and {} is missing", path.string());
      }
      const json pooling = object_at(path);
      config["pooling_mode"] = pooling_modes(pooling);
      config["include_prompt"] = pooling.value("include_prompt", true);
    } else if (kind == "Normalize") {
      config["normalize"] = true;
    } else if (kind != "Transformer") {
      config["other_modules"].push_back(kind);
    }
  }
}

/// Null unless the folder's weights are quantised. AutoGPTQ once kept this in a file of its own.
json quantization_config(const std::filesystem::path& folder) {
  json config = object_at(folder / "config.json").value("quantization_config", json());
  if (config.is_null() && json_at(folder / "quantize_config.json")) {
    config = object_at(folder / "quantize_config.json");
    config.emplace("quant_method", "gptq");
  }
  if (!config.is_null()) {
    with_context(folder.string(), [&] { check_quantization_config(config); });
  }
  return config;
}

json folder_config(const std::filesystem::path& folder) {
  json config = object_at(folder / "config.json");
  if (json_at(folder / kAdapterConfigFile)) {
    config[kAdapterConfigKey] = object_at(folder / kAdapterConfigFile);
  }
  // read_weights() has applied it, and the packed matrices say the rest.
  if (!quantization_config(folder).is_null()) {
    config.erase("quantization_config");
  }
  if (const json stops = object_at(folder / "generation_config.json").value("eos_token_id", json());
      !stops.is_null()) {
    config["eos_token_id"] = stops;
  }
  try {
    if (const std::optional<json> modules = json_at(folder / "modules.json")) {
      add_sentence_modules(folder, *modules, config);
    }
  } catch (const json::exception& error) {
    fail(ErrorCode::BadInput, "{}: modules.json or its pooling config is damaged: {}", folder.string(),
         error.what());
  }
  return config;
}

bool has_own_head(const NamedTensors& tensors) {
  const auto ending_in = [&](std::string_view end) {
    return std::ranges::find_if(tensors, [&](const auto& entry) { return entry.first.ends_with(end); });
  };
  const auto head = ending_in("lm_head.weight");
  auto embedding = ending_in("embed_tokens.weight");
  embedding = embedding == tensors.end() ? ending_in("wte.weight") : embedding;
  if (head == tensors.end() || embedding == tensors.end()) {
    return false;
  }
  const bool is_packed = encoding_of(head->second) || encoding_of(embedding->second);
  const HostTensor converted = is_packed ? head->second : head->second.converted(embedding->second.type());
  return SharedBytes{nullptr, converted.bytes()}.text() !=
         SharedBytes{nullptr, embedding->second.bytes()}.text();
}

}  // namespace

bool is_gguf_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && looks_like_gguf(read_file(path).bytes);
}

TensorArchive read_weights(const std::string& path) {
  if (is_gguf_file(path)) {
    const Gguf gguf = read_gguf(path);
    return {with_context(path, [&] { return gguf_weights(gguf); })};
  }
  TensorArchive archive = read_safetensors(path);
  if (const json config = quantization_config(path); !config.is_null()) {
    archive.tensors =
        with_context(path, [&] { return pack_quantized_checkpoint(std::move(archive.tensors), config); });
  }
  return archive;
}

std::string model_config(const std::string& path, const NamedTensors& tensors) {
  std::error_code ignored;
  json config = std::filesystem::is_directory(path, ignored) ? folder_config(path) : json::object();
  if (is_gguf_file(path)) {
    const Gguf gguf = read_gguf(path);
    config = with_context(path, [&] { return gguf_config(gguf); });
  }
  if (has_own_head(tensors)) {
    config["tie_word_embeddings"] = false;
  }
  return config.empty() ? "" : config.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tape

#include "ops/adapters.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/json.h"
#include "base/quantised/weight_encoding.h"
#include "base/tensor_files/model_folder.h"
#include "schema/checksum.h"

namespace tape {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
/// The metadata has this and the name of each outermost module that lies under the prefix. A task's head does
/// not.
constexpr std::string_view kPrefixedKey = "tape.lora.prefixed.";
constexpr std::string_view kDownSuffix = ".lora_A.weight";
constexpr std::string_view kUpSuffix = ".lora_B.weight";

/// The settings that decide what an adapter computes.
struct LoraSettings {
  double alpha = 0;
  bool is_rank_stabilised = false;
  bool fan_in_fan_out = false;

  explicit LoraSettings(const nlohmann::json& config) {
    const auto is_set = [&](const char* key) {
      const nlohmann::json value = config.value(key, nlohmann::json());
      return !value.empty() && value != false;
    };
    if (config.value("peft_type", "LORA") != "LORA") {
      fail(ErrorCode::BadInput, "it is of the type {}, and Tape applies only LORA",
           config["peft_type"].dump());
    }
    for (const char* key :
         {"use_dora", "use_qalora", "alpha_pattern", "layer_replication", "lora_bias", "target_parameters",
          "alora_invocation_tokens", "trainable_token_indices", "arrow_config", "use_bdlora"}) {
      if (is_set(key)) {
        fail(ErrorCode::BadInput, "its config sets {}, which Tape does not apply; merge it with PEFT", key);
      }
    }
    // These first values are made by changing the base weights, which the adapter then relies on.
    if (const nlohmann::json start = config.value("init_lora_weights", nlohmann::json(true));
        start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
      fail(ErrorCode::BadInput, "with init_lora_weights = {} it needs other base weights; merge it with PEFT",
           start.dump());
    }
    alpha = config.value("lora_alpha", 8.0);
    is_rank_stabilised = is_set("use_rslora");
    fan_in_fan_out = is_set("fan_in_fan_out");
  }

  double scale(std::int64_t rank) const {
    return alpha / (is_rank_stabilised ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank));
  }
};

/// weight + scale * up @ down, in the weight's layout and at least f32.
HostTensor merged(const HostTensor& weight, const HostTensor& down, const HostTensor& up, double scale,
                  bool transposed) {
  const std::int64_t rank = down.shape()[0];
  const std::int64_t inputs = down.shape()[1];
  const std::int64_t outputs = up.shape()[0];
  const std::vector<double> left = up.values();
  const std::vector<double> right = down.values();
  HostTensor result = weight.converted(compute_type(weight.type()));
  std::vector<double> row(inputs);
  for (std::int64_t output = 0; output < outputs; ++output) {
    std::ranges::fill(row, 0);
    for (std::int64_t inner = 0; inner < rank; ++inner) {
      for (std::int64_t input = 0; input < inputs; ++input) {
        row[input] += left[output * rank + inner] * right[inner * inputs + input];
      }
    }
    for (std::int64_t input = 0; input < inputs; ++input) {
      const std::int64_t index = transposed ? input * outputs + output : output * inputs + input;
      result.set(index, Scalar::of(result.type(), result.at(index).as<double>() + scale * row[input]));
    }
  }
  return result;
}

class AdapterLoader {
 public:
  AdapterLoader(const Tape& tape, const nlohmann::json& config, const BaseWeights& base)
      : tape_(tape), settings_(config), base_(base) {
    for (const Buffer& buffer : tape.buffers) {
      if (buffer.parameter) {
        buffers_.emplace(buffer.name, &buffer);
      }
    }
  }

  NamedTensors load(const NamedTensors& adapter) {
    // A layer that this adapter leaves alone must not keep the effect of another.
    for (const auto& [name, buffer] : buffers_) {
      if (name.ends_with(kUpSuffix)) {
        changed_.emplace(name, HostTensor(DType::F32, shape_of(*buffer)));
      }
    }
    for (const auto& [name, tensor] : adapter) {
      if (!adapted_layer(name)) {
        set(own_name(name, ""), tensor);
      }
    }
    for (const auto& entry : adapter) {
      if (const std::optional<std::string> layer = adapted_layer(entry.first)) {
        const auto down = adapter.find(*layer + std::string(kDownSuffix));
        const auto up = adapter.find(*layer + std::string(kUpSuffix));
        if (down == adapter.end() || up == adapter.end() || !form_a_product(up->second, down->second)) {
          fail(ErrorCode::BadInput, "'{}' needs the matrices lora_A, [r, inputs], and lora_B, [outputs, r]",
               *layer);
        }
        if (entry.first == down->first) {
          load_layer(*layer, down->second, up->second);
        }
      }
    }
    return std::move(changed_);
  }

 private:
  static Shape shape_of(const Buffer& buffer) {
    return buffer.encoding.empty() ? evaluate(buffer.shape) : parse_weight_encoding(buffer.encoding).shape();
  }

  static bool form_a_product(const HostTensor& up, const HostTensor& down) {
    return up.shape().size() == 2 && down.shape().size() == 2 && up.shape()[1] == down.shape()[0] &&
           up.shape()[1] > 0;
  }

  /// The adapter's names may lie under one more module than the tape's.
  std::string own_name(const std::string& name, std::string_view ending) const {
    for (const std::string& each : {name, name.substr(name.find('.') + 1)}) {
      if (buffers_.contains(each + std::string(ending)) || buffers_.contains(each + std::string(kUpSuffix))) {
        return each;
      }
    }
    fail(ErrorCode::BadInput, "the model has no '{}{}'", name, ending);
  }

  void set(const std::string& name, const HostTensor& tensor) {
    const Shape shape = shape_of(*buffers_.at(name));
    if (tensor.shape() != shape) {
      fail(ErrorCode::BadInput, "'{}' has shape {}, but must be {}", name, to_string(tensor.shape()),
           to_string(shape));
    }
    changed_.insert_or_assign(name, tensor);
  }

  void load_layer(const std::string& stored, const HostTensor& down, const HostTensor& up) {
    const std::string layer = own_name(stored, ".weight");
    const std::int64_t rank = down.shape()[0];
    const auto recorded = tape_.metadata.find(std::string(kLoraKey));
    if (!buffers_.contains(layer + std::string(kDownSuffix)) || recorded == tape_.metadata.end()) {
      merge(layer + ".weight", down, up);
      return;
    }
    const double ratio =
        settings_.scale(rank) / LoraSettings(nlohmann::json::parse(recorded->second)).scale(rank);
    std::vector<double> scaled = up.values();
    std::ranges::for_each(scaled, [&](double& value) { value *= ratio; });
    set(layer + std::string(kDownSuffix), down);
    set(layer + std::string(kUpSuffix), HostTensor::of(DType::F32, up.shape(), scaled));
  }

  void merge(const std::string& name, const HostTensor& down, const HostTensor& up) {
    const Buffer& buffer = *buffers_.at(name);
    const HostTensor* given = changed_.contains(name) ? &changed_.at(name) : base_(name);
    if (given == nullptr && buffer.fill.kind != FillKind::Data) {
      fail(ErrorCode::BadInput, "there is no '{}' to merge it into; give the base model's weights too", name);
    }
    if (given == nullptr) {
      verified_checksum(buffer);
    }
    const HostTensor& weight = given != nullptr ? *given : buffer.fill.data;
    // Quantising the sum again would round most of the change away.
    if (!is_float(weight.type())) {
      fail(ErrorCode::BadInput,
           "it cannot merge into '{}', which is quantised; give float weights, or call nn.add_lora in the "
           "source",
           name);
    }
    Shape shape = {up.shape()[0], down.shape()[1]};
    if (settings_.fan_in_fan_out) {
      std::ranges::reverse(shape);
    }
    if (weight.shape() != shape) {
      fail(ErrorCode::BadInput, "it is for a '{}' of shape {}, not {}", name, to_string(shape),
           to_string(weight.shape()));
    }
    set(name, merged(weight, down, up, settings_.scale(down.shape()[0]), settings_.fan_in_fan_out));
  }

  const Tape& tape_;
  LoraSettings settings_;
  const BaseWeights& base_;
  NamedTensors changed_;
  std::map<std::string, const Buffer*> buffers_;
};

/// An optimizer's moments are named after their parameters, so the name alone does not tell.
bool is_of_adapter(const Buffer& buffer) { return buffer.parameter && adapted_layer(buffer.name); }

std::string outermost_module(const std::string& name) { return name.substr(0, name.find('.')); }
std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

}  // namespace

std::optional<std::string> adapted_layer(std::string_view name) {
  if (!name.ends_with(kDownSuffix) && !name.ends_with(kUpSuffix)) {
    return std::nullopt;
  }
  return std::string(name.substr(0, name.size() - kDownSuffix.size()));
}

bool has_adapter(const std::string& config) {
  return !config.empty() && parse_json(SharedBytes::from(config)).contains(kAdapterConfigKey);
}

NamedTensors take_adapter(NamedTensors& weights) {
  NamedTensors adapter;
  std::erase_if(weights, [&](const auto& entry) {
    return entry.first.starts_with(kPeftPrefix) &&
           adapter.emplace(entry.first.substr(kPeftPrefix.size()), entry.second).second;
  });
  return adapter;
}

NamedTensors adapted_weights(const Tape& tape, const NamedTensors& adapter, const std::string& config,
                             const BaseWeights& base) {
  return with_context("the adapter", [&] {
    if (adapter.empty()) {
      fail(ErrorCode::BadInput, "its folder has no {} with names that start with {}", kAdapterFile,
           kPeftPrefix);
    }
    try {
      return AdapterLoader(tape, parse_json(SharedBytes::from(config)).at(kAdapterConfigKey), base)
          .load(adapter);
    } catch (const nlohmann::json::exception& error) {
      fail(ErrorCode::BadInput, "its config is damaged: {}", error.what());
    }
  });
}

void note_adapter_prefix(Tape& tape, const NamedTensors& weights) {
  std::string layer;
  for (const Buffer& buffer : tape.buffers) {
    layer = is_of_adapter(buffer) ? adapted_layer(buffer.name).value_or("") : layer;
  }
  const auto stored = std::ranges::find_if(weights, [&](const auto& entry) {
    const std::string_view name = entry.first;
    return name.starts_with(layer + ".") || name.substr(name.find('.') + 1).starts_with(layer + ".");
  });
  if (layer.empty() || stored == weights.end()) {
    return;
  }
  const std::string prefix =
      stored->first.starts_with(layer + ".") ? "" : outermost_module(stored->first) + ".";
  tape.metadata.emplace(kAdapterPrefixKey, prefix);
  for (const auto& entry : weights) {
    if (entry.first.starts_with(prefix)) {
      tape.metadata.emplace(std::string(kPrefixedKey) + outermost_module(entry.first.substr(prefix.size())),
                            "");
    }
  }
}

SavedAdapter adapter_of(const Tape& tape, const std::function<HostTensor(const std::string&)>& read) {
  const auto text_of = [&](std::string_view key) {
    const auto found = tape.metadata.find(std::string(key));
    return found == tape.metadata.end() ? "" : found->second;
  };
  nlohmann::json config = nlohmann::json::parse(text_of(kLoraKey), nullptr, false);
  if (!config.is_object()) {
    fail(ErrorCode::BadInput, "the tape has no adapter; nn.add_lora adds one in its source");
  }
  std::set<std::string> adapted;
  std::set<std::string> trained;
  for (const Buffer& buffer : tape.buffers) {
    if (is_of_adapter(buffer)) {
      adapted.insert(outermost_module(buffer.name));
    } else if (buffer.parameter && buffer.storage == BufferClass::State) {
      trained.insert(module_of(buffer.name));
    }
  }
  SavedAdapter saved;
  std::set<std::string> whole_modules;
  for (const Buffer& buffer : tape.buffers) {
    const std::string outermost = outermost_module(buffer.name);
    const bool is_prefixed =
        adapted.contains(outermost) || tape.metadata.contains(std::string(kPrefixedKey) + outermost);
    const std::string name = (is_prefixed ? text_of(kAdapterPrefixKey) : "") + buffer.name;
    const bool is_trained = buffer.parameter && trained.contains(module_of(buffer.name));
    if (is_trained && !buffer.encoding.empty()) {
      fail(ErrorCode::BadInput, "PEFT saves a trained module whole, and its '{}' is quantised", buffer.name);
    }
    if (is_trained || is_of_adapter(buffer)) {
      saved.tensors.emplace(std::string(kPeftPrefix) + name, read(buffer.name));
    }
    if (is_trained) {
      whole_modules.insert(module_of(name));
    }
  }
  config["peft_type"] = "LORA";
  config["modules_to_save"] = whole_modules.empty() ? nlohmann::json() : nlohmann::json(whole_modules);
  saved.config = config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  return saved;
}

}  // namespace tape

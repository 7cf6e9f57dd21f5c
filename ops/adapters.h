// LoRA adapters in PEFT's format: how their tensors map to a tape's, in both directions.
#pragma once

#include "schema/tape.h"

namespace tape {

/// In the metadata of a tape whose source called nn.add_lora: the adapter's settings, as PEFT's JSON.
inline constexpr std::string_view kLoraKey = "tape.lora";
/// What PyTorch's names have in front of the tape's, such as "model.".
inline constexpr std::string_view kAdapterPrefixKey = "tape.lora.prefix";

/// "a.b" for "a.b.lora_A.weight" and for "a.b.lora_B.weight".
std::optional<std::string> adapted_layer(std::string_view name);

/// Whether what model_config() gave is of a folder with an adapter.
bool has_adapter(const std::string& config);

/// Moves the tensors that have PEFT's names out of `weights`.
NamedTensors take_adapter(NamedTensors& weights);

/// A tensor of the base model's file, by the tape's name for it, or null if the tape's own is to be used.
using BaseWeights = std::function<const HostTensor*(const std::string&)>;

/// The parameters that an adapter changes, by the tape's names. A layer that has an adapter on the tape gets
/// this one's matrices, and any other gets their product merged into its weight. `config` is what
/// model_config() gave. Throws if any part of the adapter cannot be applied.
NamedTensors adapted_weights(const Tape& tape, const NamedTensors& adapter, const std::string& config,
                             const BaseWeights& base);

/// If the tape has an adapter and no prefix for it, takes the one under which `weights` have its layers.
void note_adapter_prefix(Tape& tape, const NamedTensors& weights);

struct SavedAdapter {
  std::string config;
  NamedTensors tensors;
};

/// The adapter, and each other parameter that the tape trains. `read` gives them by the tape's names.
SavedAdapter adapter_of(const Tape& tape, const std::function<HostTensor(const std::string&)>& read);

}  // namespace tape

// The quantised checkpoints of transformers: GPTQ, AWQ, compressed-tensors and fp8. Each spreads a layer's
// weight over several tensors, which become one packed matrix with the same codes and scales.
#pragma once

#include <nlohmann/json.hpp>

#include "base/host_tensor.h"

namespace tape {

/// `config` is a quantization_config. Throws, naming what it lacks, unless Tape reads that format.
void check_quantization_config(const nlohmann::json& config);

/// With MODULE.weight in place of each quantised module's tensors. The scales of activations and of the KV
/// cache are dropped, since Tape keeps those as floats.
NamedTensors pack_quantized_checkpoint(NamedTensors tensors, const nlohmann::json& config);

}  // namespace tape

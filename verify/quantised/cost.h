// What quantising has cost: a tape with packed weights beside the same model in floats. Nothing here can fail
// a verification, since how much error is acceptable is the user's to judge.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "verify/verify.h"

namespace tape {

/// Errors are relative L2.
struct WeightCost {
  std::string name;
  std::string encoding;
  double weight_error = 0;
  /// Of its products, on the inputs that they had in the run, so earlier layers' errors are not in it.
  /// Nothing if the function has no such product.
  std::optional<double> product_error = {};
};

struct OutputCost {
  std::string name;
  /// The error of floats, or else the share of the elements that differ.
  double error = 0;
  bool is_float = true;
};

struct QuantizationCost {
  std::string function;
  /// In the tape's order.
  std::vector<WeightCost> weights = {};
  std::vector<OutputCost> outputs = {};
};

/// Runs the request's function of each tape once, on the CPU. The float tape is given `float_weights`. Throws
/// unless it has the function, and floats for each packed weight.
QuantizationCost quantization_cost(const Tape& quantized, const Tape& floats,
                                   const NamedTensors& float_weights, const VerifyRequest& request,
                                   Engine& cpu);

nlohmann::ordered_json cost_json(const QuantizationCost& cost);

}  // namespace tape

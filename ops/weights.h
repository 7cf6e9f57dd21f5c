// Matches a file of weights to the tensors that a tape declares, and accounts for every tensor on both sides.
#pragma once

#include "base/quantised/weight_encoding.h"
#include "schema/tape.h"

namespace tape {

/// A tape's metadata has the JSON value of each constant that a config may set, under this and its name.
inline constexpr std::string_view kConstantKey = "tape.const.";

/// An internal function of a tape that trains. It gives each optimizer's rate for its next step, under the
/// name of its `lr` and this suffix.
inline constexpr std::string_view kRatesFunction = "train_step.rates";
inline constexpr std::string_view kScheduledSuffix = ".scheduled";

struct WeightMatching {
  /// What model_config() says of the weights. It must agree with the constants that the tape was compiled
  /// with.
  std::string config = {};
  /// Loads what matches, and gives `report` a line for each problem in place of an error.
  bool partial = false;
  std::function<void(const std::string&)> report = {};
};

/// Gives the config for a source to take its constants from, after which the weights need not agree with it.
/// What it says of an adapter stays.
std::string take_model_config(WeightMatching& matching);

/// The tensors of `weights` that a constant or state is named for, converted to its type or encoding. The
/// names may all lie under one or two more modules, as they do in a model that was saved with its head.
/// Unless `weights` is empty, one error lists each parameter that is missing, misshapen or stored as
/// integers, and each leftover that shows a deeper, quantised or adapted model. Other leftovers, such as a
/// task head or optimizer state, are ignored. An adapter that PEFT saved is applied, as ops/adapters.h says.
NamedTensors match_weights(const Tape& tape, const NamedTensors& weights,
                           const WeightMatching& matching = {});

/// By the name of each buffer whose tensor in `weights` is a packed matrix: how that is packed.
std::map<std::string, WeightEncoding> stored_encodings(std::span<const Buffer> buffers,
                                                       const NamedTensors& weights);

/// The names of the optimizers' state, which is all state beside an `lr`, and of the random stream's. They
/// belong to a run of training, so a checkpoint sets them only for one that goes on from it.
std::vector<std::string> training_state_of(const Tape& tape);

}  // namespace tape

// Matches a file of weights to the tensors that a tape declares.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The tensors of `weights` that a constant or state is named for, converted to its type; others are
/// passed over. Unless `weights` is empty, each parameter that the tape holds no data for must be
/// there. One error lists everything that is missing or misshapen. The names may all lie under one more
/// module, as they do in a model that was saved with its head.
NamedTensors match_weights(std::span<const Buffer> buffers, const NamedTensors& weights);

}  // namespace tape

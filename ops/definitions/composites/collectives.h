// Ops among the ranks. Their views are dense and of one type.
#pragma once

#include "ops/definitions/op_definition.h"

namespace tape {

/// (any number of tensors of 32 or 64 bits) -> (each one's sum over the ranks)
inline constexpr std::string_view kAllReduce = "all_reduce";
/// (a tensor) -> (that of the rank `root`)
inline constexpr std::string_view kBroadcast = "broadcast";
/// (a tensor) -> (every rank's, along a new first axis of the size `ranks`)
inline constexpr std::string_view kAllGather = "all_gather";

struct CollectiveSettings {
  enum class Kind : std::uint8_t { AllReduce, Broadcast, AllGather };

  Kind kind = Kind::AllReduce;
  /// A broadcast's sender.
  int root = 0;

  static CollectiveSettings of(const Composite& collective);
};

}  // namespace tape

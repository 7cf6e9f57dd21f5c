// A back end may ask for a copy of a weight in a layout of its own. The VM makes the copy once, shares it
// among plans, and makes it again after the host writes the weight. It makes none of memory that can change
// without its knowledge, so the back end must also be able to read the weight as it is, to the same bits.
#pragma once

#include "ops/device.h"

namespace tape {

struct WeightPacking {
  /// A constant.
  BufferId weight = 0;
  /// Copies of one weight are interchangeable if this is equal.
  std::string layout;
  Bytes bytes = 0;
  /// Starts the device's work of writing the copy.
  std::function<void(Placement copy, Placement weight)> pack;
};

}  // namespace tape

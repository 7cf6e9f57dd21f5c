// Times a function from host memory to host memory: as a ring, and as a plain run between two copies.
#pragma once

#include "vm/rings/ring.h"

namespace tape {

struct RoundTrips {
  struct Times {
    double median_us = 0;
    double p99_us = 0;
  };

  Times ring;
  Times plain;
  /// Of a ring that is kept full.
  double requests_per_second = 0;
  ResidentInfo resident;
};

/// The engine holds the inputs.
RoundTrips time_round_trips(Engine& engine, Program& program, FunctionId function);

}  // namespace tape

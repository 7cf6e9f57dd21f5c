// Turns what a device recorded into the error that the host sees.
#pragma once

#include "ops/device.h"

namespace tape {

/// `sites` are the places of the Checks, by their immediates. There must be a fault.
inline Error error_of(const FaultRecord& fault, std::span<const Location> sites) {
  if (fault.site == kCancelledSite) {
    return {ErrorCode::Cancelled, "the run was cancelled, or reached its time limit"};
  }
  const Location site = fault.site <= sites.size() ? sites[fault.site - 1] : Location();
  return {ErrorCode::Fault,
          fmt::format("{}{}{}: index {} is out of range for size {}", to_string(site),
                      site.file.empty() ? "" : ": ", site.op.empty() ? "check" : site.op, fault.index,
                      fault.limit),
          site};
}

}  // namespace tape

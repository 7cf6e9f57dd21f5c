// Turns what a device recorded into the error that the host sees.
#pragma once

#include "ops/device.h"

namespace tape {

/// A Check that guards something other than an index has this after its op's name, and then the rule.
inline constexpr std::string_view kRequires = " requires that ";

/// `sites` are the places of the Checks, by their immediates. There must be a fault.
inline Error error_of(const FaultRecord& fault, std::span<const Location> sites) {
  if (fault.site == kCancelledSite) {
    return {ErrorCode::Cancelled, "the run was cancelled, or reached its time limit"};
  }
  const Location site = fault.site <= sites.size() ? sites[fault.site - 1] : Location();
  const std::string cause =
      site.op.find(kRequires) != std::string::npos
          ? ""
          : fmt::format(": index {} is out of range for size {}", fault.index, fault.limit);
  return {ErrorCode::Fault,
          fmt::format("{}{}{}{}", to_string(site), site.file.empty() ? "" : ": ",
                      site.op.empty() ? "check" : site.op, cause),
          site};
}

}  // namespace tape

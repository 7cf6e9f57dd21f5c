// Turns what a device recorded into the error that the host sees.
#pragma once

#include "ops/device.h"

namespace tape {

/// A Check that guards something other than an index has this after its op's name, and then the rule.
inline constexpr std::string_view kRequires = " requires that ";
/// An assertion has this there, and then its message.
inline constexpr std::string_view kFailed = " failed: ";

/// What to do about an index that is out of range, for the library's ops in which it has one meaning.
inline std::string cure_for(std::string_view op, std::int64_t limit) {
  if (op == "KVCache") {
    return fmt::format(
        "; the cache holds {} positions, so give it fewer tokens, or compile with a larger capacity", limit);
  }
  if (op == "cross_entropy" || op == "nll_loss" || op == "one_hot") {
    return fmt::format(
        "; a label runs from 0 to {}, so number the classes from 0, or give the model more of them",
        limit - 1);
  }
  return "";
}

/// `sites` are the places of the Checks, by their immediates. There must be a fault.
inline Error error_of(const FaultRecord& fault, std::span<const Location> sites) {
  if (fault.site == kCancelledSite) {
    return {ErrorCode::Cancelled, "the run was cancelled, or reached its time limit"};
  }
  const Location site = fault.site <= sites.size() ? sites[fault.site - 1] : Location();
  const std::string cause =
      site.op.find(kRequires) != std::string::npos || site.op.find(kFailed) != std::string::npos
          ? ""
          : fmt::format(": index {} is out of range for size {}{}", fault.index, fault.limit,
                        cure_for(site.op, fault.limit));
  return {ErrorCode::Fault,
          fmt::format("{}{}{}{}", to_string(site), site.file.empty() ? "" : ": ",
                      site.op.empty() ? "check" : site.op, cause),
          site};
}

}  // namespace tape

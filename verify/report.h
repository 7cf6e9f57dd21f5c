// The results of verifying, as sentences, as JSON and as a web page.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "verify/verify.h"

namespace tape {

std::string_view name_of(Verdict verdict);

/// What is at fault, and where a NaN or an overflow first appears.
std::vector<std::string> conclusions(const Verification& verification);

/// Says which result is off by how much, and where. It is empty if the function is stable.
std::string instability_text(const Verification& verification);

nlohmann::ordered_json report_json(std::span<const Verification> verifications);

std::string html_escaped(std::string_view text);

/// One file that loads nothing else, with a plot of each function's errors along the tape.
std::string report_html(std::span<const Verification> verifications);

}  // namespace tape

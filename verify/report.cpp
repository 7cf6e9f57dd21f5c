#include "verify/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tape {
namespace {

using Json = nlohmann::ordered_json;

std::string command_text(const Verification& verification, std::size_t number) {
  const CommandCheck& command = verification.stepped.commands[number];
  return fmt::format("command {}, {} {}: {}", number, to_string(command.location), command.location.op,
                     command.description);
}

/// JSON has no infinity.
Json figure(double value) { return std::isfinite(value) ? Json(value) : Json("inf"); }

Json number_or_null(std::optional<std::size_t> number) { return number ? Json(*number) : Json(); }

Json instability_json(const Verification& verification) {
  const std::optional<Instability>& found = verification.instability;
  return found ? Json{{"tensor", found->finding.tensor},
                      {"location", to_string(found->location)},
                      {"op", found->location.op},
                      {"relative_l2", figure(found->finding.comparison.relative_l2)}}
               : Json();
}

Json function_json(const Verification& verification) {
  Json commands = Json::array();
  for (const CommandCheck& each : verification.stepped.commands) {
    commands.push_back({{"location", to_string(each.location)},
                        {"op", each.location.op},
                        {"description", each.description},
                        {"own_error", figure(each.own)},
                        {"inherited_error", figure(each.inherited)},
                        {"total_error", figure(each.total)},
                        {"fault", each.fault}});
  }
  return {{"name", verification.function},
          {"passed", verification.passed()},
          {"conclusions", conclusions(verification)},
          {"faulty_command", number_or_null(verification.faulty_command)},
          {"faulty_pass", verification.faulty_pass},
          {"unstable", instability_json(verification)},
          {"first_nan", number_or_null(verification.stepped.first_nan)},
          {"first_overflow", number_or_null(verification.stepped.first_overflow)},
          {"commands", commands}};
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  return verdict == Verdict::Agrees ? "agrees" : verdict == Verdict::Drifts ? "drifts" : "differs";
}

std::string instability_text(const Verification& verification) {
  const std::optional<Instability>& found = verification.instability;
  return found ? fmt::format(
                     "the program itself is unstable: {} at {} magnifies rounding, so that '{}' is off by "
                     "{:.1e} of the {}'s",
                     found->location.op, to_string(found->location), found->finding.tensor,
                     found->finding.comparison.relative_l2, found->finding.expected)
               : "";
}

std::vector<std::string> conclusions(const Verification& verification) {
  std::vector<std::string> lines;
  const SteppedRun& stepped = verification.stepped;
  if (verification.faulty_command) {
    const CommandCheck& command = stepped.commands[*verification.faulty_command];
    lines.push_back(
        fmt::format("the first fault is in {}\n  {}\n  its own error is {:.1e}, and it inherited {:.1e}",
                    command_text(verification, *verification.faulty_command), command.fault, command.own,
                    command.inherited));
  }
  if (!verification.faulty_pass.empty()) {
    lines.push_back(fmt::format("the compiler's pass '{}' changes the result", verification.faulty_pass));
  }
  if (stepped.first_overflow) {
    lines.push_back("an infinity first appears in " + command_text(verification, *stepped.first_overflow));
  }
  if (stepped.first_nan) {
    lines.push_back("a NaN first appears in " + command_text(verification, *stepped.first_nan));
  }
  if (verification.passed() &&
      std::ranges::count(verification.findings, Verdict::Drifts, &Finding::verdict) > 0) {
    lines.emplace_back(
        "each command is right to within rounding; results that drift are ones in which the program "
        "magnifies it");
  }
  if (verification.instability) {
    lines.push_back(instability_text(verification));
  }
  return lines;
}

Json report_json(std::span<const Verification> verifications) {
  Json json = {
      {"version", 1},
      {"passed", std::ranges::all_of(verifications, &Verification::passed)},
      {"unstable", std::ranges::any_of(
                       verifications, [](const Verification& each) { return each.instability.has_value(); })},
      {"checks", Json::array()},
      {"functions", Json::array()}};
  for (const Verification& verification : verifications) {
    for (const Finding& finding : verification.findings) {
      json["checks"].push_back({{"function", verification.function},
                                {"step", finding.step},
                                {"tensor", finding.tensor},
                                {"actual", finding.actual},
                                {"expected", finding.expected},
                                {"passed", finding.verdict != Verdict::Differs},
                                {"verdict", name_of(finding.verdict)},
                                {"relative_l2", figure(finding.comparison.relative_l2)},
                                {"largest_error", figure(finding.comparison.largest_error)},
                                {"worst", finding.comparison.worst}});
    }
    json["functions"].push_back(function_json(verification));
  }
  return json;
}

}  // namespace tape

#include <algorithm>
#include <cmath>

#include "verify/report.h"

namespace tape {
namespace {

constexpr double kLeft = 50;
constexpr double kWidth = 930;
constexpr int kDecades = 10;
constexpr double kDecadeHeight = 24;

/// Errors from 1e-10 to 1 on a log scale. Any beyond lie on the edge.
double height_of(double error) {
  return 10 + kDecadeHeight * std::clamp(std::isnan(error) ? 0 : -std::log10(error), 0.0, 1.0 * kDecades);
}

std::string plot(const std::vector<CommandCheck>& commands) {
  std::string svg = R"(<svg viewBox="0 0 1000 285" role="img" aria-label="Error along the tape">)";
  for (int decade = 0; decade <= kDecades; decade += 2) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{0} {1}h{2}"/><text x="8" y="{3}">1e{4}</text>)", kLeft,
                    height_of(std::pow(10, -decade)), kWidth, height_of(std::pow(10, -decade)) + 4, -decade);
  }
  std::string line;
  for (std::size_t number = 0; const CommandCheck& command : commands) {
    const double x =
        kLeft + kWidth * (static_cast<double>(number) + 0.5) / static_cast<double>(commands.size());
    line += fmt::format("{:.1f},{:.1f} ", x, height_of(command.total));
    svg += fmt::format(
        R"(<circle class="own{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {} {}</title></circle>)",
        command.fault.empty() ? "" : " differs", x, height_of(command.own), command.fault.empty() ? 2.5 : 5,
        number++, html_escaped(to_string(command.location)), html_escaped(command.location.op));
  }
  return svg +
         fmt::format(
             R"(<polyline class="total" points="{}"/><text x="{}" y="275">Relative L2 error against the CPU for each of the {} commands: dots are its own, and the line is the total.</text></svg>)",
             line, kLeft, commands.size());
}

std::string row(std::string_view kind, const std::vector<std::string>& cells, const char* tag = "td") {
  return fmt::format("<tr class=\"{}\">{}</tr>\n", kind, join(cells, "", [&](const std::string& cell) {
                       return fmt::format("<{0}>{1}</{0}>", tag, html_escaped(cell));
                     }));
}

std::string short_figure(double value) { return fmt::format("{:.1e}", value); }

}  // namespace

std::string html_escaped(std::string_view text) {
  return join(text, "", [](char character) {
    return std::string_view("<>&\"'").find(character) == std::string::npos
               ? std::string(1, character)
               : fmt::format("&#{};", static_cast<int>(character));
  });
}

std::string report_html(std::span<const Verification> verifications) {
  std::string page =
#include "report_page.html.inc"
      ;
  for (const Verification& each : verifications) {
    page += fmt::format("<h2>{}: {}</h2>\n<pre>{}</pre>\n{}\n", html_escaped(each.function),
                        !each.passed()     ? "differs"
                        : each.instability ? "unstable"
                                           : "verified",
                        html_escaped(join(conclusions(each), "\n")), plot(each.stepped.commands));
    page += "<details><summary>Results</summary><table>" +
            row("", {"Step", "Tensor", "Against", "Verdict", "Relative L2", "Worst element"}, "th");
    for (const Finding& finding : each.findings) {
      page += row(name_of(finding.verdict),
                  {std::to_string(finding.step), finding.tensor, finding.expected,
                   std::string(name_of(finding.verdict)), short_figure(finding.comparison.relative_l2),
                   finding.comparison.worst});
    }
    page += "</table></details>\n<details><summary>Commands</summary><table>" +
            row("", {"", "Source", "Op", "Shapes", "Own", "Inherited", "Total"}, "th");
    for (int number = 0; const CommandCheck& command : each.stepped.commands) {
      page += row(
          command.fault.empty() ? "" : "differs",
          {std::to_string(number++), to_string(command.location), command.location.op, command.description,
           short_figure(command.own), short_figure(command.inherited), short_figure(command.total)});
    }
    page += "</table></details>\n";
  }
  return page + "</html>\n";
}

}  // namespace tape

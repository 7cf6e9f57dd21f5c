#include "tools/cli/training/report.h"

#include <algorithm>
#include <limits>

#include "verify/report.h"

namespace tape::cli {
namespace {

constexpr double kPlotLeft = 80;
constexpr double kPlotWidth = 880;
constexpr double kPlotTop = 10;
constexpr double kPlotHeight = 240;
constexpr int kIntervals = 4;
constexpr std::size_t kMostPoints = 1000;

constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>tape train</title>
<style>
  body { font: 14px system-ui, sans-serif; max-width: 1000px; margin: 2em auto; color: #222; }
  text { font-size: 11px; fill: #555; }
  path { stroke: #e4e4e4; }
  polyline { fill: none; stroke: currentColor; stroke-width: 1.5; }
  circle { fill: currentColor; }
  .train { color: #1f66b3; }
  .eval { color: #b35400; }
</style>
)";

/// A long curve becomes the means of runs of its points.
Curve thinned(const Curve& curve) {
  const std::size_t run = (curve.size() + kMostPoints - 1) / kMostPoints;
  Curve means;
  for (std::size_t first = 0; first < curve.size(); first += run) {
    const auto points = std::span(curve).subspan(first, std::min(run, curve.size() - first));
    double total = 0;
    std::ranges::for_each(points, [&](const auto& point) { total += point.second; });
    means.emplace_back(points.back().first, total / static_cast<double>(points.size()));
  }
  return means;
}

std::string chart(const std::string& name, const std::array<Curve, 2>& whole) {
  const std::array<Curve, 2> curves = {thinned(whole[0]), thinned(whole[1])};
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  std::int64_t steps = 1;
  for (const Curve& curve : curves) {
    for (const auto& [step, value] : curve) {
      low = std::min(low, value);
      high = std::max(high, value);
      steps = std::max(steps, step);
    }
  }
  const double span = high > low ? high - low : low == 0 ? 1 : std::abs(low);
  const auto x_of = [&](std::int64_t step) {
    return kPlotLeft + kPlotWidth * static_cast<double>(step) / static_cast<double>(steps);
  };
  const auto y_of = [&](double value) { return kPlotTop + kPlotHeight * (1 - (value - low) / span); };
  std::string svg;
  for (int tick = 0; tick <= kIntervals; ++tick) {
    const double value = low + span * tick / kIntervals;
    const std::int64_t step = steps / kIntervals * tick + steps % kIntervals * tick / kIntervals;
    svg += fmt::format(R"(<path d="M{} {:.1f}h{}"/><text x="4" y="{:.1f}">{:.4g}</text>)", kPlotLeft,
                       y_of(value), kPlotWidth, y_of(value) + 4, value);
    svg += fmt::format(R"(<text x="{:.1f}" y="270" text-anchor="middle">{}</text>)", x_of(step), step);
  }
  std::string legend;
  for (std::size_t phase = 0; phase < curves.size(); ++phase) {
    const Curve& curve = curves.at(phase);
    if (curve.empty()) {
      continue;
    }
    const char* kind = phase == 0 ? "train" : "eval";
    const std::string points = join(curve, " ", [&](const auto& point) {
      return fmt::format("{:.1f},{:.1f}", x_of(point.first), y_of(point.second));
    });
    svg += fmt::format(R"(<g class="{}"><polyline points="{}"/><circle cx="{:.1f}" cy="{:.1f}" r="3"/></g>)",
                       kind, points, x_of(curve.back().first), y_of(curve.back().second));
    legend += fmt::format(R"(<span class="{0}">{0}: {1:.4g} at step {2}</span> )", kind,
                          whole.at(phase).back().second, curve.back().first);
  }
  return fmt::format(
      "<h2>{0}</h2>\n<p>{1}</p>\n<svg viewBox=\"0 0 1000 280\" role=\"img\" aria-label=\"{0} by "
      "step\">{2}</svg>\n",
      html_escaped(name), legend, svg);
}

}  // namespace

std::string training_report(const std::string& title, const Curves& curves) {
  std::string page = fmt::format("{}<h1>{}</h1>\n", kPageStart, html_escaped(title));
  for (const bool is_loss : {true, false}) {
    for (const auto& [name, both] : curves) {
      page += (name == "loss") == is_loss ? chart(name, both) : "";
    }
  }
  return page;
}

}  // namespace tape::cli

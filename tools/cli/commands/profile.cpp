#include "tools/cli/commands/profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ops/definitions/op_definition.h"

namespace tape::cli {
namespace {

constexpr std::size_t kProfileRuns = 5;
constexpr std::size_t kMostProfileRows = 25;

class Costs {
 public:
  Costs(const std::vector<Buffer>& buffers, const SymbolValues& symbols)
      : buffers_(buffers), symbols_(symbols) {}

  ProfiledCommand of(const Command& command, const Location& location) const {
    ProfiledCommand cost{location, std::string(name_of(command.operation))};
    const auto* matmul = std::get_if<Matmul>(&command.operation);
    std::map<BufferId, double> moved;
    for (const View* view : views_of(command.operation)) {
      double elements = 1;
      for (std::size_t axis = 0; axis < view->shape.size(); ++axis) {
        elements *= view->strides[axis] == 0 ? 1 : count({view->shape[axis]});
      }
      moved[view->buffer] += elements;
    }
    for (const Kernel* kernel : kernels_of(command.operation)) {
      // A subscript reaches one element for each point.
      std::ranges::for_each(kernel->operands, [&](const View& view) {
        moved[view.buffer] = view.shape.size() > kernel->rank()
                                 ? std::min(moved[view.buffer], count(kernel->outer) * count(kernel->inner))
                                 : moved[view.buffer];
      });
      cost.summary += matmul != nullptr
                          ? "+"
                          : fmt::format(" {}{}", text(kernel->outer),
                                        kernel->inner.empty() ? "" : " x " + text(kernel->inner));
    }
    for (const auto& [id, elements] : moved) {
      const auto passes =
          std::ranges::count(command.accesses.reads, id) + std::ranges::count(command.accesses.writes, id);
      const bool is_inner = matmul != nullptr && matmul->epilogue && id == matmul->product.buffer;
      cost.bytes += is_inner ? 0
                             : static_cast<double>(passes * bytes_of(buffers_[id].type)) *
                                   std::min(elements, count(buffers_[id].shape));
    }
    if (matmul != nullptr) {
      cost.flops = 2 * count(matmul->product.shape) * count({matmul->left.shape[2]});
      cost.summary += fmt::format(" {} @ {}", text(matmul->left.shape), text(matmul->right.shape));
    } else if (is_collective(command.operation)) {
      cost.summary = std::get<Composite>(command.operation).name;
    } else if (const auto* composite = std::get_if<Composite>(&command.operation)) {
      cost.flops = flops_of(*composite);
      cost.summary = composite->name;
      for (const View& input :
           std::span(composite->inputs).first(std::min<std::size_t>(composite->inputs.size(), 2))) {
        cost.summary += " " + text(input.shape);
      }
    }
    return cost;
  }

 private:
  double count(const Sizes& sizes) const { return static_cast<double>(product_of(sizes).evaluate(symbols_)); }
  std::string text(const Sizes& sizes) const { return to_string(evaluate(sizes, symbols_)); }

  double flops_of(const Composite& composite) const {
    const OpDefinition* definition = find_definition(composite);
    return definition != nullptr && definition->flops != nullptr ? definition->flops(composite, symbols_) : 0;
  }

  const std::vector<Buffer>& buffers_;
  const SymbolValues& symbols_;
};

struct ProfileGroup : ProfiledCommand {
  int runs = 0;
};

/// Slowest first. Commands are grouped by their line, or by their place and shapes.
std::vector<ProfileGroup> grouped(const Profile& profile, bool by_line) {
  std::map<std::pair<Location, std::string>, ProfileGroup> groups;
  for (ProfiledCommand each : profile) {
    if (by_line) {
      each = {{each.location.file, each.location.line, 0, ""}, "", each.microseconds, each.bytes, each.flops};
    }
    ProfileGroup& group =
        groups.try_emplace({each.location, each.summary}, ProfileGroup{{each.location, each.summary}})
            .first->second;
    group.microseconds += each.microseconds;
    group.bytes += each.bytes;
    group.flops += each.flops;
    ++group.runs;
  }
  std::vector<ProfileGroup> sorted;
  std::ranges::transform(groups, std::back_inserter(sorted), [](const auto& entry) { return entry.second; });
  std::ranges::stable_sort(sorted, std::greater(), &ProfileGroup::microseconds);
  return sorted;
}

Json entry_json(const ProfiledCommand& each) {
  return {{"location", to_string(each.location)},
          {"op", each.location.op},
          {"summary", each.summary},
          {"us", each.microseconds},
          {"bytes", each.bytes},
          {"flops", each.flops}};
}

}  // namespace

Profile profile_of(Plan& plan, const std::function<void()>& reset) {
  std::vector<std::vector<PreparedFunction::Timing>> runs(kProfileRuns);
  std::ranges::generate(runs, [&] {
    reset();
    return plan.profile();
  });
  Profile profile;
  for (const PreparedFunction::Timing& timing : runs[0]) {
    // Another run may have taken another branch.
    std::vector<double> times;
    for (const auto& run : runs) {
      if (profile.size() < run.size() && run[profile.size()].command == timing.command) {
        times.push_back(run[profile.size()].microseconds);
      }
    }
    std::ranges::sort(times);
    const PreparedFunction& owner = *timing.function;
    profile.push_back(Costs(owner.buffers(), owner.symbols())
                          .of(*timing.command, owner.tape().locations[timing.command->location]));
    profile.back().microseconds = times[times.size() / 2];
  }
  return profile;
}

std::string profile_text(const Profile& profile) {
  double total = 0;
  std::ranges::for_each(profile, [&](const ProfiledCommand& each) { total += each.microseconds; });
  std::string text;
  for (const bool by_line : {false, true}) {
    std::vector<std::vector<std::string>> rows = {
        {"us", "share", "runs", "GB/s", "TFLOP/s", by_line ? "line" : "command"}};
    for (const ProfileGroup& each : grouped(profile, by_line)) {
      const double time = std::max(each.microseconds, 1e-3);
      rows.push_back({fmt::format("{:.1f}", time), fmt::format("{:.1f}%", 100 * time / std::max(total, time)),
                      std::to_string(each.runs), fmt::format("{:.0f}", each.bytes / time / 1e3),
                      each.flops == 0 ? "" : fmt::format("{:.3g}", each.flops / time / 1e6),
                      fmt::format("{} {} {}", to_string(each.location), each.location.op, each.summary)});
    }
    rows.resize(std::min(rows.size(), kMostProfileRows + 1));
    text += "\n" + aligned_table(rows, "  ");
  }
  return text;
}

Json profile_json(const Profile& profile) {
  Json json = {{"commands", Json::array()}, {"lines", Json::array()}};
  std::ranges::transform(profile, std::back_inserter(json["commands"]), entry_json);
  std::ranges::transform(grouped(profile, true), std::back_inserter(json["lines"]), entry_json);
  return json;
}

Json trace_json(const Profile& profile) {
  Json events = Json::array();
  double now = 0;
  for (const ProfiledCommand& each : profile) {
    events.push_back({{"name", each.location.op + " " + each.summary},
                      {"ph", "X"},
                      {"ts", now},
                      {"dur", each.microseconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", entry_json(each)}});
    now += each.microseconds;
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
}

}  // namespace tape::cli

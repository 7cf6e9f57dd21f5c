#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/planning/stages.h"
#include "vm/planning/symbols.h"
#include "vm/running/precomputed.h"

namespace tape::cli {
namespace {

constexpr std::int64_t kDefaultWarmBound = 4096;
constexpr std::size_t kMostGridShapes = 20000;

struct DimensionRange {
  SymbolId id;
  std::int64_t low;
  std::int64_t high;

  std::uint64_t count() const { return static_cast<std::uint64_t>(high - low) + 1; }

  /// Most kernels differ by a size's class and its alignment. So this takes each size up to 8, then four
  /// steps to each power of two, and with each step the odd size after it.
  std::set<std::int64_t> steps() const {
    std::set<std::int64_t> sizes = {low, high};
    for (std::int64_t size = 1; size <= std::min(high, std::int64_t{1} << 60);
         size += std::max<std::int64_t>(
             static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)) / 4), 1)) {
      sizes.insert({std::clamp(size, low, high), std::clamp(size + 1, low, high)});
    }
    return sizes;
  }
};

DimensionRange range_of(const Tape& tape, SymbolId id, const std::map<std::string, std::string>& given) {
  const Symbol& symbol = tape.symbols[id];
  if (!given.contains(symbol.name)) {
    const std::int64_t low = std::clamp<std::int64_t>(1, symbol.lower, symbol.upper);
    return {id, low, std::clamp(kDefaultWarmBound, low, symbol.upper)};
  }
  const std::string& range = given.at(symbol.name);
  const auto checked = [&](const std::string& text) {
    const Dimensions size = parse_dimensions({symbol.name + "=" + text}, "--dim");
    choose_symbols(tape, size);
    return size.at(symbol.name);
  };
  const std::int64_t low = checked(range.substr(0, range.find(':')));
  const std::int64_t high = checked(range.substr(range.find(':') + 1));
  if (low > high) {
    fail(ErrorCode::BadInput, "--dim {}={} ends before it starts", symbol.name, range);
  }
  return {id, low, high};
}

/// Gives each shape of a function's ranges once: first a grid, and then the others in a random order. Those
/// find the kernels that lie between the grid's steps, as when two share a launch only at some sizes.
class ShapeSource {
 public:
  ShapeSource(const Tape& tape, const Function& function, const std::map<std::string, std::string>& given,
              std::uint64_t seed)
      : grid_({choose_symbols(tape, {}, 1)}), random_(seed) {
    for (SymbolId id = 0; id < tape.symbols.size(); ++id) {
      const Size symbol = Size::symbol(id, tape.symbols[id]);
      if (std::ranges::any_of(function.inputs, [&](BufferId input) {
            return std::ranges::count(tape.buffers[input].shape, symbol) > 0;
          })) {
        add(range_of(tape, id, given), function.name);
      }
    }
    taken_.insert(grid_.begin(), grid_.end());
  }

  const std::vector<SymbolValues>& grid() const { return grid_; }
  bool has_more() const { return static_cast<double>(taken_.size()) < total_; }

  SymbolValues next() {
    SymbolValues shape = grid_[0];
    while (!taken_.insert(shape).second) {
      for (const DimensionRange& range : ranges_) {
        shape[range.id] = range.low + static_cast<std::int64_t>(random_() % range.count());
      }
    }
    return shape;
  }

 private:
  void add(const DimensionRange& range, const std::string& function) {
    const std::set<std::int64_t> sizes = range.steps();
    if (grid_.size() * sizes.size() > kMostGridShapes) {
      fail(ErrorCode::BadInput, "{} would take more than {} shapes; give narrower ranges with --dim",
           function, kMostGridShapes);
    }
    for (SymbolValues shape : std::exchange(grid_, {})) {
      for (const std::int64_t size : sizes) {
        shape[range.id] = size;
        grid_.push_back(shape);
      }
    }
    ranges_.push_back(range);
    total_ *= static_cast<double>(range.count());
  }

  std::vector<DimensionRange> ranges_;
  std::vector<SymbolValues> grid_;
  std::set<SymbolValues> taken_;
  double total_ = 1;
  std::mt19937_64 random_;
};

/// Those that are sure to run, and whose sizes the inputs decide.
void warm_stages(Engine& engine, const std::vector<Stage>& stages, const SymbolValues& symbols) {
  for (const Stage& stage : stages) {
    if (!stage.is_nested &&
        std::ranges::all_of(stage.symbols, [&](SymbolId id) { return symbols[id] != kUnbound; })) {
      const PreparedFunction prepared(engine, stage.tape, stage.function(), symbols);
    }
  }
}

}  // namespace

/// Preparing a function compiles its kernels, and needs neither its weights nor its memory.
ExitCode warm_command(const Options& options) {
  const Tape tape = load_tape(options);
  const std::map<std::string, std::string> ranges = parse_assignments(options.dimensions, "--dim");
  for (const auto& entry : ranges) {
    if (std::ranges::count(tape.symbols, entry.first, &Symbol::name) == 0) {
      fail(ErrorCode::BadInput, "the tape has no dimension named '{}'", entry.first);
    }
  }
  Engine engine(chosen_device(options));
  Json counts = Json::object();
  for (const FunctionId id : options.function.empty() ? tape.exported_functions()
                                                      : std::vector{tape.function_named(options.function)}) {
    const std::optional<SplitFunction> split = split_on(engine, tape, id);
    if (split) {
      const PreparedFunction prepared(engine, split->invariants, 0, {});
    }
    const Tape& rest = split ? split->rest : tape;
    const Function& function = rest.functions[id];
    const SymbolSet computed = computed_symbols(function.commands);
    const std::vector<Stage> stages = computed.empty() ? std::vector<Stage>() : stages_of(rest, function);
    std::int64_t count = 0;
    const auto warm = [&](SymbolValues symbols) {
      std::ranges::for_each(computed, [&](SymbolId symbol) { symbols[symbol] = kUnbound; });
      if (std::ranges::all_of(function.requirements, [&](const Requirement& each) {
            return !each.size.is_bound(symbols) || each.size.evaluate(symbols) >= 0;
          })) {
        if (computed.empty()) {
          const PreparedFunction prepared(engine, rest, id, symbols);
        }
        warm_stages(engine, stages, symbols);
        ++count;
      }
    };
    ShapeSource shapes(tape, function, ranges, options.seed);
    std::ranges::for_each(shapes.grid(), warm);
    const auto start = std::chrono::steady_clock::now();
    while (shapes.has_more() &&
           std::chrono::steady_clock::now() - start < std::chrono::duration<double>(options.warm_seconds)) {
      warm(shapes.next());
    }
    counts[function.name] = count;
    print(options.json ? ""
                       : fmt::format("{}: prepared {} shapes{}\n", function.name, count,
                                     shapes.has_more() ? "; a larger --seconds would try more" : ""));
  }
  if (options.json) {
    print_json({{"device", engine.device().info().id}, {"shapes", counts}});
  }
  return kDone;
}

}  // namespace tape::cli

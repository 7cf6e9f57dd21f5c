// Any kernel, as tile programs. A task is some tiles of rows. Long rows are cut into pieces instead, with a
// round of tasks for each pass.
#include "ops/codegen/kernel_analysis.h"
#include "ops/cpu/kernel_regions.h"
#include "ops/cpu/tile_machine.h"

namespace tape::cpu {
namespace {

/// Enough work to pay for waking a thread, and for filling the uniform values.
constexpr Index kTaskElements = 16 * kTileLanes;

/// A lookup of whole rows, as in an embedding or an upsampling, need find only where each starts. Its last
/// axis becomes an inner one, which makes the subscripts row values.
Kernel with_rows_for_lookups(Kernel kernel, const SymbolValues& symbols) {
  constexpr Index kShortestRow = 8;
  const auto is_lookup = [](const Instruction& each) {
    return each.opcode == Opcode::Load && !each.arguments.empty();
  };
  if (!kernel.inner.empty() || kernel.outer.empty() || kernel.outer.back().evaluate(symbols) < kShortestRow ||
      std::ranges::none_of(kernel.code, is_lookup)) {
    return kernel;
  }
  const KernelAnalysis analysis(kernel);
  const auto varies = [&](ValueId value) { return analysis.varies_along(value, kernel.outer.size() - 1); };
  if (std::ranges::none_of(kernel.code, [&](const Instruction& each) {
        return is_lookup(each) && std::ranges::any_of(each.arguments, varies);
      })) {
    kernel.inner.push_back(kernel.outer.back());
    kernel.outer.pop_back();
  }
  return kernel;
}

class RowTasks {
 public:
  explicit RowTasks(TileProgram program) : program_(std::move(program)) {
    const Index tile_elements = program_.tile_rows * std::clamp<Index>(program_.columns, 1, kTaskElements);
    pitch_ = program_.transposed_pitch.value_or(program_.rows);
    lines_ = program_.transposed_pitch ? kTransposedTile : 1;
    width_ = program_.tile_rows * divide_rounding_up(kTaskElements, tile_elements) / lines_;
  }

  const TileProgram& program() const { return program_; }
  Index count() const {
    return program_.rows == 0 ? 0 : divide_rounding_up(program_.rows / pitch_, lines_) * across();
  }

  void run(const RunContext& context, Index task, std::byte* scratch) const {
    const Index line = task / across() * lines_;
    const Index at = task % across() * width_;
    const Rectangle rows{line * pitch_ + at, std::min(width_, pitch_ - at),
                         std::min(lines_, program_.rows / pitch_ - line), pitch_};
    TileMachine(program_, context, scratch, rows.count() * std::clamp<Index>(program_.columns, 1, kTileLanes))
        .run_rows(rows);
  }

 private:
  Index across() const { return divide_rounding_up(pitch_, width_); }

  TileProgram program_;
  Index pitch_;
  Index lines_;
  Index width_;
};

class TileRoutine final : public Routine {
 public:
  explicit TileRoutine(std::vector<TileProgram> programs) {
    for (TileProgram& program : programs) {
      scratch_bytes_ = std::max(scratch_bytes_, TileMachine::scratch_bytes(program));
      is_small_ = is_small_ && program.rows * program.columns * std::ssize(programs) < kTaskElements;
      const Index count = regions_.emplace_back(std::move(program)).count();
      for (Index number = 0; number < count && programs.size() > 1; ++number) {
        order_.emplace_back(regions_.size() - 1, number);
      }
    }
    // The regions of a concatenation share cache lines and pages, so they advance together.
    std::ranges::stable_sort(order_, {}, [&](const auto& task) {
      return static_cast<double>(task.second) / static_cast<double>(regions_[task.first].count());
    });
  }

  Bytes workspace(int threads) const override { return scratch_bytes_ * threads; }

  void run(const RunContext& context) const override {
    const auto run_task = [&](Index task, int thread) {
      const auto [region, number] = order_.empty() ? std::pair<std::size_t, Index>(0, task) : order_[task];
      regions_[region].run(context, number, context.scratch + thread * scratch_bytes_);
    };
    const Index tasks = order_.empty() ? regions_[0].count() : std::ssize(order_);
    if (!is_small_) {
      return context.run_tasks(tasks, run_task);
    }
    for (Index task = 0; task < tasks; ++task) {
      run_task(task, 0);
    }
  }

 private:
  std::vector<RowTasks> regions_;
  /// With several regions: each task's region, and its number there.
  std::vector<std::pair<std::size_t, Index>> order_;
  Bytes scratch_bytes_ = 0;
  bool is_small_ = true;
};

class LongRowRoutine final : public Routine {
 public:
  explicit LongRowRoutine(TileProgram program)
      : program_(std::move(program)),
        scratch_bytes_(TileMachine::scratch_bytes(program_)),
        totals_bytes_(TileMachine::totals_bytes(program_)) {}

  Bytes workspace(int threads) const override {
    return scratch_bytes_ * threads + totals_bytes_ * together(threads);
  }

  void run(const RunContext& context) const override {
    const int threads = context.pool.threads();
    for (Index first = 0; first < row_tiles(); first += together(threads)) {
      for (std::size_t pass = 0; pass < program_.passes.size(); ++pass) {
        const bool has_work = !program_.passes[pass].elements.empty();
        const Index pieces = has_work ? program_.pieces : pass + 1 == program_.passes.size() ? 1 : 0;
        const Index tiles = std::min(together(threads), row_tiles() - first);
        context.run_tasks(tiles * pieces, [&](Index task, int thread) {
          const Index row = (first + task % tiles) * program_.tile_rows;
          TileMachine(program_, context, context.scratch + thread * scratch_bytes_, kTileLanes)
              .run_piece({row, std::min(program_.tile_rows, program_.rows - row)}, pass, task / tiles,
                         context.scratch + threads * scratch_bytes_ + task % tiles * totals_bytes_);
        });
      }
    }
  }

 private:
  Index row_tiles() const { return divide_rounding_up(program_.rows, program_.tile_rows); }
  /// Few tiles of rows go through the passes together, so that a later pass finds them in the cache.
  Index together(int threads) const { return divide_rounding_up(Index{4} * threads, program_.pieces); }

  TileProgram program_;
  Bytes scratch_bytes_;
  Bytes totals_bytes_;
};

class RoutineSequence final : public Routine {
 public:
  explicit RoutineSequence(std::vector<std::unique_ptr<Routine>> parts) : parts_(std::move(parts)) {}

  Bytes workspace(int threads) const override {
    Bytes most = 0;
    for (const auto& part : parts_) {
      most = std::max(most, part->workspace(threads));
    }
    return most;
  }

  void run(const RunContext& context) const override {
    for (const auto& part : parts_) {
      part->run(context);
    }
  }

 private:
  std::vector<std::unique_ptr<Routine>> parts_;
};

}  // namespace

Proposal propose_tiles(const Request& request) {
  const auto* kernel = std::get_if<Kernel>(&request.operation);
  if (kernel == nullptr) {
    return Declined();
  }
  std::vector<TileProgram> programs;
  std::vector<std::unique_ptr<Routine>> parts;
  for (const Kernel& region :
       request.vectors != nullptr ? regions_of(*kernel, request.block.symbols) : std::vector{*kernel}) {
    TileProgram program(
        request.vectors != nullptr ? with_rows_for_lookups(region, request.block.symbols) : region,
        request.block, request.math);
    if (program.pieces > 1) {
      parts.push_back(std::make_unique<LongRowRoutine>(std::move(program)));
    } else {
      programs.push_back(std::move(program));
    }
  }
  if (!programs.empty()) {
    parts.push_back(std::make_unique<TileRoutine>(std::move(programs)));
  }
  return parts.size() == 1 ? Proposal(std::move(parts[0])) : proposed<RoutineSequence>(std::move(parts));
}

}  // namespace tape::cpu

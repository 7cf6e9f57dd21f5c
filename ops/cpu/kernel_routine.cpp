#include <cstring>

#include "ops/cpu/routine.h"
#include "ops/cpu/tile_program.h"

namespace tape::cpu {
namespace {

using Index = std::int64_t;
using Kind = TileOperation::Kind;

/// Runs tile operations on one thread's slots.
class TileMachine {
 public:
  TileMachine(const TileProgram& program, const RunContext& context, std::byte* slots, bool healthy)
      : program_(program), context_(context), slots_(slots), healthy_(healthy) {}

  void run_rows(Index first, Index end) const {
    run(program_.uniform,
        {0, std::min(kTileLanes, (end - first) * std::clamp<Index>(program_.columns, 1, kTileLanes)), 0, 1});
    for (Index row = first; row < end; row += program_.tile_rows) {
      Tile tile{row, std::min(program_.tile_rows, end - row)};
      for (const TileProgram::Pass& pass : program_.passes) {
        if (context_.cancelled) {
          return;
        }
        run(pass.rows, tile);
        const Index columns = columns_to_visit(pass, tile);
        for (tile.first_column = 0; tile.first_column < columns && !context_.cancelled;
             tile.first_column += program_.tile_columns) {
          tile.columns = std::min(program_.tile_columns, columns - tile.first_column);
          run(pass.elements, tile);
        }
      }
    }
  }

 private:
  std::byte* slot(Slot number) const { return slots_ + number * kTileBytes; }
  Index* integers(Slot number) const { return reinterpret_cast<Index*>(slot(number)); }

  Index columns_to_visit(const TileProgram::Pass& pass, const Tile& tile) const {
    const Index all = pass.elements.empty() ? 0 : program_.columns;
    return pass.limit ? std::min(all, std::ranges::max(std::span(integers(*pass.limit), tile.rows))) : all;
  }

  template <typename Visit>
  void for_each_run(const TileOperation& operation, const Tile& tile, const Visit& visit) const {
    if (operation.elements) {
      operation.walk.for_each_element(tile, program_.across_rows, visit);
    } else {
      operation.walk.for_each_row(tile, visit);
    }
  }

  void move_runs(const TileOperation& operation, const Tile& tile) const {
    const bool stores = operation.kind == Kind::Store;
    std::byte* lanes = slot(stores ? operation.arguments[0] : operation.result);
    std::byte* memory = context_.buffers[operation.buffer];
    for_each_run(operation, tile, [&](const Run& run) {
      std::byte* lane = lanes + run.lane * operation.lane_width;
      std::byte* element = memory + run.offset * operation.stored_width;
      operation.move(stores ? element : lane, stores ? lane : element, run.stride, run.count);
    });
  }

  /// Lanes whose offsets follow each other move together, as the elements of an embedding's row do.
  void move_indexed(const TileOperation& operation, Index count) const {
    const bool stores = operation.kind == Kind::Scatter;
    const Index* offsets = integers(operation.arguments[0]);
    for (Index first = 0, end = 1; first < count; first = end++) {
      std::byte* lane =
          slot(stores ? operation.arguments[1] : operation.result) + first * operation.lane_width;
      if (offsets[first] >= 0) {
        while (end < count && offsets[end] == offsets[end - 1] + 1) {
          ++end;
        }
        std::byte* element = context_.buffers[operation.buffer] + offsets[first] * operation.stored_width;
        operation.move(stores ? element : lane, stores ? lane : element, 1, end - first);
      } else if (!stores) {
        std::memset(lane, 0, operation.lane_width);
      }
    }
  }

  void write_offsets(const TileOperation& operation, const Tile& tile) const {
    Index* offsets = integers(operation.result);
    for_each_run(operation, tile, [&](const Run& run) {
      for (Index step = 0; step < run.count; ++step) {
        offsets[run.lane + step] = run.offset + step * run.stride;
      }
    });
  }

  void advance(const TileOperation& operation, Index count) const {
    Index* offsets = integers(operation.result);
    const Index* subscripts = integers(operation.arguments[0]);
    for (Index lane = 0; lane < count; ++lane) {
      const bool inside = offsets[lane] >= 0 && subscripts[lane] >= 0 && subscripts[lane] < operation.extent;
      offsets[lane] = inside ? offsets[lane] + subscripts[lane] * operation.stride : -1;
    }
  }

  void check(const TileOperation& operation, Index count) const {
    const Index* indices = integers(operation.arguments[0]);
    const Index* limits = integers(operation.arguments[1]);
    for (Index lane = 0; lane < count; ++lane) {
      const bool inside = indices[lane] >= 0 && indices[lane] < limits[lane];
      integers(operation.result)[lane] = inside ? indices[lane] : 0;
      std::uint64_t none = 0;
      if (!inside && __atomic_compare_exchange_n(&context_.fault->site, &none, operation.constant.bits + 1,
                                                 false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
        context_.fault->index = indices[lane];
        context_.fault->limit = limits[lane];
      }
    }
  }

  void spread(const TileOperation& operation, const Tile& tile) const {
    const std::byte* from = slot(operation.arguments[0]);
    const bool across = program_.across_rows;
    const Index length = across ? tile.rows : tile.columns;
    for (Index line = 0; line < (across ? tile.columns : tile.rows); ++line) {
      operation.move(slot(operation.result) + line * length * operation.lane_width,
                     from + (across ? 0 : line * operation.lane_width), across ? 1 : 0, length);
    }
  }

  void fill(const TileOperation& operation, Index count) const {
    alignas(8) std::array<std::byte, 8> value{};
    operation.constant.store(value.data());
    operation.move(slot(operation.result), value.data(), 0, count);
  }

  void run(const TileOperations& operations, const Tile& tile) const {
    for (const TileOperation& operation : operations) {
      if (operation.writes_state && !healthy_) {
        continue;
      }
      const Index count = operation.elements ? tile.rows * tile.columns : tile.rows;
      const auto& [first, second, third] = operation.arguments;
      const std::array<const void*, 3> arguments = {slot(first), slot(second), slot(third)};
      switch (operation.kind) {
        case Kind::Fill: fill(operation, count); break;
        case Kind::Map: operation.map(slot(operation.result), arguments.data(), count); break;
        case Kind::Offsets: write_offsets(operation, tile); break;
        case Kind::Load:
        case Kind::Store: move_runs(operation, tile); break;
        case Kind::Gather:
        case Kind::Scatter: move_indexed(operation, count); break;
        case Kind::Advance: advance(operation, count); break;
        case Kind::Check: check(operation, count); break;
        case Kind::Spread: spread(operation, tile); break;
        case Kind::Reduce:
          operation.reduce(slot(operation.result), arguments[0], tile.rows, tile.columns);
          break;
      }
    }
  }

  const TileProgram& program_;
  const RunContext& context_;
  std::byte* slots_;
  bool healthy_;
};

class KernelRoutine final : public Routine {
 public:
  KernelRoutine(const Kernel& kernel, const Block& block, const TileMath& math)
      : program_(kernel, block, math) {
    // Enough work to pay for waking a thread, and for filling the uniform values.
    constexpr Index kTaskElements = 16 * kTileLanes;
    const Index tile_elements = program_.tile_rows * std::clamp<Index>(program_.columns, 1, kTaskElements);
    task_rows_ = program_.tile_rows * divide_rounding_up(kTaskElements, tile_elements);
  }

  Bytes workspace(int threads) const override { return scratch_bytes() * threads; }
  Bytes scratch_bytes() const { return program_.slots * kTileBytes; }

  void run(const RunContext& context) const override {
    const bool healthy = context.fault->site == 0;
    context.run_tasks(divide_rounding_up(program_.rows, task_rows_), [&](Index task, int thread) {
      const TileMachine machine(program_, context, context.scratch + thread * scratch_bytes(), healthy);
      machine.run_rows(task * task_rows_, std::min(program_.rows, (task + 1) * task_rows_));
    });
  }

 private:
  TileProgram program_;
  Index task_rows_;
};

}  // namespace

Proposal propose_tiles(const Request& request) {
  const auto* kernel = std::get_if<Kernel>(&request.operation);
  return kernel != nullptr ? proposed<KernelRoutine>(*kernel, request.block, request.math) : Declined();
}

}  // namespace tape::cpu

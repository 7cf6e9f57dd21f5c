// Runs a tile program's operations on one thread.
#pragma once

#include "ops/cpu/routine.h"
#include "ops/cpu/tile_program.h"

namespace tape::cpu {

class TileMachine {
 public:
  static Bytes scratch_bytes(const TileProgram& program) {
    return program.slots * kTileBytes + aligned_size(program.slots * Bytes{sizeof(SlotState)});
  }

  /// No tile will have more than `lanes`.
  TileMachine(const TileProgram& program, const RunContext& context, std::byte* scratch, std::int64_t lanes);

  /// The whole kernel, for these rows.
  void run_rows(const Rectangle& rows) const;
  /// The same for an epilogue. The result that it reads is at `result`, without gaps between the lines.
  void run_epilogue(const Rectangle& rows, const std::byte* result);

  // Long rows are shared among threads. Each pass is then a round of tasks, which leave their pieces' totals.

  /// Room for the totals of one tile of rows.
  static Bytes totals_bytes(const TileProgram& program);
  /// Runs one piece of a pass, once all pieces of the earlier passes have run.
  void run_piece(const Rectangle& rows, std::size_t pass, std::int64_t piece, std::byte* totals) const;

 private:
  struct SlotState {
    /// Its home, or memory that is laid out as the tile is.
    std::byte* place;
    /// What a load that repeats last put in the home.
    const std::byte* source = nullptr;
    Patch patch = {};
  };

  std::byte* slot(Slot number) const { return states_[number].place; }
  std::int64_t* integers(Slot number) const { return reinterpret_cast<std::int64_t*>(slot(number)); }

  template <typename Visit>
  void for_each_run(const OperandWalk& walk, bool elements, const Tile& tile, const Visit& visit) const;
  /// Where the operation writes its result.
  std::byte* place_for(const TileOperation& operation, const Tile& tile, std::int64_t count) const;
  void move_runs(const TileOperation& operation, const Tile& tile, std::int64_t count) const;
  void gather_rows(const TileOperation& operation, const Tile& tile) const;
  void write_offsets(const TileOperation& operation, const Tile& tile) const;
  void check(const TileOperation& operation, std::int64_t count) const;
  void run(const TileOperations& operations, const Tile& tile) const;
  void run_columns(const TileProgram::Pass& pass, const Rectangle& rows, std::int64_t first,
                   std::int64_t end) const;
  void run_tile(const Rectangle& rows) const;

  const TileProgram& program_;
  const RunContext& context_;
  std::byte* homes_;
  SlotState* states_;
  const std::byte* result_ = nullptr;
};

}  // namespace tape::cpu

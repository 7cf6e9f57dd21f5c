#include "ops/cpu/tile_machine.h"

#include <cstring>

namespace tape::cpu {

TileMachine::TileMachine(const TileProgram& program, const RunContext& context, std::byte* scratch,
                         Index lanes)
    : program_(program),
      context_(context),
      homes_(scratch),
      states_(reinterpret_cast<SlotState*>(scratch + program.slots * kTileBytes)) {
  for (Slot number = 0; number < program.slots; ++number) {
    states_[number] = {homes_ + number * kTileBytes};
  }
  run(program.uniform, {{0, std::min(kTileLanes, lanes)}, 0, 1});
}

void TileMachine::run_rows(const Rectangle& rows) const {
  const Index width = rows.lines > 1 && program_.transposed_pitch ? kTransposedTile : program_.tile_rows;
  const Index lines = program_.tile_rows / std::min(width, rows.width);
  for (Index line = 0; line < rows.lines; line += lines) {
    for (Index at = 0; at < rows.width && !context_.cancelled; at += width) {
      run_tile({rows.first + line * rows.pitch + at, std::min(width, rows.width - at),
                std::min(lines, rows.lines - line), rows.pitch});
    }
  }
}

void TileMachine::run_epilogue(const Rectangle& rows, const std::byte* result) {
  const Index lines = std::max<Index>(kTileLanes / rows.width, 1);
  for (Index line = 0; line < rows.lines; line += lines) {
    for (Index at = 0; at < rows.width; at += kTileLanes) {
      result_ = result + (line * rows.width + at) * kResultWidth;
      run_tile({rows.first + line * rows.pitch + at, std::min(kTileLanes, rows.width - at),
                std::min(lines, rows.lines - line), rows.pitch});
    }
  }
}

Bytes TileMachine::totals_bytes(const TileProgram& program) {
  Bytes bytes = 0;
  for (const TileProgram::Pass& pass : program.passes) {
    bytes += std::ssize(pass.totals) * program.pieces * program.tile_rows * 8;
  }
  return bytes;
}

void TileMachine::run_piece(const Rectangle& rows, std::size_t pass, Index piece, std::byte* totals) const {
  const Bytes each = program_.tile_rows * 8;
  for (const TileProgram::Pass& earlier : std::span(program_.passes).first(pass)) {
    run(earlier.rows, {rows});
    for (const TileProgram::Total& total : earlier.totals) {
      for (Index other = 0; other < program_.pieces; ++other, totals += each) {
        total.join(slot(total.slot), totals, rows.width, 1);
      }
    }
  }
  const TileProgram::Pass& own = program_.passes[pass];
  const Index columns =
      divide_rounding_up(program_.columns, program_.pieces * program_.tile_columns) * program_.tile_columns;
  run_columns(own, rows, piece * columns, std::min((piece + 1) * columns, program_.columns));
  for (const TileProgram::Total& total : own.totals) {
    std::memcpy(totals + piece * each, slot(total.slot), each);
    totals += program_.pieces * each;
  }
}

void TileMachine::run_tile(const Rectangle& rows) const {
  for (const TileProgram::Pass& pass : program_.passes) {
    if (context_.cancelled) {
      return;
    }
    run_columns(pass, rows, 0, program_.columns);
  }
}

void TileMachine::run_columns(const TileProgram::Pass& pass, const Rectangle& rows, Index first,
                              Index end) const {
  run(pass.rows, {rows});
  if (pass.limit) {
    end = std::min(end, std::ranges::max(std::span(integers(*pass.limit), rows.width)));
  }
  for (; first < end && !pass.elements.empty() && !context_.cancelled; first += program_.tile_columns) {
    run(pass.elements, {rows, first, std::min(program_.tile_columns, end - first)});
  }
}

template <typename Visit>
void TileMachine::for_each_run(const OperandWalk& walk, bool elements, const Tile& tile,
                               const Visit& visit) const {
  if (elements) {
    walk.for_each_element(tile, program_.across_rows, visit);
  } else {
    walk.for_each_row(tile, visit);
  }
}

std::byte* TileMachine::place_for(const TileOperation& operation, const Tile& tile, Index count) const {
  std::byte* place = homes_ + operation.result * kTileBytes;
  if (const auto& destination = operation.destination) {
    for_each_run(destination->second, operation.elements, tile, [&](const Run& run) {
      if (run.patch.is_tile(count)) {
        place = context_.buffers[destination->first] + run.offset * operation.lane_width;
      }
    });
  }
  return place;
}

void TileMachine::move_runs(const TileOperation& operation, const Tile& tile, Index count) const {
  const bool stores = operation.kind == TileOperation::Kind::Store;
  SlotState& state = states_[stores ? operation.arguments[0] : operation.result];
  std::byte* memory = context_.buffers[operation.buffer];
  for_each_run(operation.walk, operation.elements, tile, [&](const Run& run) {
    std::byte* lane = state.place + run.lane * operation.lane_width;
    std::byte* element = memory + run.offset * operation.stored_width;
    Patch patch = run.patch;
    if (patch.line_stride == patch.count * patch.stride) {
      patch = {patch.count * patch.lines, patch.stride};
    }
    if (operation.reads_in_place && patch.is_tile(count)) {
      state.place = element;
    } else if (stores && lane != element) {
      operation.move(element, lane, patch);
    } else if (!stores && (!operation.repeats || state.source != element || state.patch != patch)) {
      operation.move(lane, element, patch);
      state.source = patch.count * patch.lines == count ? element : nullptr;
      state.patch = patch;
    }
  });
}

void TileMachine::gather_rows(const TileOperation& operation, const Tile& tile) const {
  for (Index row = 0; row < tile.rows.width; ++row) {
    std::byte* const lanes = slot(operation.result) + row * tile.columns * operation.lane_width;
    const Index offset = integers(operation.arguments[0])[row];
    if (offset < 0) {
      std::memset(lanes, 0, tile.columns * operation.lane_width);
      continue;
    }
    operation.walk.inner.for_each_run(tile.first_column, tile.columns, 0, offset, [&](const Run& run) {
      operation.move(lanes + run.lane * operation.lane_width,
                     context_.buffers[operation.buffer] + run.offset * operation.stored_width, run.patch);
    });
  }
}

void TileMachine::write_offsets(const TileOperation& operation, const Tile& tile) const {
  for_each_run(operation.walk, operation.elements, tile, [&](const Run& run) {
    program_.math.offsets(integers(operation.result) + run.lane, run.offset, run.patch);
  });
}

void TileMachine::check(const TileOperation& operation, Index count) const {
  const Index* indices = integers(operation.arguments[0]);
  const Index* limits = integers(operation.arguments[1]);
  const Index lane = program_.math.check(integers(operation.result), indices, limits, count);
  std::uint64_t none = 0;
  if (lane < count && __atomic_compare_exchange_n(&context_.fault->site, &none, operation.constant.bits + 1,
                                                  false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    context_.fault->index = indices[lane];
    context_.fault->limit = limits[lane];
  }
}

void TileMachine::run(const TileOperations& operations, const Tile& tile) const {
  using Kind = TileOperation::Kind;
  const Index rows = tile.rows.count();
  for (const TileOperation& operation : operations) {
    if (operation.writes_state && !context_.healthy) {
      continue;
    }
    const Index count = operation.elements ? rows * tile.columns : rows;
    const auto& [first, second, third, fourth] = operation.arguments;
    const std::array<const void*, 4> arguments = {slot(first), slot(second), slot(third), slot(fourth)};
    std::byte* const result = states_[operation.result].place = place_for(operation, tile, count);
    switch (operation.kind) {
      case Kind::Fill: {
        alignas(8) std::array<std::byte, 8> value{};
        operation.constant.store(value.data());
        operation.move(result, value.data(), {count, 0});
        break;
      }
      case Kind::Map: operation.map(result, arguments.data(), count); break;
      case Kind::Offsets: write_offsets(operation, tile); break;
      case Kind::Load:
      case Kind::Store: move_runs(operation, tile, count); break;
      // NOLINTNEXTLINE(*-const-cast): a slot is written only in its home.
      case Kind::Result: states_[operation.result].place = const_cast<std::byte*>(result_); break;
      case Kind::Gather:
        operation.move_at(result, context_.buffers[operation.buffer], integers(first), count);
        break;
      case Kind::Scatter:
        operation.move_at(context_.buffers[operation.buffer], slot(second), integers(first), count);
        break;
      case Kind::GatherRows: gather_rows(operation, tile); break;
      case Kind::Advance:
        program_.math.advance(integers(operation.result), integers(first), count, operation.extent,
                              operation.stride);
        break;
      case Kind::Check: check(operation, count); break;
      case Kind::Spread:
        operation.move(
            result, arguments[0],
            program_.across_rows ? Patch{rows, 1, tile.columns, 0} : Patch{tile.columns, 0, rows, 1});
        break;
      case Kind::Reduce: operation.reduce(result, arguments[0], rows, tile.columns); break;
    }
  }
}

}  // namespace tape::cpu

// Takes blocks of a routine's result from its scratch to their place, and runs the request's epilogue on each
// while it is in the cache. If nothing else reads an f32 or i32 result, it is never stored.
#pragma once

#include "ops/cpu/tile_machine.h"

namespace tape::cpu {

class ResultWriter {
 public:
  ResultWriter(const Request& request, const View& result);

  bool fuses_epilogue() const { return epilogue_.has_value(); }
  /// For each thread.
  Bytes scratch_bytes() const { return epilogue_ ? TileMachine::scratch_bytes(*epilogue_) : 0; }

  /// `values` are of the compute type, have no gaps between lines, and are followed by 8 readable ones.
  /// `place` counts elements from the view's start, and the values of a line go `stride` apart.
  void write(const RunContext& context, std::byte* scratch, const void* values, Rectangle place,
             Index stride = 1) const;

 private:
  DenseOperand result_;
  Bytes width_;
  TileMath::Move store_;
  bool is_stored_ = true;
  std::optional<TileProgram> epilogue_;
};

}  // namespace tape::cpu

// Copies commands to a tape of their own, which has only the buffers, locations and functions that they name.
#pragma once

#include "schema/tape.h"

namespace tape {

class Excerpt {
 public:
  /// `part` has the symbols of `whole`. Both must outlive this.
  Excerpt(const Tape& whole, Tape& part) : whole_(whole), part_(part) {}

  /// These give their argument in the numbering of the part. Callees lose their requirements.
  BufferId add_buffer(BufferId id);
  Commands add_commands(Commands commands);

  /// The part's buffers by the whole's, and the whole's locations by the part's.
  const std::map<BufferId, BufferId>& buffers() const { return buffers_; }
  const std::vector<LocationId>& locations() const { return locations_; }

 private:
  LocationId add_location(std::uint64_t id);
  FunctionId add_function(FunctionId id);
  void relocate(Commands& commands);

  const Tape& whole_;
  Tape& part_;
  std::map<BufferId, BufferId> buffers_;
  std::map<FunctionId, FunctionId> functions_;
  std::vector<LocationId> locations_;
};

}  // namespace tape

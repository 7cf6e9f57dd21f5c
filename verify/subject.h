// What is to be verified: a source, a tape or a recorded call, told apart by content.
#pragma once

#include "verify/verify.h"

namespace tape {

struct Subject {
  Tape tape;
  std::optional<Source> source = {};
  /// These two are a recorded call's.
  std::string function = {};
  NamedTensors tensors = {};
  /// If the source was to be quantised: its tape without that and without the given weights.
  std::optional<Tape> in_floats = {};

  /// `trace` is called if the file is a source. The tape is validated.
  static Subject read(const std::string& path, const std::function<Source()>& trace);

  /// The functions to check: `name`, or the recorded one, or else all of them if `all` allows.
  std::vector<FunctionId> functions(const std::string& name, bool all) const;
  /// Sets the request's function and source, and whatever a recording has that it lacks.
  VerifyRequest completed(VerifyRequest request, FunctionId id) const;
};

}  // namespace tape

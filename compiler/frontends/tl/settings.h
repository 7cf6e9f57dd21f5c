// Applies --set and --config to a program's constants.
#pragma once

#include "compiler/frontends/tl/interpreter.h"
#include "compiler/frontends/tl/source_options.h"

namespace tape::compiler {

class Settings {
 public:
  explicit Settings(const SourceOptions& options);

  /// The value for the constant `name`. A setting must be of the same kind as `declared`, unless that is
  /// none.
  Object value_of(const std::string& name, const Object& declared, Interpreter& interpreter);
  std::int64_t bound_of(const std::string& name, std::int64_t declared);

  /// Throws if a setting or a bound has named nothing.
  void check_all_used() const;

 private:
  const SourceOptions& options_;
  std::deque<Scope> objects_;
  std::map<std::string, Object> config_;
  std::vector<std::string> constants_;
  std::vector<std::string> dimensions_;
};

}  // namespace tape::compiler

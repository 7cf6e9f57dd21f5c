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

  /// Throws if a setting, a bound or the config has named nothing.
  void check_all_used() const;
  /// Each constant as JSON. One that a setting gave is null, since it is meant to override any config.
  const std::map<std::string, std::string>& recorded() const { return recorded_; }

 private:
  struct Entry {
    Object value;
    std::string json;
  };

  /// Gives its keys.
  std::vector<std::string> read_config(const std::string& text);

  const SourceOptions& options_;
  std::deque<Scope> objects_;
  std::map<std::string, Entry> config_;
  std::vector<std::string> given_keys_;
  std::map<std::string, std::string> recorded_;
  std::vector<std::string> constants_;
  std::vector<std::string> dimensions_;
};

}  // namespace tape::compiler

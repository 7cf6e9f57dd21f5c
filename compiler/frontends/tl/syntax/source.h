// Source text, places in it, and the form in which errors about it are shown.
#pragma once

#include "base/error.h"

namespace tape::compiler {

struct Source {
  std::string name;
  std::string text;
  bool is_library = false;
};

struct Place {
  const Source* source = nullptr;
  std::uint32_t offset = 0;
  std::uint32_t line = 0;

  Location location() const;
};

/// Throws ErrorCode::BadSource: the place and `message`, the line with a caret, and then `notes`.
[[noreturn]] void fail_at(const Place& place, std::string_view message, std::string_view notes = "");

}  // namespace tape::compiler

// The one exception type that Tape throws.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tape {

enum class ErrorCode : std::uint8_t {
  BadInput,     // a wrong argument, file, name, type or shape
  BadSource,    // a program that does not compile
  BadTape,      // a tape that is damaged or breaks the format's rules
  Fault,        // a run met an index out of range
  Cancelled,    // a run was cancelled
  OutOfMemory,  // the device has no room
  Device,       // the device is missing, or failed
  Internal,     // a fault in Tape itself
};

/// A place in a source file, and the op there. Lines and columns count from 1; 0 is unknown.
struct Location {
  std::string file;
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::string op;

  auto operator<=>(const Location&) const = default;
};

/// "file:line:column", or as much of it as is known.
std::string to_string(const Location& location);

/// `what()` is the whole message, with the op, shapes and place where they are known.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, Location location = {})
      : std::runtime_error(message), code_(code), location_(std::move(location)) {}

  ErrorCode code() const { return code_; }
  const Location& location() const { return location_; }

 private:
  ErrorCode code_;
  Location location_;
};

/// The part of `fail` that need not be compiled for each list of arguments.
[[noreturn]] void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_formatted(code, format, fmt::make_format_args(arguments...));
}

/// Runs `work`, and puts `context` in front of the message of any Error that it throws.
template <typename Work>
decltype(auto) with_context(std::string_view context, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", context, error.what()), error.location());
  }
}

/// `text` in double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

/// "; did you mean 'x'?" for the candidate nearest to `name`, or "" when none is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& candidates);

/// The texts that `describe` gives for `items`, with `separator` between them.
template <typename Items, typename Describe>
std::string join(const Items& items, std::string_view separator, Describe describe) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    text += describe(item);
    before = separator;
  }
  return text;
}

template <typename Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace tape

// Whole-file input and output. Errors name the path and the system's reason.
#pragma once

#include <cstdio>
#include <functional>
#include <span>
#include <string>

#include "base/host_tensor.h"

namespace tape {

/// A file's bytes: memory-mapped where it is a regular file, and read otherwise. Whoever needs them
/// for long should take a copy, since a mapping follows the file if another program rewrites it.
SharedBytes read_file(const std::string& path);

/// Takes the pieces of a file, in order.
using ByteSink = std::function<void(std::span<const std::byte>)>;

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Writes what `produce` gives to its sink. The file appears whole or not at all: if anything fails,
/// an earlier file at `path` is untouched. A pipe or a device is written directly.
void write_file(const std::string& path, const std::function<void(const ByteSink&)>& produce);
void write_file(const std::string& path, std::string_view text);

/// Throws now if write_file could not create `path`, so that long work is not lost at its end.
void check_writable(const std::string& path);

/// While this lives, read_file refuses the files that are to be written, under any name or link, so that no
/// output replaces an input. It holds for the whole process, and only the newest one counts.
class ReservedOutputs {
 public:
  struct Output {
    /// What asks for it, for messages.
    std::string flag;
    std::string path;
  };

  /// Throws if one cannot be written, or if two are the same file.
  explicit ReservedOutputs(std::vector<Output> outputs);
  ReservedOutputs(const ReservedOutputs&) = delete;
  ReservedOutputs& operator=(const ReservedOutputs&) = delete;
  ~ReservedOutputs();

  void check_unreserved(const std::string& path) const;

 private:
  std::vector<Output> outputs_;
  const ReservedOutputs* outer_;
};

}  // namespace tape

// The binary form of a tape. Reading checks the container: length, checksum, FlatBuffers structure and
// enum values. The rules about what commands may do are the validator's.
#pragma once

#include "base/file.h"
#include "schema/tape.h"

namespace tape {

inline constexpr std::uint32_t kFormatVersion = 2;
inline constexpr std::uint64_t kWeightAlignment = 256;

bool looks_like_tape(std::span<const std::byte> file);

/// The tape's weights share `file`'s bytes.
Tape decode_tape(const SharedBytes& file);
void encode_tape(const Tape& tape, const ByteSink& sink);
SharedBytes encode_tape(const Tape& tape);

Tape read_tape(const std::string& path);
void write_tape(const Tape& tape, const std::string& path);

}  // namespace tape

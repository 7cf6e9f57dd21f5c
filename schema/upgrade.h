// Turns what an earlier format version stored into today's structs. Nothing past the readers knows of
// versions.
#pragma once

#include "schema/tape.h"

namespace tape {

/// The name of a version-1 composite, from its CompositeKind.
std::string_view version_1_name(std::uint8_t kind);

/// Gives `composite`, which has its name and views, the attributes that version 1 kept by position.
void upgrade_version_1(Composite& composite, std::span<const std::int64_t> numbers, double scale);

}  // namespace tape

// Scans whose turns are written out, so that they fuse with one another and need no loop on the device.
#pragma once

#include "compiler/graph/builder.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {

/// One item along the first axis.
Value item_of(Value sequence, std::int64_t index);

/// Whether a scan of this length is unrolled, unless it is told otherwise.
bool is_worth_unrolling(const Size& length);

/// As scan(), for a length that is a constant of 1 or more.
Values unrolled_scan(const Values& carried, const Values& sequences, bool backwards, const Body& body);
/// As scan(), unrolled where that is worth it.
Values sweep(const Values& carried, const Values& sequences, bool backwards, const Body& body);

}  // namespace tape::compiler

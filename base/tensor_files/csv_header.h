// Tells a table's header from its first row of data, and says so where that cannot be done.
#pragma once

#include <cstdint>

#include "base/tensor_files/csv_rows.h"

namespace tape {

/// Only ASCII letters change.
std::string in_lower_case(std::string_view cell);

enum class FirstRow : std::uint8_t { Header, Data, Ambiguous };

/// What the row that `rows` is on is, judged against those below it.
FirstRow judge_first_row(const CsvRows& rows);

/// Whether that row is a title: one cell of text, with only other titles between it and a wider header.
bool is_title(const CsvRows& rows);

/// Whether that row's first cell calls it a total.
bool is_total(const CsvRows& rows);

/// Whether the cell is blank, or a mark such as NA, null or #N/A.
bool marks_missing_value(std::string_view cell);

}  // namespace tape

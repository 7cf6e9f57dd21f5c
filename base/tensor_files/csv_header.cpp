#include "base/tensor_files/csv_header.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/tensor_files/csv_numbers.h"

namespace tape {
namespace {

/// Enough to see past a run of missing values.
constexpr int kSampleRows = 100;
constexpr int kMostTitles = 20;

/// A number, or such an attempt at one as 5%, $3 or 12 kg.
bool is_value(std::string_view cell) {
  const std::size_t first =
      cell.find_first_of("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
  // The longest signs, such as the euro's, take three bytes.
  return (first <= 3 && cell[first] <= '9') || CsvNumbers::could_be_number(cell);
}

bool is_name(std::string_view cell) { return !marks_missing_value(cell) && !is_value(cell); }

std::optional<std::int64_t> whole_number(std::string_view cell) {
  const std::optional<Scalar> number = CsvNumbers().parse(cell);
  return number && number->type == DType::I64 && !cell.empty() && cell.back() <= '9'
             ? std::optional(number->as<std::int64_t>())
             : std::nullopt;
}

struct ColumnSample {
  bool has_value = false;
  bool has_whole_number = false;
};

std::vector<ColumnSample> sample_below(const CsvRows& first) {
  std::vector<ColumnSample> columns(first.width());
  CsvRows rows = first.following();
  for (int count = 0; count < kSampleRows && rows.next_filled(); ++count) {
    for (std::size_t index = 0; index < std::min(columns.size(), rows.width()); ++index) {
      ColumnSample& column = columns[index];
      column.has_value = column.has_value || is_value(rows.cell(index));
      column.has_whole_number = column.has_whole_number || whole_number(rows.cell(index));
    }
  }
  return columns;
}

/// pandas names columns 0, 1, 2, and a table of years has a column for each.
bool counts_like_a_header(const CsvRows& first, const std::vector<ColumnSample>& below,
                          const CsvRows& second) {
  std::vector<std::size_t> columns;
  for (std::size_t column = 0; column < first.width(); ++column) {
    if (CsvNumbers::could_be_number(first.cell(column))) {
      columns.push_back(column);
    }
  }
  const std::int64_t start = whole_number(first.cell(columns.front())).value_or(-1);
  const bool are_years = start >= 1900 && start <= 2100 && columns.size() > 1;
  if (start != 0 && !are_years) {
    return false;
  }
  bool is_over_decimals = false;
  std::int64_t next = start;
  for (const std::size_t column : columns) {
    if (whole_number(first.cell(column)) != next++) {
      return false;
    }
    is_over_decimals = is_over_decimals || (below[column].has_value && !below[column].has_whole_number);
  }
  // Among whole numbers, 0,1 is too common a row to doubt, and so is a count that the next row carries on.
  return is_over_decimals ||
         ((are_years || columns.size() > 2) && whole_number(second.cell(columns.front())) != next);
}

/// pandas saves an array under `,0,1,2`, with the rows numbered from 0 in the first column.
bool heads_an_index(const CsvRows& first) {
  CsvRows rows = first.following();
  bool counts = first.cell(0).empty();
  for (std::size_t column = 1; column < first.width(); ++column) {
    counts = counts && first.cell(column) == std::to_string(column - 1);
  }
  for (int row = 0; row < 3 && rows.next_filled(); ++row) {
    counts = counts && rows.cell(0) == std::to_string(row);
  }
  return counts;
}

}  // namespace

std::string in_lower_case(std::string_view cell) {
  std::string text(cell);
  for (char& character : text) {
    character = character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a') : character;
  }
  return text;
}

bool marks_missing_value(std::string_view cell) {
  static constexpr std::array<std::string_view, 10> kMarkers = {"",     "na",  "n/a", "<na>", "null",
                                                                "none", "nil", "-",   "?",    "."};
  // A spreadsheet's errors are spelt #N/A, #DIV/0! and #NAME?.
  const bool is_error =
      cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?') || cell == "#N/A");
  return is_error || std::ranges::count(kMarkers, in_lower_case(cell)) > 0;
}

FirstRow judge_first_row(const CsvRows& rows) {
  const bool has_number = std::ranges::any_of(rows.cells(), CsvNumbers::could_be_number);
  CsvRows second = rows.following();
  if (!second.next_filled()) {
    return !has_number && std::ranges::any_of(rows.cells(), is_name) ? FirstRow::Header : FirstRow::Data;
  }
  if (heads_an_index(rows)) {
    return FirstRow::Header;
  }
  const std::vector<ColumnSample> below = sample_below(rows);
  bool names_values = false;
  for (std::size_t column = 0; column < below.size(); ++column) {
    names_values = names_values || (below[column].has_value && is_name(rows.cell(column)));
  }
  if (!has_number) {
    return names_values ? FirstRow::Header : FirstRow::Ambiguous;
  }
  return names_values || counts_like_a_header(rows, below, second) ? FirstRow::Ambiguous : FirstRow::Data;
}

bool is_title(const CsvRows& rows) {
  CsvRows below = rows.following();
  const CsvRows* row = &rows;
  for (int count = 0; count < kMostTitles && row->width() == 1 && !CsvNumbers::could_be_number(row->cell(0));
       ++count) {
    row = &below;
    if (below.next_filled() && below.width() > 1) {
      return judge_first_row(below) == FirstRow::Header;
    }
  }
  return false;
}

bool is_total(const CsvRows& rows) {
  static constexpr std::array<std::string_view, 5> kLabels = {"total", "totals", "grand total", "sum",
                                                              "total:"};
  const auto label = std::ranges::find_if_not(rows.cells(), &std::string_view::empty);
  return label != rows.cells().end() && label->size() < 12 &&
         std::ranges::count(kLabels, in_lower_case(*label)) > 0;
}

}  // namespace tape

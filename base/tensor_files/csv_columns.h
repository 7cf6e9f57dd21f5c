// Finding a table's columns by name or number, and telling those of text from those of numbers.
#pragma once

#include "base/tensor_files/csv.h"

namespace tape {

class ColumnFinder {
 public:
  explicit ColumnFinder(const CsvTable& table);

  /// Whether the column has a name that no other has.
  bool has_own_name(std::size_t column) const;
  /// The column with this name, in any case, or this number from 1.
  std::optional<std::size_t> column_called(std::string_view text) const;
  /// Each item lists names, numbers and ranges of either, with commas between them. Throws if one is not
  /// found.
  std::vector<std::size_t> columns_of(const std::vector<std::string>& items) const;

 private:
  static constexpr std::size_t kRepeated = std::string::npos;

  void add_item(std::string_view text, std::vector<std::size_t>& columns) const;

  const CsvTable& table_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
  std::map<std::string, std::size_t, std::less<>> by_any_case_;
};

/// For each of the columns, its different texts in sorted order, or none if it is a column of numbers,
/// perhaps with a few slips. Marks such as NA are no texts, unless `keeps_marks`.
std::vector<std::vector<std::string>> texts_in(const CsvTable& table, const std::vector<std::size_t>& columns,
                                               bool keeps_marks);

}  // namespace tape

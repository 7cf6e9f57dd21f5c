// CSV as spreadsheets and scripts save it: commas, semicolons or tabs; decimal commas beside the last
// two; quotes; a header, a title above it, empty rows; a byte-order mark, CRLF, UTF-16.
#pragma once

#include "base/file.h"

namespace tape {

class CsvTable {
 public:
  struct Row {
    /// The row's number as a spreadsheet shows it.
    std::size_t number;
    std::vector<std::string> cells;
  };

  explicit CsvTable(std::string_view file);

  /// The names of the columns, or nothing if the file has no header.
  const std::vector<std::string>& header() const { return header_; }
  const std::vector<Row>& rows() const { return rows_; }
  std::size_t width() const { return width_; }

  /// The columns as [rows, columns]: i64 if every cell is an integer, and otherwise f64. A blank or
  /// bad cell is an error that names its row and column.
  HostTensor numbers(const std::vector<std::size_t>& columns) const;
  HostTensor numbers() const;

  std::optional<Scalar> number(std::string_view cell) const;
  /// `problem` completes "row 3, column 2 ...".
  [[noreturn]] void fail_at(const Row& row, std::size_t column, std::string_view problem) const;

 private:
  void find_header();
  void check_decimal_marks() const;

  char separator_ = ',';
  std::size_t width_ = 0;
  std::vector<std::string> header_;
  std::vector<Row> rows_;
};

/// For some tensors of integers, by name: the text that each value stands for.
using ClassNames = std::map<std::string, std::vector<std::string>>;

/// That text, if `name` has one for `value`.
std::optional<std::string> class_name(const ClassNames& classes, const std::string& name, Scalar value);

/// One row for each index of the first axis, which the tensors must share. Several tensors go side by
/// side under a header; one alone has no header.
void encode_csv(const NamedTensors& tensors, const ByteSink& sink, const ClassNames& classes = {});

}  // namespace tape

// CSV as spreadsheets and scripts save it: commas, semicolons or tabs; either decimal mark; quotes; a header,
// a title above it, empty rows; any line end. Where a file can be read in two ways it is refused, and the
// message names the flag of the tape tool that sets the option which settles it.
#pragma once

#include "base/file.h"
#include "base/tensor_files/csv_numbers.h"
#include "base/tensor_files/csv_rows.h"

namespace tape {

/// What is not set is worked out from the file, if the file leaves no doubt.
struct CsvOptions {
  /// As iconv names it. A byte-order mark overrides it, and the default is UTF-8.
  std::string encoding = {};
  char separator = 0;
  char decimal_mark = 0;
  std::optional<bool> header = {};
  /// Lines to pass over at the top, and rows at the bottom.
  std::optional<std::size_t> skip_rows = {};
  std::optional<std::size_t> skip_footer = {};
  /// Columns will be picked by name, so a first row that may be a header is one.
  bool expects_names = false;
};

/// It holds only the text, and walks it again for each request.
class CsvTable {
 public:
  explicit CsvTable(const SharedBytes& file, const CsvOptions& options = {});

  /// The names of the columns, or nothing if the file has no header.
  const std::vector<std::string>& header() const { return header_; }
  std::size_t width() const { return width_; }
  std::int64_t height() const { return height_; }
  /// Whether the first column has no name, as the index that pandas saves has none.
  bool has_index() const;
  /// All but such an index.
  std::vector<std::size_t> all_columns() const;
  /// Sentences about the rows that were left out unasked: titles, and empty rows among the data.
  const std::vector<std::string>& notes() const { return notes_; }

  /// Visits each row of data.
  void for_each_row(const std::function<void(const CsvRows&)>& visit) const;

  /// The columns as [rows, columns]. Without a `type` they are i64 if every cell is an integer, and otherwise
  /// f64. A missing value is NaN. A cell that is no number, or does not fit, is an error that names its row
  /// and column.
  HostTensor numbers(const std::vector<std::size_t>& columns, std::optional<DType> type = {}) const;

  /// One such cell.
  Scalar number_at(const CsvRows& row, std::size_t column) const;

  /// `row 3, column 2 ("mass")`.
  std::string place_of(std::size_t row_number, std::size_t column) const;

 private:
  CsvRows find_body(const CsvOptions& options, std::string_view text, std::size_t first_number);
  void measure_body(const CsvOptions& options);
  void check_width(const CsvRows& row, std::size_t most) const;
  std::string advice_for(const CsvRows& row, std::string_view cell) const;

  SharedBytes text_;
  char separator_ = ',';
  CsvNumbers numbers_;
  std::vector<std::string> header_;
  /// It stands just before the first row of data.
  CsvRows body_{{}, ',', 1};
  std::size_t width_ = 0;
  std::int64_t height_ = 0;
  std::vector<std::string> notes_;
};

/// For some tensors of integers, by name: the text that each value stands for.
using ClassNames = std::map<std::string, std::vector<std::string>>;

/// That text, if `name` has one for `value`. A negative value is no class, and its text is empty.
std::optional<std::string> class_name(const ClassNames& classes, const std::string& name, Scalar value);

/// A column's name, and its text in each row.
using TextColumns = std::vector<std::pair<std::string, std::vector<std::string>>>;

/// A header, and then one row for each index of the first axis, which the tensors and `leading` must share.
void encode_csv(const NamedTensors& tensors, const ByteSink& sink, const ClassNames& classes = {},
                const TextColumns& leading = {});

}  // namespace tape

// The numbers in a table's cells, with a point or a comma as the decimal mark and the other between
// thousands.
#pragma once

#include "base/dtype.h"

namespace tape {

class CsvNumbers {
 public:
  /// With a `mark` of 0, each cell must show which mark it has, or else the other cells must.
  explicit CsvNumbers(char mark = 0) : stated_(mark) {}

  /// Notes the decimal mark that this cell shows, if it is a number that shows one.
  void observe(std::string_view cell);
  void note_mark(char mark) { (mark == '.' ? has_point_ : has_comma_) = true; }

  /// An i64, a u64 or an f64. It gives nothing for text, and for a number such as 1,234 whose mark is
  /// unsettled.
  std::optional<Scalar> parse(std::string_view cell) const;
  /// Whether the cell is a number with one mark or the other.
  static bool could_be_number(std::string_view cell);

 private:
  char stated_;
  bool has_point_ = false;
  bool has_comma_ = false;
};

}  // namespace tape

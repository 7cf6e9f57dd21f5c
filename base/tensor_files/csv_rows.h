// Splits CSV text into rows and cells, one row at a time, so that a table of any length needs no index.
#pragma once

#include <list>
#include <string>
#include <string_view>
#include <vector>

namespace tape {

class CsvRows {
 public:
  /// `text` must outlive this. Its first row has the number `first_number`.
  CsvRows(std::string_view text, char separator, std::size_t first_number)
      : rest_(text), separator_(separator), number_(first_number - 1) {}

  /// Moves to the next row, empty or not, and says whether there was one. Earlier cells are then invalid.
  bool next();
  /// The same, but passes over empty rows.
  bool next_filled();

  /// As a spreadsheet shows it.
  std::size_t number() const { return number_; }
  /// Without their quotes and outer spaces.
  const std::vector<std::string_view>& cells() const { return cells_; }
  std::string_view cell(std::size_t column) const { return column < cells_.size() ? cells_[column] : ""; }
  /// The count of cells up to the last that is not blank.
  std::size_t width() const { return width_; }
  /// A lone "" is how a missing value is written, so that row is not empty.
  bool is_empty() const { return width_ == 0 && !(cells_.size() == 1 && was_quoted_); }

  /// The rows after this one.
  CsvRows following() const { return {rest_, separator_, number_ + 1}; }

 private:
  std::size_t end_of_cell(std::size_t from) const;
  std::string_view take(std::size_t count);
  std::string_view take_quoted(std::size_t opening);

  std::string_view rest_;
  char separator_;
  std::size_t number_;
  std::vector<std::string_view> cells_;
  /// The text of the cells that had doubled quotes.
  std::list<std::string> unescaped_;
  std::size_t width_ = 0;
  bool was_quoted_ = false;
};

/// `text` without its first line.
std::string_view after_line(std::string_view text);

/// Of `candidates`, the character that stands between cells in the most lines. The earlier wins a tie.
/// Gives 0 if no line has any.
char likely_separator(std::string_view text, std::string_view candidates);

}  // namespace tape

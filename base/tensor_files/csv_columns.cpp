#include "base/tensor_files/csv_columns.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/tensor_files/csv_header.h"

namespace tape {

ColumnFinder::ColumnFinder(const CsvTable& table) : table_(table) {
  for (std::size_t column = 0; const std::string& name : table.header()) {
    for (const auto& [map, key] :
         {std::pair(&by_name_, name), std::pair(&by_any_case_, in_lower_case(name))}) {
      const auto [entry, is_new] = map->try_emplace(key, column);
      entry->second = is_new ? column : kRepeated;
    }
    ++column;
  }
}

bool ColumnFinder::has_own_name(std::size_t column) const {
  return column < table_.header().size() && by_name_.at(table_.header()[column]) != kRepeated;
}

/// Names may hold commas and hyphens, so all that is left of an item is tried first.
std::vector<std::size_t> ColumnFinder::columns_of(const std::vector<std::string>& items) const {
  std::vector<std::size_t> columns;
  for (std::string_view text : items) {
    for (std::size_t comma = text.find(','); comma != std::string::npos && !by_name_.contains(text);
         comma = text.find(',')) {
      add_item(text.substr(0, comma), columns);
      text.remove_prefix(comma + 1);
    }
    add_item(text, columns);
  }
  return columns;
}

std::optional<std::size_t> ColumnFinder::column_called(std::string_view text) const {
  if (const auto named = by_name_.find(text); named != by_name_.end()) {
    if (named->second == kRepeated) {
      fail(ErrorCode::BadInput, "two columns are named {}; pick by number", quote(text));
    }
    return named->second;
  }
  if (const auto named = by_any_case_.find(in_lower_case(text));
      named != by_any_case_.end() && named->second != kRepeated) {
    return named->second;
  }
  std::size_t number = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  return whole && number >= 1 && number <= table_.width() ? std::optional(number - 1) : std::nullopt;
}

void ColumnFinder::add_item(std::string_view text, std::vector<std::size_t>& columns) const {
  if (const std::optional<std::size_t> column = column_called(text)) {
    columns.push_back(*column);
    return;
  }
  for (std::size_t mark = text.find_first_of("-:"); mark != std::string::npos;
       mark = text.find_first_of("-:", mark + 1)) {
    const std::optional<std::size_t> first = mark == 0 ? 0 : column_called(text.substr(0, mark));
    const std::optional<std::size_t> last =
        mark + 1 == text.size() ? table_.width() - 1 : column_called(text.substr(mark + 1));
    if (first && last && *first <= *last) {
      for (std::size_t column = *first; column <= *last; ++column) {
        columns.push_back(column);
      }
      return;
    }
  }
  const std::vector<std::string>& header = table_.header();
  fail(ErrorCode::BadInput, "there is no column or range {}; the file has {} columns{:.500}{}", quote(text),
       table_.width(), header.empty() ? " and no header" : ": " + join(header), suggestion(text, header));
}

std::vector<std::vector<std::string>> texts_in(const CsvTable& table, const std::vector<std::size_t>& columns,
                                               bool keeps_marks) {
  // How many more texts than numbers each has.
  std::vector<std::int64_t> excess(columns.size());
  table.for_each_row([&](const CsvRows& row) {
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const std::string_view cell = row.cell(columns[index]);
      excess[index] += CsvNumbers::could_be_number(cell) ? -1 : marks_missing_value(cell) ? 0 : 1;
    }
  });
  std::map<std::size_t, std::set<std::string, std::less<>>> found;
  for (std::size_t index = 0; index < columns.size(); ++index) {
    if (excess[index] > 0) {
      found.try_emplace(index);
    }
  }
  std::vector<std::vector<std::string>> texts(columns.size());
  if (found.empty()) {
    return texts;
  }
  table.for_each_row([&](const CsvRows& row) {
    for (auto& [index, names] : found) {
      if (const std::string_view cell = row.cell(columns[index]);
          keeps_marks ? !cell.empty() : !marks_missing_value(cell)) {
        names.emplace(cell);
      }
    }
  });
  for (const auto& [index, names] : found) {
    texts[index].assign(names.begin(), names.end());
  }
  return texts;
}

}  // namespace tape

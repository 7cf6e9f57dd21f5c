#include "tools/cli/table_layout.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "base/assignments.h"
#include "schema/text_form.h"

namespace tape::cli {
namespace {

constexpr const char* kLayoutKey = "tape.table";

std::optional<std::size_t> column_called(std::string_view text, const CsvTable& table) {
  const Strings& header = table.header();
  if (std::ranges::count(header, text) > 1) {
    fail(ErrorCode::BadInput, "two columns are named {}; pick by number", quote(text));
  }
  if (const auto named = std::ranges::find(header, text); named != header.end()) {
    return named - header.begin();
  }
  std::size_t number = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  return whole && number >= 1 && number <= table.width() ? std::optional(number - 1) : std::nullopt;
}

/// Names may hold commas and hyphens, so the whole text is tried first.
void add_columns(std::string_view text, const CsvTable& table, std::vector<std::size_t>& columns) {
  if (const std::optional<std::size_t> column = column_called(text, table)) {
    columns.push_back(*column);
    return;
  }
  if (const std::size_t comma = text.find(','); comma != std::string::npos) {
    add_columns(text.substr(0, comma), table, columns);
    add_columns(text.substr(comma + 1), table, columns);
    return;
  }
  for (std::size_t mark = text.find_first_of("-:"); mark != std::string::npos;
       mark = text.find_first_of("-:", mark + 1)) {
    const std::optional<std::size_t> first = mark == 0 ? 0 : column_called(text.substr(0, mark), table);
    const std::optional<std::size_t> last =
        mark + 1 == text.size() ? table.width() - 1 : column_called(text.substr(mark + 1), table);
    if (first && last && *first <= *last) {
      for (std::size_t column = *first; column <= *last; ++column) {
        columns.push_back(column);
      }
      return;
    }
  }
  fail(ErrorCode::BadInput, "there is no column or range {}; the file has {} columns{}{}", quote(text),
       table.width(), table.header().empty() ? " and no header" : ": " + join(table.header()),
       suggestion(text, table.header()));
}

/// A column of numbers with a few slips in it is still one of numbers.
bool is_mostly_text(const CsvTable& table, std::size_t column) {
  const auto texts = std::ranges::count_if(table.rows(), [&](const CsvTable::Row& row) {
    return column < row.cells.size() && !row.cells[column].empty() && !table.number(row.cells[column]);
  });
  return 2 * texts > std::ssize(table.rows());
}

}  // namespace

TableLayout::TableLayout(const Metadata& recorded, const Strings& flags) {
  try {
    if (recorded.contains(kLayoutKey)) {
      const nlohmann::json json = nlohmann::json::parse(recorded.at(kLayoutKey));
      json.at("columns").get_to(columns_);
      json.at("classes").get_to(classes_);
    }
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::BadInput, "the checkpoint's record of its table is damaged: {}", error.what());
  }
  for (const auto& [input, text] : parse_assignments(flags, "--columns")) {
    columns_[input] = {text};
    flagged_.push_back(input);
  }
}

void TableLayout::check_inputs(const Tape& tape) const {
  Strings names;
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.storage == BufferClass::Input) {
      names.push_back(buffer.name);
    }
  }
  for (const std::string& name : flagged_) {
    if (std::ranges::count(names, name) == 0) {
      fail(ErrorCode::BadInput, "--columns: the tape has no input '{}'{}", name, suggestion(name, names));
    }
  }
}

HostTensor TableLayout::read(const Buffer& input, const CsvTable& table, bool learns) {
  Strings& items = columns_.at(input.name);
  std::vector<std::size_t> columns;
  for (const std::string& item : items) {
    add_columns(item, table, columns);
  }
  if (learns && !table.header().empty() && std::ranges::all_of(columns, [&](std::size_t column) {
        return std::ranges::count(table.header(), table.header()[column]) == 1;
      })) {
    items.clear();
    std::ranges::transform(columns, std::back_inserter(items),
                           [&](std::size_t column) { return table.header()[column]; });
  }
  if (learns && is_integer(input.type) && columns.size() == 1 && !classes_.contains(input.name) &&
      is_mostly_text(table, columns[0])) {
    std::set<std::string> names;
    for (const CsvTable::Row& row : table.rows()) {
      names.insert(columns[0] < row.cells.size() ? row.cells[columns[0]] : "");
    }
    names.erase("");
    classes_[input.name] = {names.begin(), names.end()};
  }
  return classes_.contains(input.name) && columns.size() == 1 ? labels(input, table, columns[0])
                                                              : table.numbers(columns);
}

HostTensor TableLayout::labels(const Buffer& input, const CsvTable& table, std::size_t column) {
  const Strings& names = classes_.at(input.name);
  if (input.index_limit && !known_at_most(std::ssize(names), input.index_limit->range().upper)) {
    fail(ErrorCode::BadInput, "the model has {} classes, and the labels have {}: {:.300}",
         to_string(*input.index_limit), names.size(), join(names));
  }
  std::map<std::string_view, std::int64_t> numbers;
  for (const std::string& name : names) {
    numbers.emplace(name, numbers.size());
  }
  HostTensor tensor(DType::I64, {std::ssize(table.rows()), 1});
  for (std::int64_t index = 0; const CsvTable::Row& row : table.rows()) {
    const std::string cell = column < row.cells.size() ? row.cells[column] : "";
    if (!numbers.contains(cell)) {
      table.fail_at(row, column,
                    cell.empty() ? "is blank"
                                 : fmt::format("is {}, which is not a class of the training data{}",
                                               quote(cell), suggestion(cell, names)));
    }
    tensor.set(index++, Scalar::of(DType::I64, numbers.at(cell)));
  }
  return tensor;
}

void TableLayout::record(Metadata& metadata) const {
  if (!empty()) {
    metadata[kLayoutKey] = nlohmann::json{{"columns", columns_}, {"classes", classes_}}.dump(
        -1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
}

}  // namespace tape::cli

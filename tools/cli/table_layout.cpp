#include "tools/cli/table_layout.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "base/assignments.h"
#include "schema/text_form.h"

namespace tape::cli {
namespace {

std::string in_upper_case(std::string_view name) {
  std::string text(name);
  std::ranges::transform(text, text.begin(), [](char each) {
    return each >= 'a' && each <= 'z' ? static_cast<char>(each - 'a' + 'A') : each;
  });
  return text;
}

class ColumnFinder {
 public:
  explicit ColumnFinder(const CsvTable& table) : table_(table) {
    for (std::size_t column = 0; const std::string& name : table.header()) {
      for (const auto& [map, key] :
           {std::pair(&by_name_, name), std::pair(&by_any_case_, in_upper_case(name))}) {
        const auto [entry, is_new] = map->try_emplace(key, column);
        entry->second = is_new ? column : kRepeated;
      }
      ++column;
    }
  }

  bool has_own_name(std::size_t column) const {
    return column < table_.header().size() && by_name_.at(table_.header()[column]) != kRepeated;
  }

  /// Names may hold commas and hyphens, so all that is left of the text is tried first.
  void add(std::string_view text, std::vector<std::size_t>& columns) const {
    for (std::size_t comma = text.find(','); comma != std::string::npos && !by_name_.contains(text);
         comma = text.find(',')) {
      add_item(text.substr(0, comma), columns);
      text.remove_prefix(comma + 1);
    }
    add_item(text, columns);
  }

 private:
  static constexpr std::size_t kRepeated = std::string::npos;

  std::optional<std::size_t> column_called(std::string_view text) const {
    if (const auto named = by_name_.find(text); named != by_name_.end()) {
      if (named->second == kRepeated) {
        fail(ErrorCode::BadInput, "two columns are named {}; pick by number", quote(text));
      }
      return named->second;
    }
    if (const auto named = by_any_case_.find(in_upper_case(text));
        named != by_any_case_.end() && named->second != kRepeated) {
      return named->second;
    }
    std::size_t number = 0;
    const bool whole = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
    return whole && number >= 1 && number <= table_.width() ? std::optional(number - 1) : std::nullopt;
  }

  void add_item(std::string_view text, std::vector<std::size_t>& columns) const {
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
    const Strings& header = table_.header();
    fail(ErrorCode::BadInput, "there is no column or range {}; the file has {} columns{:.500}{}", quote(text),
         table_.width(), header.empty() ? " and no header" : ": " + join(header), suggestion(text, header));
  }

  const CsvTable& table_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
  std::map<std::string, std::size_t, std::less<>> by_any_case_;
};

/// The texts in a column, or none if it is one of numbers, perhaps with a few slips.
Strings classes_in(const CsvTable& table, std::size_t column) {
  std::set<std::string, std::less<>> names;
  std::int64_t texts = 0;
  table.for_each_row([&](const CsvRows& row) {
    if (const std::string_view cell = row.cell(column); !cell.empty()) {
      texts += CsvNumbers::could_be_number(cell) ? 0 : 1;
      names.emplace(cell);
    }
  });
  return 2 * texts > table.height() ? Strings(names.begin(), names.end()) : Strings();
}

}  // namespace

TableLayout::TableLayout(const Metadata& of_weights, const Tape& tape, const Options& options)
    : csv_(options.csv) {
  const Metadata& recorded = of_weights.contains(kTableKey) ? of_weights : tape.metadata;
  try {
    if (recorded.contains(kTableKey)) {
      const nlohmann::json json = nlohmann::json::parse(recorded.at(kTableKey));
      json.at("columns").get_to(columns_);
      json.at("classes").get_to(classes_);
    }
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::BadInput, "the checkpoint's record of its table is damaged: {}", error.what());
  }
  for (const auto& [input, text] : parse_assignments(options.columns, "--columns")) {
    columns_[input] = {text};
    flagged_.push_back(input);
  }
  csv_.expects_names = std::ranges::any_of(columns_, [](const auto& entry) {
    return join(entry.second, ",").find_first_not_of("0123456789,-:") != std::string::npos;
  });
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
  const ColumnFinder finder(table);
  std::vector<std::size_t> columns;
  std::ranges::for_each(items, [&](const std::string& item) { finder.add(item, columns); });
  if (learns &&
      std::ranges::all_of(columns, [&](std::size_t column) { return finder.has_own_name(column); })) {
    items.clear();
    std::ranges::transform(columns, std::back_inserter(items),
                           [&](std::size_t column) { return table.header()[column]; });
  }
  if (learns && is_integer(input.type) && columns.size() == 1 && !classes_.contains(input.name)) {
    if (Strings names = classes_in(table, columns[0]); !names.empty()) {
      classes_[input.name] = std::move(names);
    }
  }
  return classes_.contains(input.name) && columns.size() == 1
             ? labels(input, table, columns[0]).converted(input.type)
             : table.numbers(columns, input.type);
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
  HostTensor tensor(DType::I64, {table.height(), 1});
  std::int64_t index = 0;
  table.for_each_row([&](const CsvRows& row) {
    const std::string_view cell = row.cell(column);
    if (!numbers.contains(cell)) {
      fail(ErrorCode::BadInput, "{} is {}", table.place_of(row.number(), column),
           cell.empty() ? "blank"
                        : fmt::format("{}, which is not a class of the training data{}", quote(cell),
                                      suggestion(cell, names)));
    }
    tensor.set(index++, Scalar::of(DType::I64, numbers.at(cell)));
  });
  return tensor;
}

void TableLayout::record(Metadata& metadata) const {
  if (!empty()) {
    metadata[kTableKey] = nlohmann::json{{"columns", columns_}, {"classes", classes_}}.dump(
        -1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
}

}  // namespace tape::cli

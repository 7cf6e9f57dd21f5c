#include "tools/cli/table_layout.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/assignments.h"
#include "base/tensor_files/csv_columns.h"
#include "base/tensor_files/csv_header.h"
#include "ops/weights.h"
#include "schema/text_form.h"
#include "tools/cli/output.h"

namespace tape::cli {
namespace {

constexpr const char* kFeatures = "features";
constexpr const char* kClasses = "classes";
/// The label that the library's losses ignore.
constexpr std::int64_t kNoLabel = -100;
/// A column with so few different values is taken to hold categories, however short it is.
constexpr std::int64_t kFewValues = 20;
constexpr std::int64_t kMostTexts = 1000;

template <typename Read>
void read_record(const Metadata& metadata, const Read& read) {
  try {
    if (metadata.contains(kTableKey)) {
      read(nlohmann::json::parse(metadata.at(kTableKey)));
    }
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::BadInput, "the checkpoint's record of its table is damaged: {}", error.what());
  }
}

std::string title_of(const CsvTable& table, std::size_t column) {
  return "column " +
         (column < table.header().size() ? quote(table.header()[column]) : std::to_string(column + 1));
}

/// pandas writes 1 as 1.0 in a column that has a missing value.
std::string label_text(Scalar number) {
  const auto value = number.as<double>();
  return to_string(is_float(number.type) && value == std::trunc(value) && std::abs(value) < 0x1p53
                       ? number.cast(DType::I64)
                       : number);
}

std::map<std::string_view, std::int64_t> numbered(const Strings& names) {
  std::map<std::string_view, std::int64_t> numbers;
  for (const std::string& name : names) {
    numbers.emplace(name, numbers.size());
  }
  return numbers;
}

/// "Red", "red" and "red." may be one thing that was typed in three ways.
void note_twins(const Strings& texts, const std::string& title) {
  std::map<std::string, std::string_view> seen;
  for (const std::string& text : texts) {
    const auto [earlier, is_new] =
        seen.emplace(in_lower_case(text.substr(0, text.find_last_not_of(". ") + 1)), text);
    if (!is_new) {
      return say(fmt::format(
          "note: {} has both {} and {}, which count as different; if they are the same, spell them alike",
          title, quote(earlier->second), quote(text)));
    }
  }
}

/// Counts the cells of one kind, for a note that names the first.
struct CellCount {
  std::int64_t count = 0;
  std::string first = {};

  void add(const CsvTable& table, const CsvRows& row, std::size_t column) {
    first = count++ == 0 ? table.place_of(row.number(), column) : first;
  }
  void note(std::string_view what) const {
    if (count > 0) {
      say(fmt::format("note: {} {}{}", first, what,
                      count > 1 ? fmt::format("; so it is in {} more", count - 1) : ""));
    }
  }
};

/// The values that `features` and `classes` have, if they stand for the sizes of train_step's two inputs. A
/// source may use those names for something else.
std::map<std::string, std::int64_t> table_constants(const Tape& tape) {
  const std::vector<BufferId>& inputs = tape.functions[tape.function_named("train_step")].inputs;
  if (inputs.size() != 2 || tape.buffers[inputs[0]].shape.size() != 2) {
    return {};
  }
  const std::map<std::string, std::int64_t> sizes = {
      {kFeatures, tape.buffers[inputs[0]].shape[1].range().upper},
      {kClasses, tape.buffers[inputs[1]].index_limit.value_or(0).range().upper}};
  const bool agree = std::ranges::all_of(sizes, [&](const auto& entry) {
    // A tape does not record the value that --set gave.
    const auto value = tape.metadata.find(std::string(kConstantKey) + entry.first);
    return value != tape.metadata.end() &&
           (value->second == "null" || value->second == std::to_string(entry.second));
  });
  return agree ? sizes : std::map<std::string, std::int64_t>();
}

}  // namespace

TableLayout::TableLayout(const Metadata& of_weights, const Tape& tape, const Options& options)
    : flagged_ids_(options.id_columns), writes_table_(options.output.ends_with(".csv")), csv_(options.csv) {
  read_record(of_weights.contains(kTableKey) ? of_weights : tape.metadata, [&](const nlohmann::json& json) {
    json.at("columns").get_to(columns_);
    json.at("classes").get_to(classes_);
    texts_ = json.value("texts", texts_);
    recorded_ids_ = json.value("ids", "");
    is_recorded_ = true;
  });
  for (const auto& [input, text] : parse_assignments(options.columns, "--columns")) {
    columns_[input] = {text};
    flagged_.push_back(input);
  }
  const auto has_name = [](const std::string& text) {
    return text.find_first_not_of("0123456789,-:") != std::string::npos;
  };
  csv_.expects_names = has_name(flagged_ids_) || std::ranges::any_of(columns_, [&](const auto& entry) {
                         return has_name(join(entry.second, ","));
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

void TableLayout::leave_open(const Tape& tape, const Options& options) {
  for (const auto& [name, value] : table_constants(tape)) {
    first_input_ = tape.buffers[tape.functions[tape.function_named("train_step")].inputs[0]].name;
    if (!is_recorded_ && options.config.empty() &&
        !parse_assignments(options.settings, "--set").contains(name)) {
      open_.try_emplace(name);
    }
  }
}

Strings TableLayout::close() {
  Strings settings;
  for (const auto& [name, value] : std::exchange(open_, {})) {
    if (value) {
      settings.push_back(fmt::format("{}={}", name, *value));
    }
  }
  return settings;
}

std::vector<std::size_t> TableLayout::id_columns(const CsvTable& table) const {
  const ColumnFinder finder(table);
  std::vector<std::size_t> columns =
      flagged_ids_.empty() ? std::vector<std::size_t>() : finder.columns_of({flagged_ids_});
  if (flagged_ids_.empty() && !empty()) {
    try {
      columns = finder.columns_of({recorded_ids_.empty() ? "id" : recorded_ids_});
    } catch (const Error&) {
      columns.clear();
    }
  }
  if (table.has_index() && std::ranges::count(columns, 0) == 0) {
    columns.insert(columns.begin(), 0);
  }
  return columns;
}

bool TableLayout::give_other_columns(const std::string& input, const CsvTable& table) {
  std::vector<bool> taken(table.width());
  const auto take = [&](const std::vector<std::size_t>& columns) {
    std::ranges::for_each(columns, [&](std::size_t column) { taken[column] = true; });
  };
  take(id_columns(table));
  const ColumnFinder finder(table);
  std::ranges::for_each(columns_, [&](const auto& entry) { take(finder.columns_of(entry.second)); });
  Strings items;
  for (std::size_t column = 0; column < taken.size(); ++column) {
    if (!taken[column]) {
      items.push_back(finder.has_own_name(column) ? table.header()[column] : std::to_string(column + 1));
    }
  }
  return !items.empty() && columns_.emplace(input, std::move(items)).second;
}

HostTensor TableLayout::read(const Buffer& input, const CsvTable& table, bool learns) {
  Strings& items = columns_.at(input.name);
  const ColumnFinder finder(table);
  const std::vector<std::size_t> columns = finder.columns_of(items);
  if (learns &&
      std::ranges::all_of(columns, [&](std::size_t column) { return finder.has_own_name(column); })) {
    items.clear();
    std::ranges::transform(columns, std::back_inserter(items),
                           [&](std::size_t column) { return table.header()[column]; });
  }
  if (is_integer(input.type) && columns.size() == 1) {
    if (learns && !classes_.contains(input.name)) {
      learn_classes(input, table, columns[0]);
    }
    if (classes_.contains(input.name) || input.index_limit) {
      return labels(input, table, columns[0]).converted(input.type);
    }
  }
  const bool is_matrix = is_float(input.type) && input.shape.size() == 2;
  if (learns && is_matrix && !texts_.contains(input.name)) {
    learn_texts(input, table, columns);
  }
  HostTensor tensor =
      texts_.contains(input.name) ? features(input, table, columns) : table.numbers(columns, input.type);
  const std::int64_t width = tensor.shape()[1];
  if (input.name == first_input_ && open_.contains(kFeatures)) {
    open_[kFeatures] = width;
  } else if (is_matrix && input.shape[1].is_constant() && input.shape[1] != width) {
    fail(ErrorCode::BadInput,
         "its columns give {} numbers for each row{}, and the model takes {}; pick other --columns, or "
         "compile it for that many",
         width, texts_.contains(input.name) ? ", with one for each text" : "", to_string(input.shape[1]));
  }
  return tensor;
}

/// Numbers that the model can take as they are stay as they are.
void TableLayout::learn_classes(const Buffer& input, const CsvTable& table, std::size_t column) {
  const bool is_open = input.index_limit && input.name != first_input_ && open_.contains(kClasses);
  Strings names = texts_in(table, {column}, true)[0];
  note_twins(names, title_of(table, column));
  bool fits = false;
  if (names.empty() && input.index_limit) {
    std::map<double, std::string> values;
    table.for_each_row([&](const CsvRows& row) {
      if (const Scalar number = table.number_at(row, column);
          !std::isnan(number.as<double>()) && number.as<double>() != kNoLabel) {
        values.try_emplace(number.as<double>(), label_text(number));
      }
    });
    std::ranges::transform(values, std::back_inserter(names), [](const auto& entry) { return entry.second; });
    const auto limit = static_cast<double>(is_open ? std::ssize(names) : input.index_limit->range().upper);
    fits = std::ranges::all_of(values, [&](const auto& entry) {
      return entry.first >= 0 && entry.first < limit && entry.first == std::trunc(entry.first);
    });
    if (is_open && std::ssize(names) > std::max(kFewValues, table.height() / 5)) {
      fail(ErrorCode::BadInput,
           "{0} has {1} different numbers in {2} rows. If they are amounts to predict, give --set classes=0; "
           "if they are classes, --set classes={1}",
           title_of(table, column), names.size(), table.height());
    }
  }
  if (is_open && names.empty()) {
    fail(ErrorCode::BadInput, "{} has no labels", title_of(table, column));
  }
  if (is_open) {
    open_[kClasses] = std::ssize(names);
  } else if (!fits && input.index_limit && std::ssize(names) > input.index_limit->range().upper) {
    fail(ErrorCode::BadInput,
         "the model has {} classes, and the labels have {}: {:.300}; compile it for that many",
         to_string(*input.index_limit), names.size(), join(names));
  }
  if (!fits && !names.empty()) {
    classes_[input.name] = std::move(names);
  }
}

void TableLayout::learn_texts(const Buffer& input, const CsvTable& table,
                              const std::vector<std::size_t>& columns) {
  std::vector<Strings> texts = texts_in(table, columns, false);
  for (std::size_t index = 0; index < columns.size(); ++index) {
    const std::int64_t count = std::ssize(texts[index]);
    if (count > std::clamp(table.height() / 2, kFewValues, kMostTexts)) {
      fail(ErrorCode::BadInput,
           "{} has {} different texts in {} rows, such as {:.60}, which is too many for a feature. If it "
           "identifies the rows, name it with --id; or else pick other --columns",
           title_of(table, columns[index]), count, table.height(), quote(texts[index][0]));
    }
    note_twins(texts[index], title_of(table, columns[index]));
    if (count > 0) {
      say(fmt::format("note: {} is text, so it gives a feature for each of {:.200}",
                      title_of(table, columns[index]), join(texts[index])));
    }
  }
  if (!std::ranges::all_of(texts, &Strings::empty)) {
    texts_[input.name] = std::move(texts);
  }
}

HostTensor TableLayout::labels(const Buffer& input, const CsvTable& table, std::size_t column) const {
  const Strings names = classes_.contains(input.name) ? classes_.at(input.name) : Strings();
  const std::map<std::string_view, std::int64_t> numbers = numbered(names);
  HostTensor tensor(DType::I64, {table.height(), 1});
  std::int64_t index = 0;
  CellCount missing;
  table.for_each_row([&](const CsvRows& row) {
    std::string cell(row.cell(column));
    if (numbers.contains(cell)) {
      tensor.set(index++, Scalar::of(DType::I64, numbers.at(cell)));
      return;
    }
    const bool is_number = names.empty() || CsvNumbers::could_be_number(cell) || marks_missing_value(cell);
    const Scalar number = is_number ? table.number_at(row, column) : Scalar();
    cell = is_number ? label_text(number) : cell;
    if (is_number && is_signed_integer(input.type) &&
        (std::isnan(number.as<double>()) || number.as<double>() == kNoLabel)) {
      missing.add(table, row, column);
      tensor.set(index++, Scalar::of(DType::I64, kNoLabel));
    } else if (numbers.contains(cell) || (names.empty() && cell == to_string(number.cast(DType::I64)))) {
      tensor.set(index++, names.empty() ? number.cast(DType::I64) : Scalar::of(DType::I64, numbers.at(cell)));
    } else {
      fail(ErrorCode::BadInput, "{} is {}, which is not a class of the training data{}",
           table.place_of(row.number(), column), row.cell(column).empty() ? "blank" : quote(row.cell(column)),
           suggestion(cell, names));
    }
  });
  missing.note(fmt::format("has no label, and becomes {}, which losses ignore", kNoLabel));
  return tensor;
}

/// A text is 1 in its own place among its column's. One that is missing or new is 0 in all.
HostTensor TableLayout::features(const Buffer& input, const CsvTable& table,
                                 const std::vector<std::size_t>& columns) const {
  const std::vector<Strings>& texts = texts_.at(input.name);
  if (texts.size() != columns.size()) {
    fail(ErrorCode::BadInput, "it was trained on {} columns, and is given {}", texts.size(), columns.size());
  }
  std::vector<std::size_t> plain;
  std::vector<std::map<std::string_view, std::int64_t>> places;
  std::int64_t width = 0;
  for (std::size_t index = 0; index < columns.size(); ++index) {
    plain.insert(plain.end(), texts[index].empty() ? 1 : 0, columns[index]);
    places.push_back(numbered(texts[index]));
    width += std::max<std::int64_t>(std::ssize(texts[index]), 1);
  }
  const HostTensor numbers = table.numbers(plain, input.type);
  HostTensor tensor(input.type, {table.height(), width});
  std::int64_t next = 0;
  std::int64_t taken = 0;
  CellCount unknown;
  table.for_each_row([&](const CsvRows& row) {
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const std::string_view cell = row.cell(columns[index]);
      if (texts[index].empty()) {
        tensor.set(next++, numbers.at(taken++));
      } else if (const auto found = places[index].find(cell); found != places[index].end()) {
        tensor.set(next + found->second, Scalar::of(input.type, 1));
      } else if (!marks_missing_value(cell)) {
        unknown.add(table, row, columns[index]);
      }
      next += std::ssize(texts[index]);
    }
  });
  unknown.note("has a text that the training data lacks, and counts as missing");
  return tensor;
}

void TableLayout::note_ids(const CsvTable& table) {
  if (!writes_table_ || !ids_.empty()) {
    return;
  }
  const std::vector<std::size_t> columns = id_columns(table);
  for (const std::size_t column : columns) {
    ids_.emplace_back(column < table.header().size() ? table.header()[column] : "id", Strings());
  }
  if (!columns.empty()) {
    table.for_each_row([&](const CsvRows& row) {
      for (std::size_t index = 0; index < columns.size(); ++index) {
        ids_[index].second.emplace_back(row.cell(columns[index]));
      }
    });
  }
}

TextColumns TableLayout::ids_for(const NamedTensors& outputs) const {
  const auto has_rows = [&](const auto& output) {
    return !output.second.shape().empty() && output.second.shape()[0] == std::ssize(ids_[0].second);
  };
  if (!ids_.empty() && !outputs.empty() && std::ranges::all_of(outputs, has_rows)) {
    return ids_;
  }
  if (!flagged_ids_.empty()) {
    fail(ErrorCode::BadInput, "--id needs a CSV input, and a CSV output with a row for each of its rows");
  }
  return {};
}

void TableLayout::record(const Tape& tape, Metadata& metadata) const {
  if (empty()) {
    return;
  }
  metadata[kTableKey] = nlohmann::json{{"columns", columns_},
                                       {"classes", classes_},
                                       {"texts", texts_},
                                       {"ids", flagged_ids_.empty() ? recorded_ids_ : flagged_ids_},
                                       {"constants", table_constants(tape)}}
                            .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string constants_for_table(const Metadata& metadata) {
  std::string text;
  read_record(metadata, [&](const nlohmann::json& json) {
    text = json.contains("constants") ? json.at("constants").dump() : "";
  });
  return text;
}

}  // namespace tape::cli

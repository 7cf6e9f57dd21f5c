#include "base/tensor_files/csv.h"

#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/error.h"

namespace tape {
namespace {

using Row = CsvTable::Row;

std::string from_utf16(std::string_view file, const char* encoding) {
  std::string text(2 * file.size(), '\0');
  char* from = const_cast<char*>(file.data());
  char* to = text.data();
  std::size_t from_left = file.size();
  std::size_t to_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &from, &from_left, &to, &to_left);
    iconv_close(converter);
  }
  if (from_left != 0) {
    fail(ErrorCode::BadInput, "the text is not valid {} at byte {}", encoding, file.size() - from_left);
  }
  text.resize(text.size() - to_left);
  return text;
}

std::string decoded(std::string_view file) {
  const bool little = file.starts_with("\xff\xfe") || (file.size() > 1 && file[0] != 0 && file[1] == 0);
  const bool big = file.starts_with("\xfe\xff") || (file.size() > 1 && file[0] == 0 && file[1] != 0);
  std::string text = little || big ? from_utf16(file, little ? "UTF-16LE" : "UTF-16BE") : std::string(file);
  if (text.starts_with("\xef\xbb\xbf")) {
    text.erase(0, 3);
  }
  if (text.find('\0') != std::string::npos) {
    fail(ErrorCode::BadInput, "this is not a .npy, .npz, safetensors, IDX or CSV file");
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  while (text.starts_with(' ') || text.starts_with('\t') || text.starts_with(kNoBreakSpace)) {
    text.remove_prefix(text.starts_with(kNoBreakSpace) ? 2 : 1);
  }
  while (text.ends_with(' ') || text.ends_with('\t') || text.ends_with(kNoBreakSpace)) {
    text.remove_suffix(text.ends_with(kNoBreakSpace) ? 2 : 1);
  }
  return text;
}

/// The separator that most lines have. Commas lose a tie, because they may be decimal marks.
char separator_of(std::string_view text) {
  constexpr std::string_view kSeparators = "\t;,";
  std::vector<std::size_t> lines(kSeparators.size());
  std::vector<bool> seen(kSeparators.size());
  bool in_quotes = false;
  for (const char character : text.substr(0, 1U << 20U)) {
    const std::size_t kind = kSeparators.find(character);
    in_quotes = in_quotes != (character == '"');
    if (!in_quotes && (character == '\n' || character == '\r')) {
      seen.assign(seen.size(), false);
    } else if (!in_quotes && kind != std::string_view::npos && !seen[kind]) {
      seen[kind] = true;
      ++lines[kind];
    }
  }
  const auto most = std::ranges::max_element(lines);
  const auto first = std::ranges::find_if(lines, [&](std::size_t count) { return 2 * count > *most; });
  return first == lines.end() ? ',' : kSeparators[first - lines.begin()];
}

/// Reads from the opening quote at `at` to just past the closing one.
void read_quoted(std::string_view text, std::size_t& at, std::string& cell, std::size_t row) {
  do {
    const std::size_t end = text.find('"', at + 1);
    if (end == std::string_view::npos) {
      fail(ErrorCode::BadInput, "row {}: a quoted cell never ends", row);
    }
    cell += text.substr(at + 1, end - at);
    at = end + 1;
  } while (at < text.size() && text[at] == '"');
  cell.pop_back();
}

/// The rows that are not empty, without their trailing blank cells.
std::vector<Row> split(std::string_view text, char separator, std::size_t first_number) {
  std::vector<Row> rows;
  Row row{first_number, {}};
  std::string cell;
  for (std::size_t at = 0; at <= text.size();) {
    const char character = at < text.size() ? text[at] : '\n';
    if (character == '"' && trimmed(cell).empty()) {
      read_quoted(text, at, cell, row.number);
      continue;
    }
    at += character == '\r' && text.substr(at).starts_with("\r\n") ? 2 : 1;
    if (character != separator && character != '\n' && character != '\r') {
      cell += character;
      continue;
    }
    row.cells.emplace_back(trimmed(cell));
    cell.clear();
    if (character != separator) {
      while (!row.cells.empty() && row.cells.back().empty()) {
        row.cells.pop_back();
      }
      if (!row.cells.empty()) {
        rows.push_back(row);
      }
      row.cells.clear();
      ++row.number;
    }
  }
  return rows;
}

template <typename Number>
std::optional<Number> parsed(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// A leading apostrophe keeps a spreadsheet from running the text as a formula.
std::string text_cell(std::string_view name) {
  std::string cell = name.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char character : name) {
    cell.append(character == '"' ? 2 : 1, character);
  }
  return cell.find_first_of(",;\t\"\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace

CsvTable::CsvTable(std::string_view file) {
  const std::string whole = decoded(file);
  std::string_view text = whole;
  const bool declares_separator = text.starts_with("sep=") && text.find_first_of("\r\n") == 5;
  separator_ = declares_separator ? text[4] : separator_of(text);
  rows_ = split(text.substr(declares_separator ? 5 : 0), separator_, 1);
  find_header();
  if (rows_.empty() && header_.empty()) {
    fail(ErrorCode::BadInput, "the file is empty");
  }
  width_ = header_.size();
  for (const Row& row : rows_) {
    if (!header_.empty() && row.cells.size() > width_) {
      fail_at(row, row.cells.size() - 1, fmt::format("lies beyond the header's {} columns", width_));
    }
    width_ = std::max(width_, row.cells.size());
  }
  check_decimal_marks();
}

std::optional<Scalar> CsvTable::number(std::string_view cell) const {
  std::string text(cell.substr(cell.starts_with('+') ? 1 : 0));
  if (text.starts_with("\xe2\x88\x92")) {
    text.replace(0, 3, "-");
  }
  if (const auto integer = parsed<std::int64_t>(text); integer && text != "-0") {
    return Scalar::of(DType::I64, *integer);
  }
  if (separator_ != ',') {
    std::ranges::replace(text, ',', '.');
  }
  if (const auto real = parsed<double>(text)) {
    return Scalar::of(DType::F64, *real);
  }
  const bool yes = text == "TRUE" || text == "True" || text == "true";
  if (yes || text == "FALSE" || text == "False" || text == "false") {
    return Scalar::of(DType::I64, yes);
  }
  return std::nullopt;
}

/// Rows of text at the top are titles, but for the last, which is the header if it spans the table.
void CsvTable::find_header() {
  const auto has_number = [&](const Row& row) {
    return std::ranges::any_of(row.cells, [&](const std::string& cell) { return number(cell).has_value(); });
  };
  auto body = std::ranges::find_if(rows_, has_number);
  if (body == rows_.begin()) {
    return;
  }
  if (body == rows_.end()) {
    body = std::ranges::max_element(rows_, {}, [](const Row& row) { return row.cells.size(); }) + 1;
  }
  const Row& above = *(body - 1);
  if (body == rows_.end() || above.cells.size() > 1 || body->cells.size() == 1) {
    header_ = above.cells;
  }
  rows_.erase(rows_.begin(), body);
}

/// "1.234" beside "5,6" may mean a thousand, so a file keeps to one mark.
void CsvTable::check_decimal_marks() const {
  char mark = 0;
  for (const Row& row : rows_) {
    for (std::size_t column = 0; separator_ != ',' && column < row.cells.size(); ++column) {
      const std::string& cell = row.cells[column];
      const std::size_t at = cell.find_first_of(".,");
      if (at == std::string::npos || cell[at] == mark || !number(cell)) {
        continue;
      }
      if (mark != 0) {
        fail_at(row, column,
                fmt::format("is {}, but earlier cells use '{}' as the decimal mark", quote(cell), mark));
      }
      mark = cell[at];
    }
  }
}

void CsvTable::fail_at(const Row& row, std::size_t column, std::string_view problem) const {
  const std::string name = column < header_.size() ? fmt::format(" ({})", quote(header_[column])) : "";
  fail(ErrorCode::BadInput, "row {}, column {}{} {}", row.number, column + 1, name, problem);
}

HostTensor CsvTable::numbers(const std::vector<std::size_t>& columns) const {
  std::vector<Scalar> values;
  DType type = DType::I64;
  for (const Row& row : rows_) {
    for (const std::size_t column : columns) {
      if (column >= row.cells.size() || row.cells[column].empty()) {
        fail_at(row, column, "is blank");
      }
      const std::optional<Scalar> value = number(row.cells[column]);
      if (!value) {
        fail_at(row, column,
                fmt::format("is {}, which is not a number", quote(row.cells[column].substr(0, 60))));
      }
      values.push_back(*value);
      type = value->type == DType::F64 ? DType::F64 : type;
    }
  }
  HostTensor tensor(type, {std::ssize(rows_), std::ssize(columns)});
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    tensor.set(index, values[index]);
  }
  return tensor;
}

HostTensor CsvTable::numbers() const {
  std::vector<std::size_t> columns(width_);
  std::iota(columns.begin(), columns.end(), 0);
  return numbers(columns);
}

std::optional<std::string> class_name(const ClassNames& classes, const std::string& name, Scalar value) {
  const auto found = classes.find(name);
  const bool is_named = found != classes.end() && is_integer(value.type) && value.bits < found->second.size();
  return is_named ? std::optional(found->second[value.bits]) : std::nullopt;
}

void encode_csv(const NamedTensors& tensors, const ByteSink& sink, const ClassNames& classes) {
  const auto row_count = [](const HostTensor& tensor) {
    return tensor.shape().empty() ? 1 : tensor.shape()[0];
  };
  const std::int64_t rows = tensors.empty() ? 0 : row_count(tensors.begin()->second);
  std::vector<std::string> cells;
  for (const auto& [name, tensor] : tensors) {
    if (row_count(tensor) != rows) {
      fail(ErrorCode::BadInput,
           "one CSV file cannot hold '{}' with {} rows and '{}' with {}; use .safetensors or .npz",
           tensors.begin()->first, rows, name, row_count(tensor));
    }
    const std::int64_t width = tensor.count() / std::max<std::int64_t>(rows, 1);
    for (std::int64_t column = 0; column < width; ++column) {
      cells.push_back(text_cell(width == 1 ? name : fmt::format("{}_{}", name, column)));
    }
  }
  std::string text = tensors.size() > 1 ? join(cells, ",") + "\n" : "";
  for (std::int64_t row = 0; row < rows; ++row) {
    cells.clear();
    for (const auto& entry : tensors) {
      const std::int64_t width = entry.second.count() / rows;
      for (std::int64_t column = 0; column < width; ++column) {
        const Scalar value = entry.second.at(row * width + column);
        const std::optional<std::string> name = class_name(classes, entry.first, value);
        cells.push_back(name ? text_cell(*name) : to_string(value));
      }
    }
    text += join(cells, ",") + "\n";
  }
  sink(bytes_of(text));
}

}  // namespace tape

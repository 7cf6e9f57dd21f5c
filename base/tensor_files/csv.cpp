#include "base/tensor_files/csv.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/encoding.h"
#include "base/error.h"
#include "base/tensor_files/csv_header.h"

namespace tape {
namespace {

/// For a message. It never ends inside a character.
std::string excerpt(std::string_view cell) {
  std::size_t end = std::min<std::size_t>(cell.size(), 60);
  while (end < cell.size() && (static_cast<unsigned char>(cell[end]) & 0xc0U) == 0x80U) {
    ++end;
  }
  return quote(cell.substr(0, end)) + (end < cell.size() ? "..." : "");
}

char separator_for(std::string_view text, const CsvOptions& options) {
  if (options.separator != 0) {
    return options.separator;
  }
  // Commas come last, because they may be decimal marks. They can be both only if numbers are quoted.
  const bool may_be_comma = options.decimal_mark != ',' || text.find("\",") != std::string_view::npos ||
                            text.find(",\"") != std::string_view::npos;
  const char found = likely_separator(text, may_be_comma ? "\t;," : "\t;");
  return found != 0 ? found : may_be_comma ? ',' : ';';
}

/// Floats may round. Anything else must keep its value.
template <typename Stored>
bool store_if_it_fits(Scalar value, std::byte* to) {
  const auto stored = value.as<Stored>();
  std::memcpy(to, &stored, sizeof stored);
  const auto wide = value.as<double>();
  if constexpr (std::is_integral_v<Stored>) {
    // Beyond 2^63 a float saturates, and the largest integer rounds back up to it.
    return convert<double>(stored) == wide &&
           (is_float(value.type) ? wide < 0x1p63 : convert<std::uint64_t>(stored) == value.bits);
  } else {
    return std::isfinite(convert<double>(stored)) || !std::isfinite(wide);
  }
}

}  // namespace

CsvTable::CsvTable(const SharedBytes& file, const CsvOptions& options) : numbers_(options.decimal_mark) {
  text_ = decode_text(file, options.encoding,
                      "name the file's encoding with --encoding, such as windows-1252 or utf-16le");
  std::string_view text = text_.text();
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos) {
    fail(ErrorCode::BadInput,
         "this is not a .npy, .npz, safetensors, IDX or CSV file: line {} has a NUL character. UTF-16 text "
         "without a byte-order mark needs --encoding utf-16le or utf-16be",
         std::ranges::count(text.substr(0, at), '\n') + 1);
  }
  // Excel's way to name the separator.
  const char declared = text.starts_with("sep=") && text.find_first_of("\r\n") == 5 ? text[4] : '\0';
  const std::size_t skipped = std::max<std::size_t>(options.skip_rows.value_or(0), declared == 0 ? 0 : 1);
  for (std::size_t line = 0; line < skipped && !text.empty(); ++line) {
    text = after_line(text);
  }
  separator_ = declared != 0 && options.separator == 0 ? declared : separator_for(text, options);
  if (separator_ == ',') {
    numbers_.note_mark('.');
  }
  body_ = find_body(options, text, skipped + 1);
  measure_body(options);
}

CsvRows CsvTable::find_body(const CsvOptions& options, std::string_view text, std::size_t first_number) {
  CsvRows rows(text, separator_, first_number);
  if (!rows.next_filled()) {
    fail(ErrorCode::BadInput, "the file is empty{}", first_number > 1 ? " below the skipped rows" : "");
  }
  while (!options.skip_rows && options.header != false && is_title(rows)) {
    notes_.push_back(fmt::format("row {}, {}, is left out as a title", rows.number(), excerpt(rows.cell(0))));
    rows.next_filled();
  }
  const FirstRow kind = !options.header   ? judge_first_row(rows)
                        : *options.header ? FirstRow::Header
                                          : FirstRow::Data;
  if (kind == FirstRow::Data) {
    return {text, separator_, first_number};
  }
  const std::span<const std::string_view> cells = std::span(rows.cells()).first(rows.width());
  if (kind == FirstRow::Ambiguous && !options.expects_names) {
    fail(ErrorCode::BadInput,
         "row {}, {}, may be a header or data; say which with --header or --no-header, or leave it out with "
         "--skip-rows {}",
         rows.number(), excerpt(join(cells, std::string(1, separator_))), rows.number());
  }
  header_.assign(cells.begin(), cells.end());
  return rows.following();
}

void CsvTable::check_width(const CsvRows& row, std::size_t most) const {
  if (row.width() > most) {
    fail(ErrorCode::BadInput,
         "{} lies beyond the {}'s {} columns; {}if the table starts further down, give --skip-rows",
         place_of(row.number(), row.width() - 1), header_.empty() ? "first row" : "header", most,
         separator_ == ',' ? "if a comma there is a decimal mark, give --decimal , or the --separator; "
                           : "if the separator is another, give --separator; ");
  }
}

void CsvTable::measure_body(const CsvOptions& options) {
  std::int64_t filled = 0;
  for (CsvRows rows = body_; options.skip_footer > 0U && rows.next_filled();) {
    ++filled;
  }
  const std::int64_t most_rows = options.skip_footer > 0U
                                     ? filled - std::min<std::int64_t>(filled, *options.skip_footer)
                                     : std::numeric_limits<std::int64_t>::max();
  std::size_t most_cells = width_ = header_.size();
  std::size_t previous = header_.empty() ? 0 : body_.number();
  std::size_t first_empty = 0;
  std::size_t empty_rows = 0;
  bool ends_in_total = false;
  for (CsvRows rows = body_; height_ < most_rows && rows.next_filled(); ++height_) {
    most_cells = most_cells == 0 ? rows.cells().size() : most_cells;
    check_width(rows, most_cells);
    width_ = std::max({width_, rows.width(), std::size_t{1}});
    std::ranges::for_each(rows.cells(), [&](std::string_view cell) { numbers_.observe(cell); });
    if (previous != 0 && rows.number() > previous + 1) {
      first_empty = empty_rows == 0 ? previous + 1 : first_empty;
      empty_rows += rows.number() - previous - 1;
    }
    previous = rows.number();
    ends_in_total = is_total(rows);
  }
  if (ends_in_total && width_ > 1 && !options.skip_footer) {
    fail(ErrorCode::BadInput,
         "row {} looks like a total; leave it out with --skip-footer 1, or keep it with --skip-footer 0",
         previous);
  }
  // That is how a spreadsheet saves a missing value in a table of one column.
  if (empty_rows > 0 && width_ == 1) {
    fail(ErrorCode::BadInput,
         "{} is blank; fill it in or delete the line, or give --skip-rows if the table starts further down",
         place_of(first_empty, 0));
  }
  if (empty_rows > 0) {
    notes_.push_back(fmt::format("row {} is empty, and is left out{}", first_empty,
                                 empty_rows > 1 ? fmt::format(" with {} more", empty_rows - 1) : ""));
  }
}

bool CsvTable::has_index() const { return header_.size() > 1 && header_[0].empty(); }

std::vector<std::size_t> CsvTable::all_columns() const {
  const std::size_t first = has_index() ? 1 : 0;
  std::vector<std::size_t> columns(width_ - first);
  std::iota(columns.begin(), columns.end(), first);
  return columns;
}

void CsvTable::for_each_row(const std::function<void(const CsvRows&)>& visit) const {
  CsvRows rows = body_;
  for (std::int64_t index = 0; index < height_ && rows.next_filled(); ++index) {
    visit(rows);
  }
}

std::string CsvTable::place_of(std::size_t row_number, std::size_t column) const {
  return fmt::format("row {}, column {}{}", row_number, column + 1,
                     column < header_.size() ? fmt::format(" ({})", excerpt(header_[column])) : "");
}

/// Completes "... is CELL, which".
std::string CsvTable::advice_for(const CsvRows& row, std::string_view cell) const {
  if (CsvNumbers::could_be_number(cell)) {
    return "may have a decimal mark or a mark between thousands; name the decimal mark with --decimal . or "
           "--decimal ,";
  }
  const std::size_t mark = cell.find_first_of(",;\t| ");
  if (mark != std::string_view::npos && width_ == 1) {
    return fmt::format("is not a number; if {} separates the cells, give it as --separator",
                       quote(cell.substr(mark, 1)));
  }
  CsvRows first = body_;
  first.next_filled();
  if (std::ranges::any_of(row.cells(), CsvNumbers::could_be_number)) {
    return "is not a number";
  }
  if (!row.following().next_filled() && row.number() != first.number()) {
    return "is not a number; if the table ends above it, give --skip-footer";
  }
  return row.number() == first.number()
             ? "is not a number; if the table starts further down, give --skip-rows"
             : "is not a number";
}

Scalar CsvTable::number_at(const CsvRows& row, std::size_t column) const {
  const std::string_view cell = row.cell(column);
  if (const std::optional<Scalar> value = numbers_.parse(cell)) {
    return *value;
  }
  // A row that stops short may be the end of a file that was cut off.
  if (column >= row.cells().size()) {
    fail(ErrorCode::BadInput, "{} is absent: the row has only {} cells", place_of(row.number(), column),
         row.cells().size());
  }
  if (!marks_missing_value(cell)) {
    fail(ErrorCode::BadInput, "{} is {}, which {}", place_of(row.number(), column), excerpt(cell),
         advice_for(row, cell));
  }
  return Scalar::of(DType::F64, std::numeric_limits<double>::quiet_NaN());
}

HostTensor CsvTable::numbers(const std::vector<std::size_t>& columns, std::optional<DType> type) const {
  if (!type) {
    type = DType::I64;
    for_each_row([&](const CsvRows& row) {
      for (const std::size_t column : columns) {
        type = number_at(row, column).type == DType::I64 ? *type : DType::F64;
      }
    });
  }
  HostTensor tensor(*type, {height_, std::ssize(columns)});
  const auto store = visit_dtype(*type, [](auto stored) { return &store_if_it_fits<decltype(stored)>; });
  const Bytes width = bytes_of(*type);
  std::byte* next = tensor.mutable_bytes().data();
  for_each_row([&](const CsvRows& row) {
    for (const std::size_t column : columns) {
      if (!store(number_at(row, column), next)) {
        const std::string_view cell = row.cell(column);
        fail(ErrorCode::BadInput, "{} is {}, {} {}", place_of(row.number(), column),
             cell.empty() ? "blank" : excerpt(cell),
             marks_missing_value(cell) ? "and no value may be missing from" : "which does not fit",
             name_of(*type));
      }
      next += width;
    }
  });
  return tensor;
}

}  // namespace tape

#include "base/tensor_files/csv_numbers.h"

#include <algorithm>
#include <charconv>

namespace tape {
namespace {

template <typename Number>
std::optional<Scalar> parsed(std::string_view text, DType type) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size()
             ? std::optional(Scalar{type, std::bit_cast<std::uint64_t>(value)})
             : std::nullopt;
}

std::optional<Scalar> plain_number(std::string_view text) {
  std::optional<Scalar> number = text == "-0" ? std::nullopt : parsed<std::int64_t>(text, DType::I64);
  number = number ? number : parsed<std::uint64_t>(text, DType::U64);
  return number ? number : parsed<double>(text, DType::F64);
}

/// Whether `whole` is digits with `mark` between each three, as in -1,234,567.
bool is_grouped(std::string_view whole, char mark) {
  whole.remove_prefix(whole.starts_with('-') ? 1 : 0);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    const bool is_digit = whole[at] >= '0' && whole[at] <= '9';
    if ((whole.size() - at) % 4 == 0 ? whole[at] != mark : !is_digit) {
      return false;
    }
  }
  return whole.size() > 4 && whole[0] != '0' && whole[0] != mark;
}

std::optional<Scalar> with_decimal_mark(std::string_view cell, char mark) {
  if (const std::optional<Scalar> number =
          mark == '.' || cell.find('.') == std::string_view::npos ? plain_number(cell) : std::nullopt) {
    return number;
  }
  constexpr std::string_view kMinusSign = "\xe2\x88\x92";
  std::string text(cell.substr(cell.starts_with('+') && !cell.starts_with("+-") ? 1 : 0));
  if (text.starts_with(kMinusSign)) {
    text.replace(0, kMinusSign.size(), "-");
  }
  const char other = mark == '.' ? ',' : '.';
  // Spreadsheets put a no-break space between thousands in French and other locales.
  for (const std::string_view space : {"\xc2\xa0", "\xe2\x80\xaf"}) {
    for (std::size_t at = text.find(space); at != std::string::npos && text.size() < 100;
         at = text.find(space, at)) {
      text.replace(at, space.size(), 1, other);
    }
  }
  if (const std::size_t last = text.rfind(other); last != std::string::npos) {
    const std::size_t end = text.find(mark);
    if (last > end || !is_grouped(std::string_view(text).substr(0, end), other)) {
      return std::nullopt;
    }
    std::erase(text, other);
  }
  std::ranges::replace(text, ',', '.');
  const bool yes = text == "TRUE" || text == "True" || text == "true";
  if (yes || text == "FALSE" || text == "False" || text == "false") {
    return Scalar{DType::I64, yes ? 1U : 0U};
  }
  return plain_number(text);
}

bool has_mark(std::string_view cell) {
  return std::ranges::any_of(cell, [](char character) { return character == '.' || character == ','; });
}

}  // namespace

void CsvNumbers::observe(std::string_view cell) {
  if (stated_ != 0 || !has_mark(cell) || (has_point_ && cell.find(',') == std::string_view::npos)) {
    return;
  }
  const bool with_point = with_decimal_mark(cell, '.').has_value();
  if (with_point != with_decimal_mark(cell, ',').has_value()) {
    note_mark(with_point ? '.' : ',');
  }
}

std::optional<Scalar> CsvNumbers::parse(std::string_view cell) const {
  if (stated_ != 0 || !has_mark(cell)) {
    return with_decimal_mark(cell, stated_ == 0 ? '.' : stated_);
  }
  if (has_point_ != has_comma_) {
    // A lone 1,200 among decimal points may still be a slip for 1.200, so grouping is not inferred.
    const char mark = has_point_ ? '.' : ',';
    if (cell.find(mark) != std::string_view::npos) {
      return with_decimal_mark(cell, mark);
    }
  }
  const std::optional<Scalar> with_point = with_decimal_mark(cell, '.');
  const std::optional<Scalar> with_comma = with_decimal_mark(cell, ',');
  return with_point && with_comma ? std::nullopt : with_point ? with_point : with_comma;
}

bool CsvNumbers::could_be_number(std::string_view cell) {
  return with_decimal_mark(cell, '.') || with_decimal_mark(cell, ',');
}

}  // namespace tape

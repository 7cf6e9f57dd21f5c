#include "base/error.h"
#include "base/tensor_files/csv.h"

namespace tape {
namespace {

/// A leading apostrophe keeps a spreadsheet from running the text as a formula.
std::string text_cell(std::string_view name) {
  std::string cell = name.find_first_of("=+-@\t\r") == 0 && !CsvNumbers::could_be_number(name) ? "'" : "";
  for (const char character : name) {
    cell.append(character == '"' ? 2 : 1, character);
  }
  // Without its quotes, a row of one blank cell would be an empty line, which readers drop.
  return !cell.empty() && cell.find_first_of(",;\t\"\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

std::int64_t row_count(const HostTensor& tensor) { return tensor.shape().empty() ? 1 : tensor.shape()[0]; }

std::vector<std::string> header_cells(const NamedTensors& tensors, const TextColumns& leading,
                                      std::int64_t rows) {
  std::vector<std::string> cells;
  for (const auto& column : leading) {
    cells.push_back(column.first.empty() ? "" : text_cell(column.first));
  }
  for (const auto& [name, tensor] : tensors) {
    if (row_count(tensor) != rows) {
      fail(ErrorCode::BadInput,
           "one CSV file cannot hold '{}' with {} rows and '{}' with {}; use .safetensors or .npz",
           tensors.begin()->first, rows, name, row_count(tensor));
    }
    const Shape& shape = tensor.shape();
    const std::int64_t width = count_of(Shape(shape.begin() + (shape.empty() ? 0 : 1), shape.end()));
    const std::string stem = name.empty() ? "value" : name;
    for (std::int64_t column = 0; column < width; ++column) {
      cells.push_back(text_cell(width == 1 ? stem : fmt::format("{}_{}", stem, column)));
    }
  }
  return cells;
}

}  // namespace

std::optional<std::string> class_name(const ClassNames& classes, const std::string& name, Scalar value) {
  const auto found = classes.find(name);
  if (found == classes.end() || !is_integer(value.type)) {
    return std::nullopt;
  }
  if (value.as<double>() < 0) {
    return "";
  }
  return value.bits < found->second.size() ? std::optional(found->second[value.bits]) : std::nullopt;
}

void encode_csv(const NamedTensors& tensors, const ByteSink& sink, const ClassNames& classes,
                const TextColumns& leading) {
  constexpr std::size_t kPieceBytes = 1U << 20U;
  const std::int64_t rows = tensors.empty() ? 0 : row_count(tensors.begin()->second);
  std::vector<std::string> cells = header_cells(tensors, leading, rows);
  std::string text = join(cells, ",") + "\n";
  for (std::int64_t row = 0; row < rows; ++row) {
    cells.clear();
    for (const auto& column : leading) {
      cells.push_back(text_cell(column.second.at(row)));
    }
    for (const auto& entry : tensors) {
      const std::int64_t width = entry.second.count() / rows;
      for (std::int64_t column = 0; column < width; ++column) {
        const Scalar value = entry.second.at(row * width + column);
        const std::optional<std::string> name = class_name(classes, entry.first, value);
        cells.push_back(name ? text_cell(*name) : to_string(value));
      }
    }
    text += join(cells, ",") + "\n";
    if (text.size() >= kPieceBytes) {
      sink(bytes_of(text));
      text.clear();
    }
  }
  sink(bytes_of(text));
}

}  // namespace tape

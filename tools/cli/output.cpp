#include "tools/cli/output.h"

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "schema/text_form.h"
#include "vm/running/printing.h"

namespace tape::cli {
namespace {

Json nested_json(const HostTensor& tensor, std::size_t axis, std::int64_t position) {
  if (axis == tensor.shape().size()) {
    const Scalar value = tensor.at(position);
    return std::isfinite(value.as<double>()) ? Json::parse(to_string(value)) : Json(to_string(value));
  }
  Json items = Json::array();
  for (std::int64_t index = 0; index < tensor.shape()[axis]; ++index) {
    items.push_back(nested_json(tensor, axis + 1, position * tensor.shape()[axis] + index));
  }
  return items;
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(ErrorCode::BadInput, "cannot write to stdout: {}", std::generic_category().message(errno));
  }
}

void print_json(const Json& json) { print(json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"); }

void say(std::string_view line) { std::fputs((std::string(line) + "\n").c_str(), stderr); }

std::string aligned_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size() + 2);
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += fmt::format("{:<{}}", row[column], widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string tensor_text(const std::string& name, const HostTensor& tensor, const ClassNames& classes) {
  const auto text = [&](Scalar value) {
    const std::optional<std::string> label = class_name(classes, name, value);
    return !label ? to_string(value) : label->empty() ? "none" : quote(*label);
  };
  return elements_text(tensor, text);
}

Json tensor_json(const std::string& name, const HostTensor& tensor, const ClassNames& classes) {
  Json json = {{"dtype", name_of(tensor.type())},
               {"shape", tensor.shape()},
               {"data", tensor.count() == 0 ? Json::array() : nested_json(tensor, 0, 0)}};
  if (classes.contains(name)) {
    json["classes"] = classes.at(name);
  }
  return json;
}

std::string bytes_text(Bytes bytes) {
  auto amount = static_cast<double>(bytes);
  std::string text = fmt::format("{} B", bytes);
  for (const char* unit : {"kB", "MB", "GB", "TB"}) {
    amount /= 1000;
    text = amount >= 1 ? fmt::format("{:.1f} {}", amount, unit) : text;
  }
  return text;
}

}  // namespace tape::cli

#include "ops/portable/prelude.h"

#include <algorithm>
#include <vector>

namespace tape::portable {
namespace {

constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

std::string name_defined_by(std::string_view line) {
  const std::size_t end = line.find_first_of("(:");
  if (end == std::string_view::npos || line.starts_with('#')) {
    return "";
  }
  const std::size_t start = line.find_last_not_of(kWordLetters, end - 1) + 1;
  return std::string(line.substr(start, end - start));
}

std::string filled_in(std::string text, const Prelude::Words& words) {
  for (const auto& [placeholder, word] : words) {
    for (std::size_t at = text.find(placeholder); at != std::string::npos;
         at = text.find(placeholder, at + word.size())) {
      text.replace(at, placeholder.size(), word);
    }
  }
  return text;
}

std::vector<std::string> families_of(DType type) {
  std::vector<std::string> families = {std::string(name_of(type))};
  if (is_integer(type) && bytes_of(type) == 8) {
    families.emplace_back("Long");
  }
  if (type != DType::Bool) {
    families.emplace_back(is_float(type) ? "Float" : "Integer");
  }
  families.emplace_back("Any");
  return families;
}

}  // namespace

Prelude::Prelude(std::string_view text, std::function<Words(DType)> words) : words_(std::move(words)) {
  std::string* current = &unnamed_;
  while (!text.empty()) {
    const std::string_view whole = text.substr(0, text.find('\n'));
    const std::string_view line = whole.substr(0, whole.find("//"));
    text.remove_prefix(std::min(whole.size() + 1, text.size()));
    if (line.find_first_not_of(' ') == std::string_view::npos) {
      continue;
    }
    if (line[0] != ' ' && line[0] != '}') {
      const std::string name = name_defined_by(line);
      current = name.empty() ? &unnamed_ : &definitions_[name];
    }
    current->append(line).push_back('\n');
  }
}

std::optional<std::string> Prelude::definition_of(const std::string& name) const {
  const std::size_t last = name.rfind('_');
  const std::optional<DType> type =
      last == std::string::npos ? std::nullopt : dtype_named(name.substr(last + 1));
  if (!type) {
    return definitions_.contains(name) ? std::optional(definitions_.at(name)) : std::nullopt;
  }
  const std::size_t first = name.find('_');
  for (const std::string& stem : {name.substr(0, last + 1), name.substr(0, first) + "_Function_"}) {
    for (const std::string& family : families_of(*type)) {
      if (const auto found = definitions_.find(stem + family); found != definitions_.end()) {
        Words words = words_(*type);
        words.insert({{found->first, name},
                      {"$function", name.substr(first + 1, last - first - 1)},
                      {"$type", name.substr(last + 1)},
                      {"$bits", std::to_string(8 * bytes_of(*type))},
                      {"$signed", is_signed_integer(*type) ? "true" : "false"}});
        return filled_in(found->second, words);
      }
    }
  }
  return std::nullopt;
}

void Prelude::add_needs(std::string_view source, std::set<std::string>& seen, std::string& result) const {
  for (std::size_t start = source.find_first_of(kWordLetters); start != std::string_view::npos;) {
    const std::size_t end = source.find_first_not_of(kWordLetters, start);
    const auto [word, is_new] = seen.emplace(source.substr(start, end - start));
    if (const std::optional<std::string> definition = is_new ? definition_of(*word) : std::nullopt) {
      add_needs(*definition, seen, result);
      result += *definition;
    }
    start = source.find_first_of(kWordLetters, end);
  }
}

std::string Prelude::needed_by(std::string_view source) const {
  std::set<std::string> seen;
  std::string result = unnamed_;
  add_needs(source, seen, result);
  return result;
}

}  // namespace tape::portable

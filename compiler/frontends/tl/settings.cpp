#include "compiler/frontends/tl/settings.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"

namespace tape::compiler {
namespace {

using Json = nlohmann::json;

/// A nested object has a field for each key, which `scopes` holds.
Object object_of(const Json& json, std::deque<Scope>& scopes) {
  if (json.is_object()) {
    static Scope empty(nullptr);
    static const Definition kObject{"a JSON object", {}};
    Scope& fields = scopes.emplace_back(&empty);
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      fields.bind(key, object_of(value, scopes));
    }
    return {Instance{&kObject, &fields}};
  }
  if (json.is_boolean()) {
    return {json.get<bool>()};
  }
  if (json.is_number()) {
    return json.is_number_integer() && json.get<double>() < 0x1p63 ? Object{Size(json.get<std::int64_t>())}
                                                                   : Object{json.get<double>()};
  }
  if (json.is_array()) {
    Objects items;
    std::ranges::transform(json, std::back_inserter(items),
                           [&](const Json& item) { return object_of(item, scopes); });
    return make_list(std::move(items));
  }
  return json.is_null() ? Object() : Object{json.get<std::string>()};
}

/// Null for what a config cannot be compared with.
Json json_of(const Object& object) {
  if (object.is<List>()) {
    Json items = Json::array();
    std::ranges::transform(object.to_list(), std::back_inserter(items), json_of);
    return items;
  }
  return object.is<bool>()                                     ? Json(object.to_bool())
         : object.is<double>()                                 ? Json(object.to_real())
         : object.is<std::string>()                            ? Json(to_string(object))
         : object.is<Size>() && object.to_size().is_constant() ? Json(object.to_integer())
                                                               : Json();
}

/// In lower case, and with only its letters and digits.
std::string bare(std::string_view key) {
  std::string text;
  for (const char character : key) {
    const char lower =
        character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a') : character;
    text.append((lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9') ? 1 : 0, lower);
  }
  return text;
}

/// Whether they differ only in case and punctuation, or by one missing letter.
bool is_misspelling(std::string_view key, std::string_view name) {
  std::string shorter = bare(key);
  std::string longer = bare(name);
  if (shorter.size() > longer.size()) {
    std::swap(shorter, longer);
  }
  if (shorter.size() > 3 && longer.size() == shorter.size() + 1) {
    longer.erase(std::ranges::mismatch(shorter, longer).in2);
  }
  return shorter == longer;
}

bool is_function(const Object& object) { return object.is<Closure>() || object.is<const Builtin*>(); }

Object like(const Object& declared, const Object& given) {
  static const std::map<std::string, DType> kLongNames = {
      {"float64", DType::F64}, {"float32", DType::F32}, {"float16", DType::F16}, {"bfloat16", DType::BF16}};
  if (declared.is<double>() && given.is<Size>()) {
    return {given.to_real()};
  }
  if (const auto* real = given.as<double>();
      declared.is<Size>() && real != nullptr && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) {
    return {Size(static_cast<std::int64_t>(*real))};
  }
  if (declared.is<DType>() && given.is<std::string>()) {
    const std::string name = to_string(given);
    if (const std::optional<DType> type =
            kLongNames.contains(name) ? kLongNames.at(name) : dtype_named(name)) {
      return {*type};
    }
  }
  if (!declared.is<None>() && declared.value.index() != given.value.index() &&
      !(is_function(declared) && is_function(given))) {
    fail(ErrorCode::BadInput, "it is declared as {}, and cannot be set to {}", describe(declared),
         describe(given));
  }
  return given;
}

/// Whether the language gives the word a value, as it does to `true`, `pi` and `f16`.
bool is_constant(std::string_view word, const Scope& prelude) {
  const Object* known = prelude.find(word);
  return known != nullptr && !is_function(*known);
}

/// The items of a list may be bare words too.
void quote_words(Expression& list, const Scope& prelude) {
  if (list.kind != Expression::Kind::List) {
    return;
  }
  for (Expression& item : list.parts) {
    if (item.kind == Expression::Kind::Name && !is_constant(item.text, prelude)) {
      item.kind = Expression::Kind::String;
    }
    quote_words(item, prelude);
  }
}

/// Whether the text stands for itself, with no quotes, as the value of a constant that is declared so.
bool is_bare_text(const std::string& text, const Object& declared, const Scope& prelude) {
  if (text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0]) {
    return false;
  }
  const std::string word = text.substr(0, text.find_first_of(" +-*/"));
  const bool is_value =
      text.find_first_of("([") != std::string::npos || text.find_first_of("0123456789+-") == 0 ||
      (text.starts_with('.') && text.find_first_of("0123456789") == 1) || is_constant(word, prelude);
  return declared.is<std::string>() || declared.is<DType>() || (declared.is<None>() && !is_value);
}

Object parsed(const std::string& name, const std::string& text, const Object& declared,
              Interpreter& interpreter) {
  const Statements& statements = interpreter.parse({"--set", fmt::format("{} = {}", name, text)});
  if (statements.size() != 1 || statements[0].kind != Statement::Kind::Assign) {
    fail(ErrorCode::BadInput, "--set {} needs one value", name);
  }
  Expression value = statements[0].parts[1];
  if (!declared.is<List>() || std::ranges::none_of(declared.to_list(), is_function)) {
    quote_words(value, interpreter.prelude());
  }
  return interpreter.evaluate(value, interpreter.prelude());
}

template <typename Given>
void check_used(const Given& given, const std::vector<std::string>& declared, std::string_view kind) {
  for (const auto& entry : given) {
    if (std::ranges::count(declared, entry.first) == 0) {
      fail(ErrorCode::BadInput, "the source has no {} '{}' (it has {}){}", kind, entry.first,
           declared.empty() ? "none" : join(declared), suggestion(entry.first, declared));
    }
  }
}

}  // namespace

Settings::Settings(const SourceOptions& options) : options_(options) {
  read_config(options.model_config);
  given_keys_ = read_config(options.config);
}

std::vector<std::string> Settings::read_config(const std::string& text) {
  const Json config = text.empty()
                          ? Json::object()
                          : with_context("the config", [&] { return parse_json(SharedBytes::from(text)); });
  if (!config.is_object()) {
    fail(ErrorCode::BadInput, "the config is not a JSON object, but of the type {}", config.type_name());
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : config.items()) {
    keys.push_back(key);
    if (!value.is_null()) {
      config_.insert_or_assign(key, Entry{object_of(value, objects_), value.dump()});
    }
  }
  return keys;
}

Object Settings::value_of(const std::string& name, const Object& declared, Interpreter& interpreter) {
  constants_.push_back(name);
  Object given = declared;
  if (const auto setting = options_.settings.find(name); setting != options_.settings.end()) {
    const std::string& text = setting->second;
    given = is_bare_text(text, declared, interpreter.prelude()) ? Object{text}
                                                                : parsed(name, text, declared, interpreter);
    recorded_[name] = "null";
  } else if (const auto entry = config_.find(name); entry != config_.end()) {
    given = entry->second.value;
    recorded_[name] = entry->second.json;
  } else {
    recorded_[name] = json_of(declared).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return with_context(fmt::format("const {}", name), [&] { return like(declared, given); });
}

std::int64_t Settings::bound_of(const std::string& name, std::int64_t declared) {
  dimensions_.push_back(name);
  return options_.bounds.contains(name) ? options_.bounds.at(name) : declared;
}

void Settings::check_all_used() const {
  check_used(options_.settings, constants_, "const");
  check_used(options_.bounds, dimensions_, "dim");
  if (!given_keys_.empty() && std::ranges::find_first_of(given_keys_, constants_) == given_keys_.end()) {
    fail(ErrorCode::BadInput, "no key of the config ({:.200}) names a const of the source (it has {}){}",
         join(given_keys_), constants_.empty() ? "none" : join(constants_),
         suggestion(given_keys_[0], constants_));
  }
  for (const std::string& name : constants_) {
    const auto slip = std::ranges::find_if(given_keys_, [&](const std::string& key) {
      return !config_.contains(name) && !recorded_.contains(key) && is_misspelling(key, name);
    });
    if (slip != given_keys_.end()) {
      fail(ErrorCode::BadInput, "the config's key {} names no const; did you mean '{}'?", quote(*slip), name);
    }
  }
  if (config_.contains("quantization_config") && !recorded_.contains("quantization_config")) {
    fail(ErrorCode::BadInput,
         "the config has a quantization_config, which only a folder of weights can apply");
  }
}

}  // namespace tape::compiler

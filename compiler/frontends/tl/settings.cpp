#include "compiler/frontends/tl/settings.h"

#include <nlohmann/json.hpp>

namespace tape::compiler {
namespace {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 16;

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

Object like(const Object& declared, const Object& given) {
  static const std::map<std::string, DType> kLongNames = {
      {"float64", DType::F64}, {"float32", DType::F32}, {"float16", DType::F16}, {"bfloat16", DType::BF16}};
  if (declared.is<double>() && given.is<Size>()) {
    return {given.to_real()};
  }
  if (declared.is<DType>() && given.is<std::string>()) {
    const std::string name = to_string(given);
    if (const std::optional<DType> type =
            kLongNames.contains(name) ? kLongNames.at(name) : dtype_named(name)) {
      return {*type};
    }
  }
  if (!declared.is<None>() && declared.value.index() != given.value.index()) {
    fail(ErrorCode::BadInput, "it is declared as {}, and cannot be set to {}", describe(declared),
         describe(given));
  }
  return given;
}

Object parsed(const std::string& name, const std::string& text, Interpreter& interpreter) {
  const Statements& statements = interpreter.parse({"--set", fmt::format("{} = {}", name, text)});
  if (statements.size() != 1 || statements[0].kind != Statement::Kind::Assign) {
    fail(ErrorCode::BadInput, "--set {} needs one value", name);
  }
  return interpreter.evaluate(statements[0].parts[1], interpreter.prelude());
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
  if (options.config.empty()) {
    return;
  }
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxJsonDepth) {
      fail(ErrorCode::BadInput, "the config is nested more than {} deep", kMaxJsonDepth);
    }
    return true;
  };
  try {
    const Json config = Json::parse(options.config, shallow);
    for (const auto& [key, value] : config.get_ref<const Json::object_t&>()) {
      config_[key] = object_of(value, objects_);
    }
  } catch (const Json::exception& error) {
    fail(ErrorCode::BadInput, "the config is not a JSON object: {}", error.what());
  }
}

Object Settings::value_of(const std::string& name, const Object& declared, Interpreter& interpreter) {
  constants_.push_back(name);
  Object given = declared;
  if (const auto setting = options_.settings.find(name); setting != options_.settings.end()) {
    const bool is_text = declared.is<std::string>() || declared.is<DType>();
    given = is_text ? Object{setting->second} : parsed(name, setting->second, interpreter);
  } else if (config_.contains(name) && !config_[name].is<None>()) {
    given = config_[name];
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
}

}  // namespace tape::compiler

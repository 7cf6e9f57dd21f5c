#include "base/json.h"

#include "base/encoding.h"
#include "base/error.h"

namespace tape {

nlohmann::json parse_json(const SharedBytes& file) {
  using nlohmann::json;
  static constexpr int kMostDepth = 32;
  const auto shallow = [](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    if (depth > kMostDepth) {
      fail(ErrorCode::BadInput, "the JSON is nested more than {} deep", kMostDepth);
    }
    return true;
  };
  const SharedBytes text = decode_text(file, "", "save the file as UTF-8");
  try {
    return json::parse(text.text(), shallow);
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();
    fail(ErrorCode::BadInput, "this is not valid JSON:{}", reason.substr(reason.find(']') + 1));
  }
}

}  // namespace tape

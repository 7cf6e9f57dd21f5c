#include "schema/upgrade.h"

#include <algorithm>
#include <array>

namespace tape {
namespace {

struct Version1Kind {
  std::string_view name;
  std::size_t numbers;
};

constexpr std::array<Version1Kind, 8> kVersion1Kinds = {{{"convolution", 7},
                                                         {"convolution_input_gradient", 7},
                                                         {"convolution_weight_gradient", 7},
                                                         {"attention", 3},
                                                         {"attention_gradient", 3},
                                                         {"all_reduce", 0},
                                                         {"broadcast", 1},
                                                         {"all_gather", 0}}};

}  // namespace

std::string_view version_1_name(std::uint8_t kind) {
  if (kind >= kVersion1Kinds.size()) {
    fail(ErrorCode::BadTape, "format version 1 has no composite {}", kind);
  }
  return kVersion1Kinds[kind].name;
}

void upgrade_version_1(Composite& composite, std::span<const std::int64_t> numbers, double scale) {
  const std::string& name = composite.name;
  const auto* kind = std::ranges::find(kVersion1Kinds, name, &Version1Kind::name);
  if (kind == kVersion1Kinds.end() || kind->numbers != numbers.size() || composite.outputs.empty()) {
    fail(ErrorCode::BadTape, "format version 1 has no composite {} with {} numbers and {} outputs",
         quote(name), numbers.size(), composite.outputs.size());
  }
  Attributes& attributes = composite.attributes;
  const Sizes& result = composite.outputs[0].shape;
  if (name.starts_with("convolution")) {
    attributes.set_integers("strides", numbers.first(2))
        .set_integers("paddings", numbers.subspan(2, 2))
        .set_integers("dilations", numbers.subspan(4, 2))
        .set("groups", Size(numbers[6]));
    if (name != "convolution") {
      attributes.set("shape", result);
    }
  } else if (name.starts_with("attention")) {
    attributes.set_flag("causal", numbers[0] != 0)
        .set_flag("has_bias", numbers[1] != 0)
        .set_flag("has_lengths", numbers[2] != 0)
        .set("scale", scale);
  } else if (name == "broadcast") {
    attributes.set("root", Size(numbers[0]));
  } else if (name == "all_gather" && !result.empty()) {
    attributes.set("ranks", result[0]);
  }
}

}  // namespace tape

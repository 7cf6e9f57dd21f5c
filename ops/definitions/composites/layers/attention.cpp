#include "ops/definitions/composites/layers/attention.h"

#include <cmath>

namespace tape {
namespace {

/// The forward inputs and then the two results, as the first three of `given` imply them.
TensorTypes attention_signature(const TensorTypes& given, const AttentionSettings& settings) {
  const auto& [type, queries] = given[0];
  const Sizes& keys = given[1].shape;
  const Sizes& values = given[2].shape;
  check_attention_shapes(queries, keys, values);
  TensorTypes wanted = {{type, queries}, {type, keys}, {type, values}};
  if (settings.bias) {
    wanted.push_back({type, {queries[0], queries[2], queries[1], keys[1]}});
  }
  if (settings.lengths) {
    wanted.push_back({DType::I32, {queries[0]}});
  }
  if (settings.noise) {
    wanted.push_back({DType::U32, {queries[0], queries[2], queries[1]}});
  }
  wanted.push_back({type, {queries[0], queries[1], queries[2], values[3]}});
  wanted.push_back({compute_type(type), {queries[0], queries[2], queries[1], 1}});
  return wanted;
}

void check_attention_inputs(const TensorTypes& given, const TensorTypes& wanted) {
  if (given != wanted || !is_float(given[0].type)) {
    fail(ErrorCode::BadInput, "it takes floats as ({}), not ({})", to_string(wanted), to_string(given));
  }
}

OpResults attention_results(const TensorTypes& inputs, const Attributes& attributes) {
  const AttentionSettings settings = AttentionSettings::of(attributes);
  check_input_count(inputs.size(), settings.inputs);
  const TensorTypes all = attention_signature(inputs, settings);
  check_attention_inputs(inputs, {all.begin(), all.end() - 2});
  return {{all.end() - 2, all.end()}};
}

OpResults attention_gradient_results(const TensorTypes& inputs, const Attributes& attributes) {
  const AttentionSettings settings = AttentionSettings::of(attributes);
  check_input_count(inputs.size(), settings.inputs + 3);
  TensorTypes wanted = attention_signature(inputs, settings);
  wanted.push_back(TensorType(wanted[settings.inputs]));
  check_attention_inputs(inputs, wanted);
  return {{inputs[0], inputs[1], inputs[2]}};
}

double attention_flops(const Composite& composite, const SymbolValues& symbols) {
  const double products =
      (composite.name == kAttentionGradient ? 5 : 2) * (AttentionSettings::of(composite).causal ? 0.5 : 1);
  return 2 * products * static_cast<double>(product_of(composite.inputs[0].shape).evaluate(symbols)) *
         static_cast<double>(composite.inputs[1].shape[1].evaluate(symbols));
}

}  // namespace

AttentionSettings AttentionSettings::of(const Attributes& attributes) {
  AttentionSettings settings{attributes.real("scale"), attributes.flag("causal")};
  if (attributes.flag("has_bias")) {
    settings.bias = settings.inputs++;
  }
  if (attributes.flag("has_lengths")) {
    settings.lengths = settings.inputs++;
  }
  settings.window = attributes.has("window") ? attributes.integer("window") : 0;
  settings.dropout = attributes.has("dropout") ? attributes.real("dropout") : 0;
  settings.softcap = attributes.has("softcap") ? attributes.real("softcap") : 0;
  if (attributes.has("softcap") && (settings.softcap <= 0 || !std::isfinite(settings.softcap))) {
    fail(ErrorCode::BadInput, "a softcap must be a positive number, not {}", settings.softcap);
  }
  if (settings.window < 0 || (settings.window > 0 && !settings.causal)) {
    fail(ErrorCode::BadInput, "a window needs a causal mask, and a size of 1 or more");
  }
  if (std::isnan(settings.dropout) || settings.dropout < 0 || settings.dropout >= 1) {
    fail(ErrorCode::BadInput, "the dropout probability must be at least 0 and below 1, not {}",
         settings.dropout);
  }
  if (settings.dropout > 0) {
    settings.noise = settings.inputs++;
  }
  return settings;
}

Attributes AttentionSettings::attributes() const {
  Attributes all = Attributes()
                       .set("scale", scale)
                       .set_flag("causal", causal)
                       .set_flag("has_bias", bias.has_value())
                       .set_flag("has_lengths", lengths.has_value());
  if (window > 0) {
    all.set("window", Size(window));
  }
  if (softcap > 0) {
    all.set("softcap", softcap);
  }
  return noise ? all.set("dropout", dropout) : all;
}

void check_attention_shapes(const Sizes& queries, const Sizes& keys, const Sizes& values) {
  if (queries.size() != 4 || keys.size() != 4 || values.size() != 4 ||
      keys != Sizes{queries[0], values[1], values[2], queries[3]} || values[0] != queries[0] ||
      !exact_quotient(queries[2], keys[2])) {
    fail(ErrorCode::BadInput,
         "as [batch, positions, heads, size], the queries {}, keys {} and values {} do not agree",
         to_string(queries), to_string(keys), to_string(values));
  }
}

std::vector<OpDefinition> attention_definitions() {
  const std::vector<std::string_view> attributes = {"scale",       "causal", "has_bias",
                                                    "has_lengths", "window", "dropout"};
  std::vector<std::string_view> with_cap = attributes;
  with_cap.emplace_back("softcap");
  return {{.name = kCappedAttention,
           .attributes = with_cap,
           .results = attention_results,
           .optional_results = 1,
           .layout = InputLayout::DenseRows,
           .flops = attention_flops},
          {.name = kAttention,
           .attributes = attributes,
           .results = attention_results,
           .optional_results = 1,
           .layout = InputLayout::DenseRows,
           .flops = attention_flops},
          {.name = kAttentionGradient,
           .attributes = attributes,
           .results = attention_gradient_results,
           .layout = InputLayout::DenseRows,
           .flops = attention_flops}};
}

}  // namespace tape

#include "ops/weights.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/json.h"
#include "base/quantised/packing.h"
#include "base/quantised/quantizer.h"
#include "base/tensor_files/model_folder.h"
#include "ops/adapters.h"

namespace tape {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t kMostListed = 24;

/// The tensor for `name`. Old checkpoints call a norm's weight and bias gamma and beta.
NamedTensors::const_iterator find_weight(const NamedTensors& weights, const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.') + 1);
  const std::string last = name.substr(module.size());
  const auto found = weights.find(name);
  return found == weights.end() && (last == "weight" || last == "bias")
             ? weights.find(module + (last == "bias" ? "beta" : "gamma"))
             : found;
}

NamedTensors::const_iterator find_wrapped(const NamedTensors& weights, const std::string& wrapper,
                                          const std::string& name) {
  const auto found = find_weight(weights, wrapper + name);
  return found == weights.end() ? find_weight(weights, name) : found;
}

/// `tensor` as `buffer` holds it. Either may be packed.
HostTensor converted_for(const Buffer& buffer, const HostTensor& tensor) {
  const std::optional<WeightEncoding> stored = encoding_of(tensor);
  if (buffer.encoding.empty()) {
    return (stored && is_float(buffer.type) ? dequantize(tensor, *stored) : tensor).converted(buffer.type);
  }
  const WeightEncoding wanted = parse_weight_encoding(buffer.encoding);
  if (stored ? *stored != wanted : !can_quantize_to(wanted)) {
    fail(ErrorCode::BadInput, "it is stored as '{}', and the tape has '{}'; compile it with these weights",
         stored ? to_string(*stored) : std::string(name_of(tensor.type())), buffer.encoding);
  }
  return stored ? tensor : quantize(tensor, wanted);
}

/// The first one or two parts of the file's names, such as "model.", under which most of the parameters lie.
/// There is none unless it finds more than the bare names do, and than any other.
std::string wrapper_of(std::span<const Buffer> buffers, const NamedTensors& weights) {
  std::map<std::string, std::int64_t> counts;
  for (const Buffer& buffer : buffers) {
    counts[buffer.name] = buffer.parameter ? 1 : 0;
  }
  std::map<std::string, std::int64_t> votes = {{"", 0}};
  for (const auto& entry : weights) {
    const std::size_t end = entry.first.find('.') + 1;
    for (const std::size_t length : std::set{std::size_t{0}, end, entry.first.find('.', end) + 1}) {
      const auto known = counts.find(entry.first.substr(length));
      votes[entry.first.substr(0, length)] += known == counts.end() ? 0 : known->second;
    }
  }
  const auto best = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  return std::ranges::count(votes, best->second, [](const auto& vote) { return vote.second; }) == 1
             ? best->first
             : "";
}

std::string listed(const Lines& names) {
  const std::size_t shown = std::min(names.size(), kMostListed);
  return join(std::span(names).first(shown)) +
         (shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

/// With # for each number, so that it is the same in every layer.
std::string pattern_of(std::string_view name) {
  std::string pattern;
  for (const char character : name) {
    const bool is_digit = character >= '0' && character <= '9';
    if (!is_digit || !pattern.ends_with('#')) {
      pattern += is_digit ? '#' : character;
    }
  }
  return pattern;
}

/// Judges the tensors of a file that the tape has no use for.
class Leftovers {
 public:
  explicit Leftovers(std::span<const Buffer> buffers) {
    for (const Buffer& buffer : buffers) {
      if (!buffer.parameter) {
        continue;
      }
      const std::string_view name = buffer.name;
      parameters_.insert(name);
      patterns_.insert(pattern_of(name));
      for (std::size_t end = name.find('.'); end != std::string::npos; end = name.find('.', end + 1)) {
        const std::string_view module = name.substr(0, end);
        modules_.insert(module);
        if (end == name.rfind('.') || pattern_of(module).ends_with(".#")) {
          layers_.insert(module);
        }
      }
    }
  }

  /// Whether the model that was saved computes with this tensor, so that the tape's results would be
  /// another's.
  bool changes_the_model(std::string_view name) const {
    if (is_bookkeeping(name)) {
      return false;
    }
    bool is_in_a_layer = false;
    for (std::size_t end = name.find('.'); end != std::string::npos; end = name.find('.', end + 1)) {
      is_in_a_layer =
          is_in_a_layer || layers_.contains(name.substr(0, end)) || parameters_.contains(name.substr(0, end));
    }
    constexpr std::array<std::string_view, 8> kMarks = {"lora_",  "SCB",          "absmax",    "qweight",
                                                        "qzeros", "weight_scale", "scale_inv", "_zero_point"};
    return is_in_a_layer || patterns_.contains(pattern_of(name)) ||
           (name.ends_with("_scale") && parameters_.contains(name.substr(0, name.rfind('_')))) ||
           std::ranges::any_of(kMarks,
                               [&](std::string_view mark) { return name.find(mark) != std::string::npos; });
  }

  bool has_parameter(const std::string& name) const { return parameters_.contains(name); }

  /// The outermost part of `name` that the tape lacks, such as a whole layer.
  std::string unknown_part(std::string_view name) const {
    std::size_t end = name.find('.');
    while (end != std::string::npos && modules_.contains(name.substr(0, end))) {
      end = name.find('.', end + 1);
    }
    return std::string(name.substr(0, end)) + (end == std::string::npos ? "" : ".*");
  }

 private:
  /// Counters, masks and tables that PyTorch's modules save, and the state of optimizers.
  bool is_bookkeeping(std::string_view name) const {
    constexpr std::array<std::string_view, 12> kEndings = {
        ".num_batches_tracked", ".position_ids", ".token_type_ids", ".inv_freq", ".attn.bias",
        ".masked_bias",         ".causal_mask",  "._extra_state",   ".exp_avg",  ".exp_avg_sq",
        ".momentum_buffer",     ".step"};
    // The library's optimizers name their state after its parameter, outside the model's modules.
    bool is_keyed = false;
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      is_keyed = is_keyed || parameters_.contains(name.substr(dot + 1));
    }
    return (is_keyed && !modules_.contains(name.substr(0, name.find('.')))) ||
           std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
  }

  std::set<std::string_view> parameters_;
  std::set<std::string> patterns_;
  std::set<std::string_view> modules_;
  /// The modules that hold a parameter themselves, and those that are one of a numbered list.
  std::set<std::string_view> layers_;
};

class WeightMatcher {
 public:
  WeightMatcher(const Tape& tape, const NamedTensors& weights)
      : weights_(weights), wrapper_(wrapper_of(tape.buffers, weights)) {
    std::ranges::for_each(tape.buffers, [&](const Buffer& buffer) { match(buffer); });
    if (!missing_.empty()) {
      problems.push_back(
          fmt::format("missing: {}{}", listed(missing_), suggestion(wrapper_ + missing_[0], unused_names())));
    }
    if (!integers_.empty()) {
      problems.push_back("floats that are stored as integers, as in a quantised model: " + listed(integers_));
    }
    sort_leftovers(Leftovers(tape.buffers));
  }

  NamedTensors matched;
  Lines problems;
  Lines ignored;

 private:
  /// A base model's file has no adapter, which then keeps its first values.
  bool starts_afresh(const Buffer& buffer) const {
    return !has_adapted_layers_ && adapted_layer(buffer.name);
  }

  void match(const Buffer& buffer) {
    if (buffer.name.empty()) {
      return;
    }
    const auto found = find_wrapped(weights_, wrapper_, buffer.name);
    if (found == weights_.end()) {
      missing_.insert(missing_.end(), buffer.parameter && !starts_afresh(buffer) ? 1 : 0, buffer.name);
      return;
    }
    // A file that an engine saved has its inputs and outputs too.
    used_.insert(found->first);
    try {
      if (buffer.persists()) {
        take(buffer, found->first, found->second);
      }
    } catch (const Error& error) {
      problems.push_back(fmt::format("'{}': {}", buffer.name, error.what()));
    }
  }

  void take(const Buffer& buffer, const std::string& stored_name, const HostTensor& tensor) {
    const bool is_packed = !buffer.encoding.empty();
    const bool wants_floats = is_packed || is_float(buffer.type);
    const std::optional<WeightEncoding> stored = wants_floats ? encoding_of(tensor) : std::nullopt;
    const Shape shape = stored ? stored->shape() : tensor.shape();
    const Sizes wanted = is_packed ? sizes_of(parse_weight_encoding(buffer.encoding).shape()) : buffer.shape;
    if (buffer.parameter && wants_floats && !stored && !is_float(tensor.type())) {
      integers_.push_back(fmt::format("{} ({})", stored_name, name_of(tensor.type())));
    } else if (sizes_of(shape) != wanted) {
      problems.push_back(
          fmt::format("'{}' has shape {}, but must be {}", buffer.name, to_string(shape), to_string(wanted)));
    } else {
      matched.emplace(buffer.name, converted_for(buffer, tensor));
    }
  }

  Lines unused_names() const {
    Lines names = names_of(weights_);
    std::erase_if(names, [&](const std::string& name) { return used_.contains(name); });
    return names;
  }

  void sort_leftovers(const Leftovers& leftovers) {
    std::array<std::set<std::string>, 2> parts;
    for (const std::string& stored : unused_names()) {
      const std::size_t start = stored.starts_with(wrapper_) ? wrapper_.size() : 0;
      const std::string_view name = std::string_view(stored).substr(start);
      // AutoGPTQ saves zeros for a layer that has no bias.
      const bool adds_nothing =
          name.ends_with(".bias") &&
          std::ranges::all_of(weights_.at(stored).bytes(),
                              [](std::byte each) { return each == std::byte{0}; }) &&
          leftovers.has_parameter(std::string(name.substr(0, name.size() - 4)) + "weight");
      parts.at(leftovers.changes_the_model(name) && !adds_nothing ? 1 : 0)
          .insert(stored.substr(0, start) + leftovers.unknown_part(name));
    }
    ignored.assign(parts[0].begin(), parts[0].end());
    if (!parts[1].empty()) {
      problems.push_back("unused, as if the file were of a deeper, quantised or adapted model: " +
                         listed({parts[1].begin(), parts[1].end()}));
    }
    if (used_.empty()) {
      problems.push_back("no name matches; the file has " + listed(names_of(weights_)));
    }
  }

  const NamedTensors& weights_;
  std::string wrapper_;
  bool has_adapted_layers_ =
      std::ranges::any_of(weights_, [](const auto& entry) { return adapted_layer(entry.first).has_value(); });
  std::set<std::string> used_;
  Lines missing_;
  Lines integers_;
};

/// A tape that was compiled for one model may be given another's weights, of the same shapes.
Lines config_problems(const Tape& tape, const std::string& text) {
  Lines problems;
  const nlohmann::json config = parse_json(SharedBytes::from(text));
  for (const auto& [key, value] : config.items()) {
    const auto recorded = tape.metadata.find(std::string(kConstantKey) + key);
    const bool only_trains = key.find("drop") != std::string::npos || key == "initializer_range";
    if (value.is_null() || only_trains) {
      continue;
    }
    if (recorded != tape.metadata.end() && recorded->second != "null" &&
        nlohmann::json::parse(recorded->second, nullptr, false) != value) {
      problems.push_back(
          fmt::format("they are of a model with {} = {}, and the tape has {}; compile it with these weights",
                      key, value.dump(), recorded->second));
    }
  }
  return problems;
}

NamedTensors match_model(const Tape& tape, const NamedTensors& weights, const WeightMatching& matching) {
  if (weights.empty()) {
    return {};
  }
  WeightMatcher matcher(tape, weights);
  Lines problems = matching.config.empty() ? Lines() : config_problems(tape, matching.config);
  problems.insert(problems.end(), matcher.problems.begin(), matcher.problems.end());
  if (!problems.empty() && !matching.partial) {
    fail(ErrorCode::BadInput,
         "the weights do not fit the model:\n  {}\n--partial, or the option `partial`, loads those that do",
         join(problems, "\n  "));
  }
  if (matching.partial && matching.report) {
    problems.insert(problems.end(), matcher.ignored.empty() ? 0 : 1, "unused: " + listed(matcher.ignored));
    std::ranges::for_each(problems, matching.report);
  }
  return std::move(matcher.matched);
}

}  // namespace

std::map<std::string, WeightEncoding> stored_encodings(std::span<const Buffer> buffers,
                                                       const NamedTensors& weights) {
  const std::string wrapper = wrapper_of(buffers, weights);
  std::map<std::string, WeightEncoding> encodings;
  for (const Buffer& buffer : buffers) {
    const auto found = find_wrapped(weights, wrapper, buffer.name);
    if (found == weights.end()) {
      continue;
    }
    if (const auto encoding =
            with_context(fmt::format("'{}'", found->first), [&] { return encoding_of(found->second); })) {
      encodings.emplace(buffer.name, *encoding);
    }
  }
  return encodings;
}

std::string take_model_config(WeightMatching& matching) {
  std::string config = std::exchange(matching.config, {});
  if (has_adapter(config)) {
    const nlohmann::json adapter = parse_json(SharedBytes::from(config))[kAdapterConfigKey];
    matching.config = nlohmann::json({{kAdapterConfigKey, adapter}}).dump();
  }
  return config;
}

std::vector<std::string> training_state_of(const Tape& tape) {
  Lines modules = {"random."};
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.persists() && buffer.name.ends_with(".lr")) {
      modules.push_back(buffer.name.substr(0, buffer.name.size() - 2));
    }
  }
  Lines names;
  for (const Buffer& buffer : tape.buffers) {
    const auto holds_it = [&](const std::string& module) { return buffer.name.starts_with(module); };
    if (buffer.persists() && !buffer.parameter &&
        (buffer.name == "lr" || std::ranges::any_of(modules, holds_it))) {
      names.push_back(buffer.name);
    }
  }
  return names;
}

NamedTensors match_weights(const Tape& tape, const NamedTensors& weights, const WeightMatching& matching) {
  if (!has_adapter(matching.config)) {
    return match_model(tape, weights, matching);
  }
  NamedTensors base = weights;
  const NamedTensors adapter = take_adapter(base);
  NamedTensors matched = match_model(tape, base, matching);
  const std::string wrapper = wrapper_of(tape.buffers, base);
  const NamedTensors changed = adapted_weights(tape, adapter, matching.config, [&](const std::string& name) {
    return matched.contains(name) ? &find_wrapped(base, wrapper, name)->second : nullptr;
  });
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.parameter && changed.contains(buffer.name)) {
      matched.insert_or_assign(buffer.name, converted_for(buffer, changed.at(buffer.name)));
    }
  }
  return matched;
}

}  // namespace tape

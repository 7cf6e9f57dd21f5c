#include "verify/fuzz/random_program.h"

#include <algorithm>
#include <set>

#include "compiler/frontends/tl/interpreter.h"
#include "ops/definitions/philox.h"

namespace tape::fuzz {
namespace {

constexpr std::int64_t kMaxElements = 20000;
/// The symbols are never 0 by their bounds, so that more programs are valid.
const std::array<Symbol, 2> kSymbols = {{{"n", 1, 40}, {"m", 1, 40}}};

std::vector<std::string> templates(bool only_exact) {
  std::vector<std::string> lines;
  std::string_view text =
#include "templates.txt.inc"
      ;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.starts_with("! ") || (line.starts_with('$') && !only_exact)) {
      lines.emplace_back(line.substr(line.find('$')));
    }
  }
  return lines;
}

/// Each line is run through the front end as it is made, which says whether it is valid and what its type is.
class Generator {
 public:
  explicit Generator(std::uint64_t seed)
      : seed_(seed), interpreter_(tracer_, {}), scope_(interpreter_.new_scope(&interpreter_.prelude())) {
    interpreter_.load_prelude();
    for (SymbolId id = 0; id < kSymbols.size(); ++id) {
      scope_.bind(kSymbols[id].name, {Size::symbol(id, kSymbols[id])});
      values_.push_back(program_.dimensions[kSymbols[id].name] = pick<std::int64_t>({1, 2, 3, 7, 8, 16, 33}));
    }
    tracer_.model().symbols = {kSymbols.begin(), kSymbols.end()};
    tracer_.begin_function(false);
  }

  RandomProgram run() {
    const bool special = below(6) == 0;
    const std::vector<std::string> lines = templates(special);
    float_type_ = pick<std::string>({"f32", "f32", "f32", "f64", "f16", "bf16"});
    add_input(below(5) == 0 ? any_type() : float_type_, random_shape());
    if (special) {
      try_to_add("$y = where($f > 1, nan, where($f < -1, -inf, where(abs($f) < 0.2, " +
                 pick<std::string>({"inf", "0"}) + ", $f)))");
    }
    for (std::size_t lines_left = 2 + below(10), tries = 0; lines_left > 0 && tries < 200; ++tries) {
      lines_left -= try_to_add(lines[below(lines.size())]) ? 1 : 0;
    }
    std::set<int> used;
    for (const Definition& each : program_.definitions) {
      used.insert(each.uses.begin(), each.uses.end());
    }
    for (const Definition& each : program_.definitions) {
      if (&each == &program_.definitions.back() ||
          (!each.code.empty() && (!used.contains(each.number) || below(8) == 0))) {
        program_.outputs.push_back(each.number);
      }
    }
    return program_.pruned();
  }

 private:
  std::size_t below(std::size_t count) { return philox_word(seed_, position_++) % count; }

  template <typename Item>
  Item pick(const std::vector<Item>& items) {
    return items[below(items.size())];
  }

  /// Not an fp8, which most composites refuse.
  std::string any_type() {
    return std::string(name_of(static_cast<DType>(below(static_cast<int>(DType::Bool) + 1))));
  }

  std::string random_shape() {
    std::vector<std::string> sizes(below(5));
    std::ranges::generate(sizes, [&] {
      return below(40) == 0
                 ? "0"
                 : pick<std::string>({"1", "2", "3", "4", "5", "8", "8", "n", "n", "m",
                                      sizes.size() < 3 ? "300" : "6", sizes.size() < 4 ? "16" : "2"});
    });
    return "[" + join(sizes) + "]";
  }

  compiler::Object evaluated(const std::string& text) {
    return interpreter_.evaluate(interpreter_.parse({"fuzz", "_ = " + text})[0].parts[1], scope_);
  }

  compiler::Value value_of(int number) { return tracer_.to_value(*scope_.find(fmt::format("v{}", number))); }

  /// Throws if the value is too large, or if its shape has symbols that a signature cannot give.
  int add(Definition definition) {
    const compiler::Value value = value_of(definition.number);
    if (count_of(evaluate(value.shape(), largest_values())) > kMaxElements ||
        (definition.code.empty() && !has_plain_sizes(value.shape()))) {
      fail(ErrorCode::BadInput, "unsuitable");
    }
    definition.type = has_plain_sizes(value.shape()) ? to_string(value.type(), value.shape()) : "";
    program_.definitions.push_back(std::move(definition));
    return program_.definitions.back().number;
  }

  /// With each computed size at its bound.
  SymbolValues largest_values() {
    SymbolValues largest = values_;
    for (const Symbol& symbol : std::span(tracer_.model().symbols).subspan(values_.size())) {
      largest.push_back(symbol.upper);
    }
    return largest;
  }

  bool has_plain_sizes(const Sizes& shape) const {
    return is_bound(shape, values_) && std::ranges::all_of(shape, [](const Size& size) {
             return size.is_constant() || size.as_symbol();
           });
  }

  int add_input(const std::string& type, const std::string& shape) {
    const int number = static_cast<int>(program_.definitions.size());
    const compiler::Node input{compiler::Op::Input, evaluated(type).to_dtype(), evaluated(shape).to_sizes()};
    scope_.bind(fmt::format("v{}", number), compiler::make_tensor(tracer_.graph().add(input)));
    return count_of(evaluate(input.shape, values_)) > kMaxElements && number == 0 ? add_input(type, "[n, 8]")
                                                                                  : add({number, ""});
  }

  /// Mostly a recent one, so that programs are deep. A gradient's variable is mostly an early one.
  int earlier_value(char kind) {
    std::vector<int> suitable;
    for (const Definition& each : program_.definitions) {
      const DType type = value_of(each.number).type();
      if (kind == 'i' ? is_integer(type) : kind < 'f' || is_float(type)) {
        suitable.push_back(each.number);
      }
    }
    if (suitable.empty()) {
      fail(ErrorCode::BadInput, "unsuitable");
    }
    return kind == 'h'                                    ? suitable.front()
           : (kind == 'a' || kind == 'f') && below(3) > 0 ? suitable.back()
                                                          : pick(suitable);
  }

  std::string filler(char kind, Definition& definition) {
    switch (kind) {
      case 'k': return std::to_string(static_cast<int>(below(5)) - 2);
      case 'n': return std::to_string(1 + below(4));
      case 'T': return any_type();
      case 'F': return below(2) == 0 ? float_type_ : std::string(name_of(static_cast<DType>(below(4))));
      default: return fmt::format("v{}", definition.uses.emplace_back(earlier_value(kind)));
    }
  }

  static void replace_all(std::string& text, const std::string& mark, const std::string& with) {
    for (std::size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + with.size())) {
      text.replace(at, mark.size(), with);
    }
  }

  Definition filled(std::string code) {
    Definition definition{0, ""};
    for (const char kind : std::string_view("abcfghiknTF")) {
      if (const std::string mark{'$', kind}; code.find(mark) != std::string::npos) {
        replace_all(code, mark, filler(kind, definition));
      }
    }
    for (std::size_t at = code.find("input("); at != std::string::npos; at = code.find("input(")) {
      const std::size_t comma = code.find(',', at);
      const std::size_t end = code.find(')', at);
      const int input =
          add_input(code.substr(at + 6, comma - at - 6), code.substr(comma + 1, end - comma - 1));
      code.replace(at, end + 1 - at, fmt::format("v{}", definition.uses.emplace_back(input)));
    }
    definition.number = static_cast<int>(program_.definitions.size());
    replace_all(code, "$y", fmt::format("v{}", definition.number));
    if (code.find("$s") != std::string::npos) {
      const compiler::Value like = value_of(definition.uses[0]);
      const std::string name = fmt::format("s{}", definition.number);
      replace_all(code, "$s", name);
      definition.declaration = fmt::format("{} = state(ones({}, dtype = {}))", name,
                                           to_string(evaluate(like.shape())), name_of(like.type()));
      scope_.bind(name, compiler::make_tensor(like));
    }
    definition.code = std::move(code);
    return definition;
  }

  bool try_to_add(const std::string& line) {
    const std::size_t before = program_.definitions.size();
    const compiler::Scope names = scope_;
    const std::size_t requirements = tracer_.graph().requirements.size();
    const std::vector<compiler::NodeId> binds = tracer_.graph().reusable_binds;
    const auto nodes = std::ssize(tracer_.graph().nodes);
    try {
      Definition definition = filled(line);
      interpreter_.execute(interpreter_.parse({"fuzz", definition.code}), scope_);
      // A requirement on a computed size may fail, so evaluating it throws.
      const auto is_unmet = [&](const Requirement& each) { return each.size.evaluate(values_) < 0; };
      const bool takes_inputs = line.find("input(") != std::string::npos;
      const auto indexes_nothing = [&](const compiler::Node& node) {
        return node.op == compiler::Op::Check &&
               (node.sizes[0].is_bound(values_) ? node.sizes[0].evaluate(values_) == 0 : takes_inputs);
      };
      if (std::any_of(tracer_.graph().nodes.begin() + nodes, tracer_.graph().nodes.end(), indexes_nothing) ||
          std::ranges::any_of(tracer_.graph().requirements, is_unmet) || changes_its_state_type(definition)) {
        fail(ErrorCode::BadInput, "unsuitable");
      }
      add(std::move(definition));
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Internal) {
        throw;
      }
      interpreter_.recover(error);
      program_.definitions.resize(before);
      tracer_.graph().requirements.resize(requirements);
      tracer_.graph().reusable_binds = binds;
      scope_ = names;
      return false;
    }
  }

  bool changes_its_state_type(const Definition& definition) {
    return !definition.declaration.empty() &&
           tracer_.to_value(*scope_.find(fmt::format("s{}", definition.number))).tensor_type() !=
               value_of(definition.uses[0]).tensor_type();
  }

  std::uint64_t seed_;
  std::uint64_t position_ = 0;
  compiler::Tracer tracer_;
  compiler::Interpreter interpreter_;
  compiler::Scope& scope_;
  SymbolValues values_;
  std::string float_type_;
  RandomProgram program_;
};

}  // namespace

std::string RandomProgram::source() const {
  std::string text;
  std::vector<std::string> inputs;
  std::string body;
  for (const Symbol& symbol : kSymbols) {
    text += fmt::format("dim {} <= {} <= {}\n", symbol.lower, symbol.name, symbol.upper);
  }
  for (const Definition& each : definitions) {
    text += each.declaration.empty() ? "" : each.declaration + "\n";
    body += each.code.empty() ? "" : "  " + each.code + "\n";
    if (each.code.empty()) {
      inputs.push_back(fmt::format("v{}: {}", each.number, each.type));
    }
  }
  return text + fmt::format("export fn f({}) -> ({}) {{\n{}  return {}\n}}\n", join(inputs),
                            join(outputs, ", ", [](int number) { return fmt::format("y{}", number); }), body,
                            join(outputs, ", ", [](int number) { return fmt::format("v{}", number); }));
}

RandomProgram RandomProgram::pruned() const {
  std::set<int> needed(outputs.begin(), outputs.end());
  std::for_each(definitions.rbegin(), definitions.rend(), [&](const Definition& each) {
    if (needed.contains(each.number)) {
      needed.insert(each.uses.begin(), each.uses.end());
    }
  });
  RandomProgram kept = *this;
  std::erase_if(kept.definitions, [&](const Definition& each) { return !needed.contains(each.number); });
  return kept;
}

RandomProgram random_program(std::uint64_t seed) { return Generator(seed).run(); }

}  // namespace tape::fuzz

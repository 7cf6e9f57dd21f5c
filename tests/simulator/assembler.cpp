// Gives PTX's names their registers and addresses, and its branches and calls their targets.
#include <cstring>
#include <span>

#include "base/error.h"
#include "tests/simulator/decoding.h"

namespace tape::simulator {
namespace {

/// As `.shared .align 16 .b8 name[64]`.
struct Variable {
  std::string name;
  std::size_t element = 1;
  std::size_t size = 1;
  std::size_t alignment = 1;
  std::vector<Word> values;
};

Word number_of(const std::string& text) {
  const bool is_float = text.size() > 2 && text[0] == '0' && std::strchr("fFdD", text[1]) != nullptr;
  return is_float ? std::stoull(text.substr(2), nullptr, 16) : std::stoull(text, nullptr, 0);
}

bool is_number(const std::string& token) { return std::isdigit(token[0]) != 0 || token[0] == '-'; }

Variable variable_of(std::span<const std::string> tokens) {
  Variable variable;
  for (std::size_t index = 1; index < tokens.size(); ++index) {
    const std::string& token = tokens[index];
    if (token[0] == '.') {
      const std::optional<Type> type = Type::named(token.substr(1));
      variable.element = variable.size = type ? type->bits / 8 : variable.size;
    } else if (tokens[index - 1] == ".align") {
      variable.alignment = number_of(token);
    } else if (variable.name.empty()) {
      variable.name = token;
    } else if (is_number(token) && tokens[index - 1] == "[") {
      variable.size *= number_of(token);
    } else if (is_number(token)) {
      variable.values.push_back(number_of(token));
    }
  }
  variable.alignment = std::max(variable.alignment, variable.element);
  return variable;
}

/// Takes room for it at `end`.
std::size_t place(const Variable& variable, std::size_t& end) {
  const std::size_t start = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
  end = start + variable.size;
  return start;
}

class Assembler {
 public:
  std::unique_ptr<Module> run(std::string_view ptx) {
    for (const Tokens& tokens : statements_of(ptx)) {
      with_context(join(tokens, " "), [&] { take(tokens); });
    }
    for (const auto& [index, label] : branches_) {
      if (!labels_.contains(label)) {
        fail(ErrorCode::Device, "the simulator lacks {}", label);
      }
      module_->instructions[index].target = labels_.at(label);
    }
    return std::move(module_);
  }

 private:
  using Origin = Preset::Origin;

  /// The addresses of a function's result and parameters, with their sizes, and where it returns to.
  struct Callee {
    std::vector<std::pair<Register, std::size_t>> slots;
    Register link = 0;
  };
  struct Scope {
    std::map<std::string, Register> names;
    /// As "%r" of `.reg .b32 %r<9>`.
    std::vector<std::string> families;
  };

  std::uint32_t here() const { return module_->instructions.size(); }

  Register preset(Origin origin, Word value, const std::string& special = "") {
    module_->presets.push_back({module_->registers, origin, value, special});
    return module_->registers++;
  }

  Register register_of(const std::string& name) {
    const std::string family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (scope->names.contains(name)) {
        return scope->names.at(name);
      }
      if (std::ranges::count(scope->families, family) > 0) {
        return scope->names[name] = module_->registers++;
      }
    }
    if (!is_number(name) && name[0] != '%' && name != "_") {
      fail(ErrorCode::Device, "{} is not declared", name);
    }
    return scopes_[0].names[name] = name[0] == '%' ? preset(Origin::Special, 0, name)
                                                   : preset(Origin::Zero, name == "_" ? 0 : number_of(name));
  }

  void take(const Tokens& tokens) {
    const auto has = [&](std::string_view token) { return std::ranges::count(tokens, token) > 0; };
    if (has(".entry") || has(".func")) {
      take_heading(tokens);
    } else if (tokens[0] == "{" || tokens[0] == "}") {
      scopes_.resize(scopes_.size() + (tokens[0] == "{" ? 1 : -1));
    } else if (tokens.back() == ":") {
      labels_[tokens[0]] = here();
    } else if (tokens[0].starts_with(".reg")) {
      take_registers(tokens);
    } else if (tokens[0][0] != '.') {
      take_instruction(tokens);
    } else if (tokens[0] != ".pragma") {
      const Variable variable = variable_of(tokens);
      scopes_.back().names[variable.name] =
          has(".shared") && has(".extern") ? preset(Origin::DynamicShared, 0)
          : has(".shared")                 ? preset(Origin::Zero, place(variable, module_->static_shared))
          : has(".local") || has(".param") ? preset(Origin::Local, place(variable, module_->local))
                                           : global(variable);
    }
  }

  Register global(const Variable& variable) {
    std::byte* const start = module_->globals.emplace_back(allocate(variable.size)).get();
    std::memset(start, 0, variable.size);
    for (std::size_t index = 0; index < variable.values.size(); ++index) {
      std::memcpy(start + index * variable.element, &variable.values[index], variable.element);
    }
    return preset(Origin::Zero, std::bit_cast<Word>(start));
  }

  void take_registers(const Tokens& tokens) {
    for (std::size_t index = 1; index < tokens.size(); ++index) {
      if (tokens[index] == "<") {
        scopes_.back().families.push_back(tokens[index - 1]);
      } else if (std::isalpha(tokens[index][0]) != 0 || std::strchr("%_", tokens[index][0]) != nullptr) {
        scopes_.back().names[tokens[index]] = module_->registers++;
      }
    }
  }

  void take_heading(const Tokens& tokens) {
    const auto list = std::ranges::find(tokens.rbegin(), tokens.rend(), "(");
    const std::string& name = *std::next(list);
    std::vector<Variable> parameters;
    for (auto next = tokens.begin(); (next = std::find(next, tokens.end(), ".param")) != tokens.end();
         ++next) {
      const auto ends = [](const std::string& token) { return token == "," || token == ")"; };
      parameters.push_back(variable_of({next, std::find_if(next, tokens.end(), ends)}));
    }
    Scope scope;
    if (std::ranges::count(tokens, ".entry") > 0) {
      Entry& entry = module_->entries[name] = {module_.get(), here()};
      for (std::size_t end = 0; const Variable& parameter : parameters) {
        entry.parameters.emplace_back(place(parameter, end), parameter.size);
        scope.names[parameter.name] = preset(Origin::Parameters, entry.parameters.back().first);
      }
      const auto number_after = [&](std::string_view directive, Word usual) {
        const auto found = std::ranges::find(tokens, directive);
        return found == tokens.end() ? usual : number_of(*std::next(found));
      };
      entry.cluster = number_after(".reqnctapercluster", 1);
      entry.most_threads = number_after(".maxntid", entry.most_threads);
      link_.reset();
    } else {
      Callee& callee = callees_[name];
      for (const Variable& parameter : std::span(parameters).subspan(callee.slots.size())) {
        callee.slots.emplace_back(preset(Origin::Local, place(parameter, module_->local)), parameter.size);
      }
      for (std::size_t index = 0; index < parameters.size(); ++index) {
        scope.names[parameters[index].name] = callee.slots[index].first;
      }
      link_ = callee.link = callee.link == 0 ? module_->registers++ : callee.link;
    }
    if (tokens.back() == "{") {
      labels_[name] = here();
      scopes_.push_back(scope);
    }
  }

  void add(Instruction instruction, const Statement& statement) {
    if (!statement.guard.names.empty()) {
      instruction.guard = register_of(statement.guard.names[0]);
      instruction.guard_is_negated = statement.guard.negated;
    }
    module_->instructions.push_back(std::move(instruction));
  }

  static Effect copy_between(Register to, Register from, std::size_t size) {
    return [=](Warp& warp, Mask lanes) {
      for_each_lane(lanes, [&](int lane) {
        std::memcpy(std::bit_cast<void*>(warp.registers[to][lane]),
                    std::bit_cast<void*>(warp.registers[from][lane]), size);
      });
    };
  }

  /// A conditional node's handle is the address of its value.
  void take_set_conditional(const Statement& call) {
    const Tokens& arguments = call.operands[1].names;
    add({[handle = register_of(arguments[0]), value = register_of(arguments[1])](Warp& warp, Mask) {
          **std::bit_cast<std::uint32_t**>(warp.registers[handle][0]) =
              *std::bit_cast<std::uint32_t*>(warp.registers[value][0]);
        }},
        call);
  }

  void take_call(const Statement& call) {
    const std::size_t results = callees_.contains(call.operands[0].names[0]) ? 0 : 1;
    const std::string& name = call.operands[results].names[0];
    if (name == "cudaGraphSetConditional") {
      take_set_conditional(call);
      return;
    }
    const Callee& callee = callees_.at(name);
    for (std::size_t slot = results; slot < callee.slots.size(); ++slot) {
      const Register argument = register_of(call.operands[results + 1].names[slot - results]);
      add({copy_between(callee.slots[slot].first, argument, callee.slots[slot].second)}, call);
    }
    branches_.emplace_back(here(), name);
    add({[link = callee.link, back = here() + 1](Warp& warp, Mask lanes) {
           for_each_lane(lanes, [&](int lane) { warp.registers[link][lane] = back; });
         },
         Flow::Branch},
        call);
    if (results == 1) {
      add({copy_between(register_of(call.operands[0].names[0]), callee.slots[0].first,
                        callee.slots[0].second)},
          call);
    }
  }

  std::optional<Instruction> control_of(const Statement& statement) {
    const std::string& opcode = statement.opcode;
    if (opcode == "setmaxnreg" || (opcode == "wgmma" && !statement.has("mma_async"))) {
      return Instruction();
    }
    if (opcode == "bra") {
      // Inline code uses one label many times, and only ever branches back to it.
      const std::string& label = statement.operands[0].names[0];
      if (label[0] != '$' && labels_.contains(label)) {
        return Instruction{{}, Flow::Branch, labels_.at(label)};
      }
      branches_.emplace_back(here(), label);
      return Instruction{{}, Flow::Branch};
    }
    if (opcode == "ret" || opcode == "exit") {
      return opcode == "ret" && link_ ? Instruction{{}, Flow::Return, *link_} : Instruction{{}, Flow::Exit};
    }
    if (opcode == "griddepcontrol") {
      return Instruction{{}, statement.has("wait") ? Flow::LaunchBarrier : Flow::Next};
    }
    if (opcode == "barrier" && statement.has("cluster")) {
      const Effect arrive = [](Warp& warp, Mask lanes) {
        for_each_lane(lanes, [&](int lane) { ++warp.arrivals[lane]; });
      };
      return statement.has("wait") ? Instruction{{}, Flow::ClusterBarrier} : Instruction{arrive};
    }
    const bool is_block_barrier = (opcode == "bar" || opcode == "barrier") &&
                                  statement.modifiers[0] == "sync" && statement.operands.size() == 1;
    return is_block_barrier ? std::optional(Instruction{{}, Flow::BlockBarrier}) : std::nullopt;
  }

  Instruction work_of(Decoded& statement) {
    for (const Operand& operand : statement.operands) {
      std::vector<Register>& registers = statement.registers.emplace_back();
      std::ranges::for_each(operand.names, [&](const auto& name) { registers.push_back(register_of(name)); });
    }
    for (const std::string& modifier : statement.modifiers) {
      if (const std::optional<Type> type = Type::named(modifier)) {
        statement.types.push_back(*type);
      }
    }
    if (std::optional<Instruction> waiting = async_instruction(statement)) {
      return *waiting;
    }
    Instruction instruction{warp_effect(statement)};
    if (instruction.effect) {
      instruction.members = statement.has("aligned") ? register_of("-1") : statement.registers.back()[0];
    }
    for (const auto family : {memory_effect, float_effect, integer_effect}) {
      if (!instruction.effect && (family == memory_effect || !statement.types.empty())) {
        instruction.effect = family(statement);
      }
    }
    if (!instruction.effect) {
      fail(ErrorCode::Device, "the simulator lacks this instruction");
    }
    if (statement.opcode == "ld" && statement.has("relaxed")) {
      // It polls for another block's work, so the warp gives up its turn.
      module_->polls = true;
      instruction.flow = Flow::Condition;
      instruction.holds = [](const Warp&, int) { return true; };
    }
    return instruction;
  }

  void take_instruction(const Tokens& tokens) {
    Decoded statement(tokens);
    if (statement.opcode == "call") {
      take_call(statement);
      return;
    }
    const std::optional<Instruction> control = control_of(statement);
    add(control ? *control : work_of(statement), statement);
    module_->instructions.back().text = join(tokens, " ");
  }

  std::unique_ptr<Module> module_ = std::make_unique<Module>();
  std::vector<Scope> scopes_ = {Scope()};
  std::map<std::string, std::uint32_t> labels_;
  std::vector<std::pair<std::uint32_t, std::string>> branches_;
  std::map<std::string, Callee> callees_;
  /// Of the function that is being read. A kernel has none.
  std::optional<Register> link_;
};

}  // namespace

std::unique_ptr<Module> assemble(std::string_view ptx) { return Assembler().run(ptx); }

}  // namespace tape::simulator

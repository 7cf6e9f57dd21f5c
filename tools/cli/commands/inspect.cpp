#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/quantised/weight_encoding.h"
#include "ops/selection/devices.h"
#include "tools/cli/loading.h"
#include "tools/cli/output.h"
#include "vm/planning/symbols.h"
#include "vm/running/explanation.h"
#include "vm/running/prepared_function.h"

namespace tape::cli {
namespace {

std::string buffer_name(const Tape& tape, BufferId id) {
  return tape.buffers[id].name.empty() ? fmt::format("b{}", id) : tape.buffers[id].name;
}

/// The distinct operations of a kernel, in order.
std::string operations_of(const Kernel& kernel) {
  std::vector<std::string_view> names;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.opcode > Opcode::Store && std::ranges::count(names, name_of(instruction.opcode)) == 0) {
      names.push_back(name_of(instruction.opcode));
    }
  }
  return names.empty() ? "copy" : join(names, " ");
}

std::string summary_of(const Tape& tape, const Command& command) {
  return std::visit(
      Overloaded{
          [](const Kernel& kernel) {
            return fmt::format("kernel {}{}: {}", to_string(kernel.outer),
                               kernel.inner.empty() ? "" : " x " + to_string(kernel.inner),
                               operations_of(kernel));
          },
          [](const Matmul& matmul) {
            return fmt::format("matmul {} @ {}{}", to_string(matmul.left.shape),
                               to_string(matmul.right.shape),
                               matmul.epilogue ? ", then " + operations_of(*matmul.epilogue) : "");
          },
          [](const Composite& composite) {
            return fmt::format("{} {}{}", composite.name, to_string(composite.outputs[0].shape),
                               composite.fallback.empty() ? "" : ", or else:");
          },
          [&](const If& branch) { return "if " + buffer_name(tape, branch.condition); },
          [&](const While& loop) { return "while " + buffer_name(tape, loop.condition); },
          [&](const Bind& bind) {
            return fmt::format("bind {} = {}", tape.symbols[bind.symbol].name,
                               bind.source ? buffer_name(tape, *bind.source) : to_string(bind.size));
          },
          [&](const Call& call) { return "call " + tape.functions[call.function].name; },
      },
      command.operation);
}

void list_commands(const Tape& tape, const Commands& commands, const std::string& indent,
                   std::vector<Strings>& rows) {
  for (const Command& command : commands) {
    const Location& location = tape.locations[command.location];
    rows.push_back({to_string(location), location.op, indent + summary_of(tape, command)});
    for (const Commands* body : bodies_of(command.operation)) {
      list_commands(tape, *body, indent + "  ", rows);
    }
  }
}

std::string dot_string(std::string_view text) {
  std::string result = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') {
      result += '\\';
    }
    result += character == '\n'  ? "\\n"
              : character == '&' ? "&amp;"
                                 : std::string(1, std::max<unsigned char>(character, ' '));
  }
  return result + '"';
}

std::string dot_cluster(const Tape& tape, FunctionId id) {
  const Function& function = tape.functions[id];
  std::string text =
      fmt::format("  subgraph cluster_{} {{\n    label = {};\n", id, dot_string(function.name));
  std::set<BufferId> buffers;
  for (std::size_t index = 0; const Command& command : function.commands) {
    const std::string node = fmt::format("f{}c{}", id, index++);
    text += fmt::format(
        "    {} [shape = box, label = {}];\n", node,
        dot_string(summary_of(tape, command) + "\n" + to_string(tape.locations[command.location])));
    const Accesses& accesses = command.accesses;
    for (const BufferId read : accesses.reads) {
      if (std::ranges::count(accesses.writes, read) == 0 ||
          tape.buffers[read].storage != BufferClass::Temporary) {
        text += fmt::format("    f{}b{} -> {};\n", id, *buffers.insert(read).first, node);
      }
    }
    for (const BufferId written : accesses.writes) {
      text += fmt::format("    {} -> f{}b{};\n", node, id, *buffers.insert(written).first);
    }
  }
  for (const BufferId each : buffers) {
    const Buffer& buffer = tape.buffers[each];
    text += fmt::format("    f{}b{} [label = {}{}];\n", id, each,
                        dot_string(buffer_name(tape, each) + "\n" + to_string(buffer.type, buffer.shape)),
                        buffer.storage == BufferClass::Temporary ? ", color = gray" : "");
  }
  return text + "  }\n";
}

Bytes bytes_under(const Buffer& buffer, const SymbolValues& symbols) {
  return bytes_of(buffer.type, evaluate(buffer.shape, symbols));
}

std::string encoding_text(const Buffer& buffer) {
  const WeightEncoding encoding = parse_weight_encoding(buffer.encoding);
  return fmt::format(
      "{} ({:.2f} bits)", buffer.encoding,
      32 * static_cast<double>(encoding.words()) / static_cast<double>(count_of(encoding.shape())));
}

std::string choice_text(const KernelChoice& choice) {
  return choice.kernel.empty() ? "its fallback" : (choice.fused ? "fused into " : "") + choice.kernel;
}

class Inspection {
 public:
  Inspection(const Tape& tape, const Options& options)
      : tape_(tape),
        symbols_(inspected_sizes(tape, options)),
        engine_(open_device(options.device == "auto" ? "cpu" : options.device, device_options(options))) {
    for (SymbolId id = 0; id < symbols_.size(); ++id) {
      const Symbol& symbol = tape.symbols[id];
      if (as_rank_symbol(symbol)) {
        continue;
      }
      text_ +=
          fmt::format("dim {} <= {}; memory figures are for {}\n", symbol.name, symbol.upper, symbols_[id]);
      json_["dimensions"].push_back(
          {{"name", symbol.name}, {"lower", symbol.lower}, {"upper", symbol.upper}, {"value", symbols_[id]}});
    }
    std::vector<Strings> rows;
    Bytes persistent = 0;
    for (const Buffer& buffer : tape.buffers) {
      persistent += buffer.persists() ? bytes_under(buffer, {}) : 0;
      if (buffer.persists() && !buffer.name.empty()) {
        const std::string storage(buffer.parameter ? "parameter" : name_of(buffer.storage));
        const std::string first(buffer.fill.kind == FillKind::None ? "from the host"
                                                                   : name_of(buffer.fill.kind));
        rows.push_back(
            {buffer.name,
             buffer.encoding.empty() ? to_string(buffer.type, buffer.shape) : encoding_text(buffer), storage,
             first});
        json_["tensors"].push_back({{"name", buffer.name},
                                    {"dtype", name_of(buffer.type)},
                                    {"shape", evaluate(buffer.shape)},
                                    {"encoding", buffer.encoding.empty() ? Json() : Json(buffer.encoding)},
                                    {"class", storage},
                                    {"fill", name_of(buffer.fill.kind)}});
      }
    }
    text_ += fmt::format("\nweights and state: {}\n{}", bytes_text(persistent), aligned_table(rows, "  "));
  }

  void add_function(FunctionId id) {
    const Function& function = tape_.functions[id];
    const bool is_known = computed_symbols(function.commands).empty();
    const auto [persistent, arguments, arena] =
        is_known ? memory_needs(engine_, tape_, id, symbols_) : MemoryNeeds();
    const std::string memory = is_known ? fmt::format("{}, of which inputs and outputs {} and temporaries {}",
                                                      bytes_text(persistent + arguments + arena),
                                                      bytes_text(arguments), bytes_text(arena))
                                        : "it depends on the sizes that a run computes";
    std::vector<Strings> rows;
    list_commands(tape_, function.commands, "", rows);
    std::vector<Strings> precomputed;
    if (const std::optional<SplitFunction> split = split_on(engine_, tape_, id)) {
      list_commands(split->invariants, split->invariants.functions[0].commands, "", precomputed);
    }
    const std::string once =
        precomputed.empty() ? "" : fmt::format(", of which {} run only once", precomputed.size());
    text_ += fmt::format("\n{}\n  peak memory on {}: {}\n  {} commands{}\n{}", signature_of(tape_, function),
                         engine_.device().info().id, memory, rows.size(), once, aligned_table(rows, "    "));
    Json commands = Json::array();
    for (const Strings& row : rows) {
      commands.push_back({{"location", row[0]}, {"op", row[1]}, {"summary", row[2]}});
    }
    json_["functions"].push_back({{"name", function.name},
                                  {"signature", signature_of(tape_, function)},
                                  {"peak_bytes", is_known ? Json(persistent + arguments + arena) : Json()},
                                  {"arena_bytes", is_known ? Json(arena) : Json()},
                                  {"commands", commands}});
  }

  /// Adds to the function that was added last.
  void add_kernels(FunctionId id, KernelChooser* absent, const std::string& name) {
    std::vector<Strings> rows;
    Json commands = Json::array();
    for (const auto& [command, choices] :
         explain(engine_, absent != nullptr ? *absent : engine_.device(), tape_, id, symbols_)) {
      const std::string location = to_string(tape_.locations[command.location]);
      // A call that is left runs a registered kernel, and no longer names a function.
      const std::string summary =
          std::holds_alternative<Call>(command.operation) ? "call" : summary_of(tape_, command);
      rows.push_back({location, choices.empty() ? "generated" : join(choices, ", ", choice_text), summary});
      Json kernels = Json::array();
      for (const KernelChoice& choice : choices) {
        Json declined = Json::array();
        for (const auto& [kernel, reason] : choice.refusals) {
          rows.push_back({"", "", fmt::format("  not {}: {}", kernel, reason)});
          declined.push_back({{"kernel", kernel}, {"reason", reason}});
        }
        kernels.push_back({{"kernel", choice.kernel.empty() ? Json() : Json(choice.kernel)},
                           {"fused", choice.fused},
                           {"declined", declined}});
      }
      commands.push_back({{"location", location}, {"summary", summary}, {"kernels", kernels}});
    }
    text_ += fmt::format("  kernels on {}\n{}", absent != nullptr ? name : engine_.device().info().id,
                         aligned_table(rows, "    "));
    json_["functions"].back()["kernels"] = commands;
  }

  const std::string& text() const { return text_; }
  const Json& json() const { return json_; }

 private:
  const Tape& tape_;
  SymbolValues symbols_;
  Engine engine_;

  std::string text_;
  Json json_ = {{"dimensions", Json::array()}, {"tensors", Json::array()}, {"functions", Json::array()}};
};

}  // namespace

ExitCode inspect_command(const Options& options) {
  const Tape tape = load_tape(options);
  std::vector<FunctionId> functions;
  for (FunctionId id = 0; id < tape.functions.size(); ++id) {
    if (options.function.empty() || id == tape.function_named(options.function)) {
      functions.push_back(id);
    }
  }
  if (options.dot) {
    print("digraph tape {\n" + join(functions, "", [&](FunctionId id) { return dot_cluster(tape, id); }) +
          "}\n");
    return kDone;
  }
  Inspection inspection(tape, options);
  const auto absent = options.gpu.empty() ? nullptr : absent_gpu(options.gpu, device_options(options));
  for (const FunctionId id : functions) {
    inspection.add_function(id);
    if (options.show_kernels || absent) {
      inspection.add_kernels(id, absent.get(), options.gpu);
    }
  }
  if (options.json) {
    print_json(inspection.json());
  } else {
    print(inspection.text());
  }
  return kDone;
}

}  // namespace tape::cli

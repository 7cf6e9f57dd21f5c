#include "schema/checksum.h"
#include "schema/tape_file.h"
#include "schema/text_form.h"

namespace tape {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string text_of(const Size& size) { return to_string(size, true); }

std::string text_of(const View& view) {
  const std::string offset = view.offset == 0 ? "" : " offset " + text_of(view.offset);
  return fmt::format("b{}{} strides {}{}", view.buffer, to_string(view.shape, true),
                     to_string(view.strides, true), offset);
}

std::string text_of(const std::vector<BufferId>& buffers) {
  return "(" + join(buffers, ", ", [](BufferId buffer) { return fmt::format("b{}", buffer); }) + ")";
}

/// Narrow constants may hold more digits than their type, so floats print from the bits.
std::string number_text(DType type, std::uint64_t bits) {
  const Scalar value{type, bits};
  return to_string(is_float(type) && value.cast(DType::F32).bits != bits ? Scalar{DType::F64, bits} : value);
}

/// A name needs quotes only if it is not one word.
std::string name_text(const std::string& name) {
  const bool is_word = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789") == std::string::npos;
  return is_word && !name.empty() && name[0] > '9' ? name : quote(name);
}

std::string attribute_text(const Attribute& attribute) {
  return std::visit(Overloaded{[](const Size& size) { return text_of(size); },
                               [](const Sizes& sizes) { return to_string(sizes, true); },
                               [](double real) { return fmt::format("f64 {}", real); },
                               [](const std::string& text) { return quote(text); }},
                    attribute);
}

class Printer {
 public:
  explicit Printer(const Tape& tape) : tape_(tape) {}

  std::string print() {
    line(fmt::format("tape {}", kFormatVersion));
    for (const auto& [name, value] : tape_.metadata) {
      line(fmt::format("metadata {} {}", quote(name), quote(value)));
    }
    for (std::size_t id = 0; const Symbol& symbol : tape_.symbols) {
      line(fmt::format("symbol s{} {} {} {}", id++, quote(symbol.name), symbol.lower, symbol.upper));
    }
    for (std::size_t id = 0; const Location& location : tape_.locations) {
      line(fmt::format("location l{} {} {} {} {}", id++, quote(location.file), location.line, location.column,
                       quote(location.op)));
    }
    for (BufferId id = 0; id < tape_.buffers.size(); ++id) {
      print(id, tape_.buffers[id]);
    }
    for (const Function& function : tape_.functions) {
      text_ += '\n';
      open(fmt::format("function {} {} -> {}{}{}{}", quote(function.name), text_of(function.inputs),
                       text_of(function.outputs), function.internal ? " internal" : "",
                       function.kernel.empty() ? "" : " kernel " + quote(function.kernel),
                       function.stands_for ? fmt::format(" stands_for {}", *function.stands_for) : ""));
      for (const Requirement& requirement : function.requirements) {
        line(fmt::format("require at l{} {} {}", requirement.location, text_of(requirement.size),
                         quote(requirement.message)));
      }
      print(function.commands);
      close();
    }
    return std::move(text_);
  }

 private:
  void line(std::string_view text) {
    text_.append(2 * depth_, ' ');
    text_ += text;
    text_ += '\n';
  }

  void open(const std::string& heading) {
    line(heading + " {");
    ++depth_;
  }

  void close() {
    --depth_;
    line("}");
  }

  void print(BufferId id, const Buffer& buffer) {
    std::string text = fmt::format("buffer b{} {} {}{}{}", id, name_of(buffer.storage),
                                   buffer.name.empty() ? "" : quote(buffer.name) + " ", name_of(buffer.type),
                                   to_string(buffer.shape, true));
    text += buffer.parameter ? " parameter" : "";
    text += buffer.encoding.empty() ? "" : " encoding " + quote(buffer.encoding);
    text += buffer.index_limit ? " below " + text_of(*buffer.index_limit) : "";
    const Fill& fill = buffer.fill;
    text += fill.kind == FillKind::None ? "" : fmt::format(" {}", name_of(fill.kind));
    if (fill.kind == FillKind::Value) {
      text += " " + number_text(buffer.type, fill.value);
    } else if (fill.kind == FillKind::Uniform || fill.kind == FillKind::Normal) {
      text += fmt::format(" position {} scale {} shift {}", fill.position, fill.scale, fill.shift);
      text += fill.zero_row ? fmt::format(" zero_row {}", *fill.zero_row) : "";
    } else if (fill.kind == FillKind::Data) {
      // The text has no checksums, so it would hide the damage.
      verified_checksum(buffer);
      text += " \"";
      for (const std::byte byte : fill.data.bytes()) {
        text += kHexDigits[std::to_integer<unsigned>(byte) / 16];
        text += kHexDigits[std::to_integer<unsigned>(byte) % 16];
      }
      text += '"';
    }
    line(text);
  }

  static std::string immediate_text(const Kernel& kernel, const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::Constant: return " " + number_text(compute_type(instruction.type), instruction.immediate);
      case Opcode::Size: return " " + text_of(kernel.sizes.at(instruction.immediate));
      case Opcode::Index: return fmt::format(" {}", instruction.immediate);
      case Opcode::Load:
      case Opcode::Store: return " " + text_of(kernel.operands.at(instruction.immediate));
      case Opcode::Check: return fmt::format(" at l{}", instruction.immediate);
      default: return "";
    }
  }

  void print(const std::string& heading, const Kernel& kernel) {
    const std::string inner = kernel.inner.empty() ? "" : " inner " + to_string(kernel.inner, true);
    open(fmt::format("{} outer {}{}", heading, to_string(kernel.outer, true), inner));
    for (std::size_t id = 0; const Instruction& instruction : kernel.code) {
      const std::string name = instruction.opcode == Opcode::Store ? "" : fmt::format("v{} = ", id);
      const std::string arguments =
          join(instruction.arguments, ", ", [](ValueId v) { return fmt::format("v{}", v); });
      line(fmt::format("{}{} {}{}{}", name, name_of(instruction.opcode), name_of(instruction.type),
                       arguments.empty() ? "" : " (" + arguments + ")", immediate_text(kernel, instruction)));
      ++id;
    }
    close();
  }

  void print(const std::string& heading, const Matmul& matmul) {
    open(heading);
    if (matmul.prologue) {
      print("prologue", *matmul.prologue);
    }
    line("left " + text_of(matmul.left));
    line("right " + text_of(matmul.right));
    line("product " + text_of(matmul.product));
    if (matmul.epilogue) {
      print("epilogue", *matmul.epilogue);
    }
    close();
  }

  void print(const std::string& heading, const Commands& commands) {
    open(heading);
    print(commands);
    close();
  }

  void print(const std::string& heading, const If& branch) {
    print(fmt::format("{} b{}", heading, branch.condition), branch.then_commands);
    if (!branch.else_commands.empty()) {
      print("else", branch.else_commands);
    }
  }

  void print(const std::string& heading, const While& loop) {
    print(fmt::format("{} b{}", heading, loop.condition), loop.body);
  }

  void print(const std::string& heading, const Bind& bind) {
    line(fmt::format("{} s{} {}", heading, bind.symbol,
                     bind.source ? fmt::format("from b{}", *bind.source) : "= " + text_of(bind.size)));
  }

  void print(const std::string& heading, const Call& call) {
    line(fmt::format("{} {} {} -> {}", heading, quote(tape_.functions.at(call.function).name),
                     text_of(call.inputs), text_of(call.outputs)));
  }

  void print(const std::string& heading, const Composite& composite) {
    const auto views = [](const std::vector<View>& list) {
      return join(list, ", ", [](const View& view) { return text_of(view); });
    };
    const std::string attributes = join(composite.attributes.entries(), ", ", [](const auto& entry) {
      return name_text(entry.first) + " = " + attribute_text(entry.second);
    });
    print(fmt::format("{} {} ({}) -> ({}) [{}]", heading, name_text(composite.name), views(composite.inputs),
                      views(composite.outputs), attributes),
          composite.fallback);
  }

  void print(const Commands& commands) {
    for (const Command& command : commands) {
      const std::string heading = fmt::format("{} at l{}", name_of(command.operation), command.location);
      std::visit([&](const auto& operation) { print(heading, operation); }, command.operation);
    }
  }

  const Tape& tape_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string print_tape(const Tape& tape) { return Printer(tape).print(); }

}  // namespace tape

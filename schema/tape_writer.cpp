#include <zlib.h>

#include <map>

#include "schema/checksum.h"
#include "schema/tape_file.h"
#include "tape_generated.h"

namespace tape {
namespace {

using flatbuffers::Offset;

#define TAPE_SAME_NUMBER(enumerator, name, arguments, domain) \
  static_assert(static_cast<int>(Opcode::enumerator) == static_cast<int>(format::Opcode::enumerator));
TAPE_OPCODES(TAPE_SAME_NUMBER)
#undef TAPE_SAME_NUMBER
static_assert(static_cast<int>(format::Opcode::MAX) + 1 == kOpcodeCount);
static_assert(static_cast<int>(format::DType::MAX) + 1 == kDTypeCount);

std::uint64_t aligned(std::uint64_t bytes) {
  return (bytes + kWeightAlignment - 1) / kWeightAlignment * kWeightAlignment;
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Tape& tape) {
    const auto symbols = list(tape.symbols);
    const auto locations = list(tape.locations);
    const auto buffers = list(tape.buffers);
    const auto functions = list(tape.functions);
    const auto metadata = list(tape.metadata);
    const auto sizes = builder_.CreateVectorOfStructs(sizes_);
    builder_.Finish(format::CreateProgram(builder_, symbols, sizes, locations, buffers, functions, metadata));
  }

  std::span<const std::uint8_t> bytes() const { return {builder_.GetBufferPointer(), builder_.GetSize()}; }
  std::uint64_t weight_bytes() const { return weight_bytes_; }

 private:
  // Each part is written by a statement of its own, so that the bytes do not depend on the order in
  // which a compiler evaluates arguments.

  std::uint32_t node(format::SizeOp op, std::int64_t left, std::int64_t right = 0) {
    const auto [entry, added] = nodes_.try_emplace({op, left, right}, sizes_.size());
    if (added) {
      sizes_.emplace_back(op, left, right);
    }
    return entry->second;
  }

  std::uint32_t factor_node(const Size::Factor& factor) {
    using Kind = Size::Factor::Kind;
    if (factor.kind == Kind::Symbol) {
      return node(format::SizeOp::Symbol, factor.symbol);
    }
    const std::uint32_t left = index(factor.left);
    const std::uint32_t right = index(factor.right);
    const format::SizeOp op = factor.kind == Kind::FloorDivide ? format::SizeOp::FloorDivide
                              : factor.kind == Kind::Minimum   ? format::SizeOp::Minimum
                                                               : format::SizeOp::Maximum;
    return node(op, left, right);
  }

  std::uint32_t index(const Size& size) {
    std::uint32_t sum = node(format::SizeOp::Constant, size.constant());
    for (const Size::Term& term : size.terms()) {
      std::uint32_t product = node(format::SizeOp::Constant, term.coefficient);
      for (const Size::Factor& factor : term.factors) {
        product = node(format::SizeOp::Multiply, product, factor_node(factor));
      }
      sum = node(format::SizeOp::Add, sum, product);
    }
    return sum;
  }

  Offset<flatbuffers::Vector<std::uint32_t>> indices(const Sizes& sizes) {
    std::vector<std::uint32_t> numbers;
    for (const Size& size : sizes) {
      numbers.push_back(index(size));
    }
    return builder_.CreateVector(numbers);
  }

  Offset<format::Symbol> write(const Symbol& symbol) {
    return format::CreateSymbol(builder_, builder_.CreateString(symbol.name), symbol.lower, symbol.upper);
  }

  Offset<format::Metadata> write(const std::pair<const std::string, std::string>& entry) {
    const auto name = builder_.CreateString(entry.first);
    return format::CreateMetadata(builder_, name, builder_.CreateString(entry.second));
  }

  Offset<format::Location> write(const Location& location) {
    const auto file = builder_.CreateSharedString(location.file);
    const auto op = builder_.CreateSharedString(location.op);
    return format::CreateLocation(builder_, file, location.line, location.column, op);
  }

  Offset<format::Fill> write_fill(const Buffer& buffer) {
    const Fill& fill = buffer.fill;
    if (fill.kind == FillKind::None) {
      return {};
    }
    std::uint64_t offset = fill.position;
    std::optional<std::uint64_t> checksum;
    if (fill.kind == FillKind::Data) {
      checksum = verified_checksum(buffer);
      offset = weight_bytes_;
      weight_bytes_ += aligned(fill.data.bytes().size());
    }
    return format::CreateFill(builder_, static_cast<format::FillKind>(fill.kind), offset, fill.value,
                              fill.scale, fill.shift, checksum, fill.zero_row);
  }

  Offset<format::Buffer> write(const Buffer& buffer) {
    const auto name = builder_.CreateSharedString(buffer.name);
    const auto shape = indices(buffer.shape);
    const auto fill = write_fill(buffer);
    const auto encoding = buffer.encoding.empty() ? Offset<flatbuffers::String>()
                                                  : builder_.CreateSharedString(buffer.encoding);
    const int limit = buffer.index_limit ? static_cast<int>(index(*buffer.index_limit)) : -1;
    return format::CreateBuffer(builder_, name, static_cast<format::BufferClass>(buffer.storage),
                                static_cast<format::DType>(buffer.type), shape, fill, limit, buffer.parameter,
                                encoding);
  }

  Offset<format::View> write(const View& view) {
    const std::uint32_t offset = index(view.offset);
    const auto shape = indices(view.shape);
    const auto strides = indices(view.strides);
    return format::CreateView(builder_, view.buffer, offset, shape, strides);
  }

  Offset<format::Instruction> write(const Instruction& instruction) {
    return format::CreateInstructionDirect(builder_, static_cast<format::Opcode>(instruction.opcode),
                                           static_cast<format::DType>(instruction.type),
                                           instruction.arguments.empty() ? nullptr : &instruction.arguments,
                                           instruction.immediate);
  }

  Offset<format::Kernel> write(const Kernel& kernel) {
    const auto outer = indices(kernel.outer);
    const auto inner = indices(kernel.inner);
    const auto operands = list(kernel.operands);
    const auto sizes = indices(kernel.sizes);
    const auto code = list(kernel.code);
    return format::CreateKernel(builder_, outer, inner, operands, sizes, code);
  }

  Offset<format::Kernel> write(const std::optional<Kernel>& kernel) {
    return kernel ? write(*kernel) : Offset<format::Kernel>();
  }

  Offset<format::Matmul> write(const Matmul& matmul) {
    const auto left = write(matmul.left);
    const auto right = write(matmul.right);
    const auto product = write(matmul.product);
    const auto prologue = write(matmul.prologue);
    const auto epilogue = write(matmul.epilogue);
    return format::CreateMatmul(builder_, left, right, product, prologue, epilogue);
  }

  Offset<format::If> write(const If& branch) {
    const auto then_commands = list(branch.then_commands);
    const auto else_commands = list(branch.else_commands);
    return format::CreateIf(builder_, branch.condition, then_commands, else_commands);
  }

  Offset<format::While> write(const While& loop) {
    return format::CreateWhile(builder_, loop.condition, list(loop.body));
  }

  Offset<format::Bind> write(const Bind& bind) {
    return bind.source ? format::CreateBind(builder_, bind.symbol, bind.source)
                       : format::CreateBind(builder_, bind.symbol, flatbuffers::nullopt, index(bind.size));
  }

  Offset<format::Call> write(const Call& call) {
    return format::CreateCallDirect(builder_, call.function, &call.inputs, &call.outputs);
  }

  Offset<format::Attribute> write(const Attributes::Entries::value_type& entry) {
    const Attribute& value = entry.second;
    const auto name = builder_.CreateSharedString(entry.first);
    Offset<flatbuffers::Vector<std::uint32_t>> sizes;
    Offset<flatbuffers::String> text;
    double real = 0;
    std::visit(
        Overloaded{[&](const Size& size) { sizes = indices({size}); },
                   [&](const Sizes& list) { sizes = indices(list); }, [&](double number) { real = number; },
                   [&](const std::string& string) { text = builder_.CreateSharedString(string); }},
        value);
    return format::CreateAttribute(builder_, name, static_cast<format::AttributeKind>(value.index()), sizes,
                                   real, text);
  }

  Offset<format::Composite> write(const Composite& composite) {
    const auto inputs = list(composite.inputs);
    const auto outputs = list(composite.outputs);
    const auto fallback = list(composite.fallback);
    const auto name = builder_.CreateSharedString(composite.name);
    const auto attributes = list(composite.attributes.entries());
    return format::CreateComposite(builder_, {}, inputs, outputs, {}, 0, fallback, name, attributes);
  }

  Offset<format::Command> write(const Command& command) {
    const auto operation =
        std::visit([&](const auto& part) { return write(part).Union(); }, command.operation);
    return format::CreateCommandDirect(
        builder_, static_cast<format::Operation>(command.operation.index() + 1), operation,
        &command.accesses.reads, &command.accesses.writes, command.location);
  }

  Offset<format::Requirement> write(const Requirement& requirement) {
    const auto message = builder_.CreateSharedString(requirement.message);
    return format::CreateRequirement(builder_, index(requirement.size), message, requirement.location);
  }

  Offset<format::Function> write(const Function& function) {
    const auto name = builder_.CreateString(function.name);
    const auto inputs = builder_.CreateVector(function.inputs);
    const auto outputs = builder_.CreateVector(function.outputs);
    const auto requirements = list(function.requirements);
    const auto commands = list(function.commands);
    const auto kernel = builder_.CreateSharedString(function.kernel);
    return format::CreateFunction(builder_, name, inputs, outputs, requirements, commands, function.internal,
                                  kernel, function.stands_for);
  }

  template <typename Items>
  auto list(const Items& items) -> Offset<flatbuffers::Vector<decltype(write(*items.begin()))>> {
    std::vector<decltype(write(*items.begin()))> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) {
      offsets.push_back(write(item));
    }
    return builder_.CreateVector(offsets);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<format::Size> sizes_;
  std::map<std::tuple<format::SizeOp, std::int64_t, std::int64_t>, std::uint32_t> nodes_;
  std::uint64_t weight_bytes_ = 0;
};

flatbuffers::DetachedBuffer wrap(std::span<const std::uint8_t> program, const format::Header& header) {
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceVectorAlignment(program.size(), 1, alignof(std::uint64_t));
  const auto nested = builder.CreateVector(program.data(), program.size());
  format::FinishFileBuffer(builder, format::CreateFile(builder, &header, nested));
  return builder.Release();
}

void write_padded(std::span<const std::byte> bytes, const ByteSink& sink) {
  static constexpr std::array<std::byte, kWeightAlignment> kZeros{};
  sink(bytes);
  sink(std::span(kZeros).first(aligned(bytes.size()) - bytes.size()));
}

}  // namespace

void encode_tape(const Tape& tape, const ByteSink& sink) {
  const ProgramWriter writer(tape);
  const std::span<const std::uint8_t> program = writer.bytes();
  const auto checksum = static_cast<std::uint32_t>(crc32_z(0, program.data(), program.size()));
  const std::uint64_t weights_offset = aligned(wrap(program, {}).size());
  const flatbuffers::DetachedBuffer file =
      wrap(program, {kFormatVersion, checksum, weights_offset + writer.weight_bytes(), weights_offset});
  write_padded(std::as_bytes(std::span(file.data(), file.size())), sink);
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.fill.kind == FillKind::Data) {
      write_padded(buffer.fill.data.bytes(), sink);
    }
  }
}

SharedBytes encode_tape(const Tape& tape) {
  std::string file;
  encode_tape(tape, [&](std::span<const std::byte> bytes) {
    file.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return SharedBytes::from(std::move(file));
}

void write_tape(const Tape& tape, const std::string& path) {
  write_file(path, [&](const ByteSink& sink) { encode_tape(tape, sink); });
}

}  // namespace tape

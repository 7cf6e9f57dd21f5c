#include <zlib.h>

#include <cstring>

#include "schema/tape_file.h"
#include "schema/upgrade.h"
#include "tape_generated.h"

namespace tape {
namespace {

// Anyone can mend a checksum, so a fuzzer must be able to get past it.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kChecksumCounts = false;
#else
constexpr bool kChecksumCounts = true;
#endif

using Numbers = flatbuffers::Vector<std::uint32_t>;

/// Tables may be shared, so a small file could otherwise unfold into a huge tape.
constexpr std::size_t kMaxExpansion = 64;

template <typename To, typename From>
To checked_enum(From value, std::string_view what) {
  if (value > From::MAX) {
    fail(ErrorCode::BadTape, "unknown {} {}; a newer Tape may read it", what, static_cast<int>(value));
  }
  return static_cast<To>(value);
}

class ProgramReader {
 public:
  ProgramReader(std::uint32_t version, SharedBytes weights, std::size_t program_bytes)
      : version_(version), weights_(std::move(weights)), allowance_(program_bytes * kMaxExpansion) {}

  Tape read(const format::Program& program) {
    Tape tape;
    tape.symbols = list<Symbol>(program.symbols());
    for (std::uint32_t index = 0; program.sizes() != nullptr && index < program.sizes()->size(); ++index) {
      // The verifier does not check the alignment of a vector's elements.
      format::Size node;
      std::memcpy(&node, program.sizes()->Data() + index * sizeof node, sizeof node);
      sizes_.push_back(read(node, tape.symbols));
    }
    tape.locations = list<Location>(program.locations());
    tape.buffers = list<Buffer>(program.buffers());
    tape.functions = list<Function>(program.functions());
    for (auto& [name, value] : list<std::pair<std::string, std::string>>(program.metadata())) {
      if (!tape.metadata.try_emplace(name, std::move(value)).second) {
        fail(ErrorCode::BadTape, "the metadata {} is given twice", quote(name));
      }
    }
    return tape;
  }

 private:
  void spend(std::size_t amount) {
    if (amount > allowance_) {
      fail(ErrorCode::BadTape, "shared tables unfold to more than {} times the file's size", kMaxExpansion);
    }
    allowance_ -= amount;
  }

  std::string text(const flatbuffers::String* string) {
    spend(string == nullptr ? 0 : string->size() / 8);
    return string == nullptr ? "" : string->str();
  }

  std::vector<std::uint32_t> numbers(const Numbers* vector) {
    if (vector == nullptr) {
      return {};
    }
    spend(vector->size());
    return {vector->begin(), vector->end()};
  }

  const Size& size(std::int64_t index) const {
    if (index < 0 || index >= std::ssize(sizes_)) {
      fail(ErrorCode::BadTape, "size {} is not defined", index);
    }
    return sizes_[index];
  }

  Sizes sizes(const Numbers* vector) {
    Sizes result;
    for (const std::uint32_t index : numbers(vector)) {
      result.push_back(size(index));
    }
    return result;
  }

  template <typename Item, typename Table>
  std::vector<Item> list(const flatbuffers::Vector<flatbuffers::Offset<Table>>* tables) {
    std::vector<Item> items;
    for (std::uint32_t index = 0; tables != nullptr && index < tables->size(); ++index) {
      spend(kMaxExpansion);
      items.push_back(read(*tables->Get(index)));
    }
    return items;
  }

  Symbol read(const format::Symbol& symbol) { return {text(symbol.name()), symbol.lower(), symbol.upper()}; }

  Size read(const format::Size& node, const std::vector<Symbol>& symbols) {
    switch (checked_enum<format::SizeOp>(node.op(), "size operation")) {
      case format::SizeOp::Constant: return node.left();
      case format::SizeOp::Add: return size(node.left()) + size(node.right());
      case format::SizeOp::Multiply: return size(node.left()) * size(node.right());
      case format::SizeOp::FloorDivide: return floor_divide(size(node.left()), size(node.right()));
      case format::SizeOp::Minimum: return minimum(size(node.left()), size(node.right()));
      case format::SizeOp::Maximum: return maximum(size(node.left()), size(node.right()));
      case format::SizeOp::Symbol: break;
    }
    if (node.left() < 0 || node.left() >= std::ssize(symbols)) {
      fail(ErrorCode::BadTape, "symbol {} is not defined", node.left());
    }
    return Size::symbol(static_cast<SymbolId>(node.left()), symbols[node.left()]);
  }

  std::pair<std::string, std::string> read(const format::Metadata& entry) {
    return {text(entry.name()), text(entry.text())};
  }

  Location read(const format::Location& location) {
    return {text(location.file()), location.line(), location.column(), text(location.op())};
  }

  Fill read(const format::Fill& stored, const Buffer& buffer) const {
    Fill fill{.kind = checked_enum<FillKind>(stored.kind(), "fill"),
              .value = stored.value(),
              .scale = stored.scale(),
              .shift = stored.shift()};
    if (fill.kind != FillKind::Data) {
      fill.position = stored.offset();
      fill.zero_row = stored.zero_row();
      return fill;
    }
    fill.checksum = stored.checksum();
    const Shape shape = evaluate(buffer.shape);
    const auto bytes = static_cast<std::size_t>(bytes_of(buffer.type, shape));
    if (stored.offset() > weights_.bytes.size() || bytes > weights_.bytes.size() - stored.offset()) {
      fail(ErrorCode::BadTape, "the data of '{}' lies outside the file", buffer.name);
    }
    fill.data =
        HostTensor(buffer.type, shape, {weights_.owner, weights_.bytes.subspan(stored.offset(), bytes)});
    return fill;
  }

  Buffer read(const format::Buffer& stored) {
    Buffer buffer{text(stored.name()), checked_enum<BufferClass>(stored.storage(), "buffer class"),
                  checked_enum<DType>(stored.type(), "type"), sizes(stored.shape())};
    buffer.parameter = stored.parameter();
    buffer.encoding = text(stored.encoding());
    if (stored.fill() != nullptr) {
      buffer.fill = read(*stored.fill(), buffer);
    }
    if (stored.index_limit() != -1) {
      buffer.index_limit = size(stored.index_limit());
    }
    return buffer;
  }

  View read(const format::View& view) {
    return {view.buffer(), size(view.offset()), sizes(view.shape()), sizes(view.strides())};
  }

  Instruction read(const format::Instruction& instruction) {
    return {checked_enum<Opcode>(instruction.opcode(), "opcode"),
            checked_enum<DType>(instruction.type(), "type"), numbers(instruction.arguments()),
            instruction.immediate()};
  }

  Kernel read(const format::Kernel& kernel) {
    return {sizes(kernel.outer()), sizes(kernel.inner()), list<View>(kernel.operands()),
            sizes(kernel.sizes()), list<Instruction>(kernel.code())};
  }

  std::optional<Kernel> optional(const format::Kernel* kernel) {
    return kernel == nullptr ? std::nullopt : std::optional(read(*kernel));
  }

  std::pair<std::string, Attribute> read(const format::Attribute& stored) {
    std::string name = text(stored.name());
    const Sizes integers = sizes(stored.sizes());
    switch (checked_enum<format::AttributeKind>(stored.kind(), "kind of attribute")) {
      case format::AttributeKind::Integers: return {name, integers};
      case format::AttributeKind::Real: return {name, stored.real()};
      case format::AttributeKind::Text: return {name, text(stored.text())};
      case format::AttributeKind::Integer: break;
    }
    if (integers.size() != 1) {
      fail(ErrorCode::BadTape, "the attribute {} must hold one integer", quote(name));
    }
    return {name, integers[0]};
  }

  Composite read(const format::Composite& stored) {
    Composite composite{text(stored.name()),
                        list<View>(stored.inputs()),
                        list<View>(stored.outputs()),
                        {},
                        list<Command>(stored.fallback())};
    if (version_ == 1) {
      // The verifier does not check the alignment of a vector's elements.
      std::vector<std::int64_t> settings(stored.numbers() == nullptr ? 0 : stored.numbers()->size());
      if (!settings.empty()) {
        std::memcpy(settings.data(), stored.numbers()->Data(), settings.size() * sizeof(std::int64_t));
      }
      composite.name = version_1_name(static_cast<std::uint8_t>(stored.kind()));
      upgrade_version_1(composite, settings, stored.scale());
    }
    for (auto& [name, value] : list<std::pair<std::string, Attribute>>(stored.attributes())) {
      if (composite.attributes.has(name)) {
        fail(ErrorCode::BadTape, "the attribute {} is given twice", quote(name));
      }
      composite.attributes.set(std::move(name), std::move(value));
    }
    return composite;
  }

  Operation operation(const format::Command& command) {
    if (const auto* kernel = command.operation_as_Kernel()) {
      return read(*kernel);
    }
    if (const auto* matmul = command.operation_as_Matmul()) {
      return Matmul{read(*matmul->left()), read(*matmul->right()), read(*matmul->product()),
                    optional(matmul->prologue()), optional(matmul->epilogue())};
    }
    if (const auto* branch = command.operation_as_If()) {
      return If{branch->condition(), list<Command>(branch->then_commands()),
                list<Command>(branch->else_commands())};
    }
    if (const auto* loop = command.operation_as_While()) {
      return While{loop->condition(), list<Command>(loop->body())};
    }
    if (const auto* call = command.operation_as_Call()) {
      return Call{call->function(), numbers(call->inputs()), numbers(call->outputs())};
    }
    if (const auto* bind = command.operation_as_Bind()) {
      return bind->source() ? Bind{bind->symbol(), bind->source()}
                            : Bind{bind->symbol(), {}, size(bind->size())};
    }
    if (const auto* composite = command.operation_as_Composite()) {
      return read(*composite);
    }
    fail(ErrorCode::BadTape, "unknown command {}; a newer Tape may read it",
         static_cast<int>(command.operation_type()));
  }

  Command read(const format::Command& command) {
    return {operation(command), {numbers(command.reads()), numbers(command.writes())}, command.location()};
  }

  Requirement read(const format::Requirement& requirement) {
    return {size(requirement.size()), text(requirement.message()), requirement.location()};
  }

  Function read(const format::Function& function) {
    return {text(function.name()),
            numbers(function.inputs()),
            numbers(function.outputs()),
            list<Requirement>(function.requirements()),
            list<Command>(function.commands()),
            function.internal(),
            text(function.kernel()),
            function.stands_for()};
  }

  std::uint32_t version_;
  SharedBytes weights_;
  std::size_t allowance_;
  Sizes sizes_;
};

flatbuffers::Verifier verifier_of(const std::uint8_t* bytes, std::size_t size) {
  constexpr flatbuffers::uoffset_t kMaxDepth = 2 * kMaxNesting + 8;
  size = std::min<std::size_t>(size, FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  return {bytes, size, kMaxDepth, static_cast<flatbuffers::uoffset_t>(size / 4)};
}

/// Checks the File table but not the program inside it, so that a cut-off file still yields its length.
const format::File& checked_root(std::span<const std::byte> file) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.data());
  flatbuffers::Verifier verifier = verifier_of(bytes, file.size());
  const flatbuffers::uoffset_t offset = verifier.VerifyOffset(0);
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(bytes + offset);
  if (offset == 0 || !table->VerifyTableStart(verifier) ||
      !table->VerifyFieldRequired<format::Header>(verifier, format::File::VT_HEADER,
                                                  alignof(format::Header))) {
    fail(ErrorCode::BadTape, "the tape is cut off or damaged in its header");
  }
  const format::File& root = *format::GetFile(bytes);
  const format::Header& header = *root.header();
  if (header.version() == 0 || header.version() > kFormatVersion) {
    fail(ErrorCode::BadTape, "the tape has format version {}, and this Tape reads up to {}", header.version(),
         kFormatVersion);
  }
  if (header.file_bytes() != file.size()) {
    fail(ErrorCode::BadTape, "the tape {}: it has {} bytes, and should have {}",
         header.file_bytes() > file.size() ? "is cut off" : "is too long", file.size(), header.file_bytes());
  }
  if (header.weights_offset() > file.size() ||
      !table->VerifyOffsetRequired(verifier, format::File::VT_PROGRAM) ||
      !verifier.VerifyVector(root.program()) ||
      (root.program()->data() - bytes) % alignof(std::uint64_t) != 0) {
    fail(ErrorCode::BadTape, "the tape is damaged in its header");
  }
  return root;
}

}  // namespace

bool looks_like_tape(std::span<const std::byte> file) {
  return file.size() >= 8 && format::FileBufferHasIdentifier(file.data());
}

Tape decode_tape(const SharedBytes& file) {
  if (!looks_like_tape(file.bytes)) {
    throw Error(ErrorCode::BadTape, file.bytes.size() < 8
                                        ? "the tape is cut off, or this is not a tape"
                                        : "this is not a tape; `tape compile` makes one from a source");
  }
  if (reinterpret_cast<std::uintptr_t>(file.bytes.data()) % alignof(std::uint64_t) != 0) {
    return decode_tape(SharedBytes::from(std::string(file.text())));
  }
  const format::File& root = checked_root(file.bytes);
  const flatbuffers::Vector<std::uint8_t>& program = *root.program();
  if (kChecksumCounts && crc32_z(0, program.data(), program.size()) != root.header()->checksum()) {
    fail(ErrorCode::BadTape, "the tape is damaged: its commands do not match their checksum");
  }
  if (!verifier_of(program.data(), program.size()).VerifyBuffer<format::Program>(nullptr)) {
    fail(ErrorCode::BadTape, "the tape's program is malformed, or nested too deeply");
  }
  try {
    ProgramReader reader(root.header()->version(),
                         {file.owner, file.bytes.subspan(root.header()->weights_offset())}, program.size());
    return reader.read(*root.program_nested_root());
  } catch (const Error& error) {
    throw Error(ErrorCode::BadTape, error.what());
  }
}

Tape read_tape(const std::string& path) {
  const SharedBytes file = read_file(path);
  return with_context(path, [&] { return decode_tape(file); });
}

}  // namespace tape

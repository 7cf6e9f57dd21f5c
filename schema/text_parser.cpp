#include <algorithm>
#include <map>

#include "schema/tape_file.h"
#include "schema/text_form.h"
#include "schema/text_scanner.h"
#include "schema/upgrade.h"

namespace tape {
namespace {

/// The labels of one kind of thing, and the numbers that they stand for.
using Labels = std::map<std::string, std::uint32_t, std::less<>>;

class Parser {
 public:
  Parser(std::string_view text, const std::string& file) : in_(text, file) {}

  Tape parse() {
    in_.expect("tape");
    version_ = in_.number<std::uint32_t>();
    if (version_ == 0 || version_ > kFormatVersion) {
      in_.fail(
          fmt::format("the format version is {}, and this Tape reads up to {}", version_, kFormatVersion));
    }
    try {
      while (!in_.at_end()) {
        declaration();
      }
    } catch (const Error& error) {
      if (error.location().line == 0) {
        in_.fail(error.what());
      }
      throw;
    }
    if (tape_.locations.empty()) {
      tape_.locations.emplace_back();
    }
    return std::move(tape_);
  }

 private:
  void declaration() {
    if (in_.accept("symbol")) {
      define(symbols_, tape_.symbols.size());
      tape_.symbols.push_back({in_.string(), in_.number<std::int64_t>(), in_.number<std::int64_t>()});
    } else if (in_.accept("location")) {
      define(locations_, tape_.locations.size());
      tape_.locations.push_back(
          {in_.string(), in_.number<std::uint32_t>(), in_.number<std::uint32_t>(), in_.string()});
    } else if (in_.accept("buffer")) {
      define(buffers_, tape_.buffers.size());
      tape_.buffers.push_back(buffer());
    } else if (in_.accept("function")) {
      tape_.functions.push_back(function());
    } else if (in_.accept("metadata")) {
      const std::string name = in_.string();
      if (!tape_.metadata.try_emplace(name, in_.string()).second) {
        in_.fail(fmt::format("the metadata {} is given twice", quote(name)));
      }
    } else {
      in_.unexpected("metadata, symbol, location, buffer or function");
    }
  }

  void define(Labels& labels, std::size_t number) {
    if (!labels.emplace(in_.peek(), number).second) {
      in_.fail(fmt::format("{} is defined twice", quote(in_.peek())));
    }
    in_.take();
  }

  std::uint32_t use(const Labels& labels, std::string_view kind) {
    const auto found = labels.find(in_.peek());
    if (found == labels.end()) {
      in_.unexpected(fmt::format("the label of an earlier {}", kind));
    }
    in_.take();
    return found->second;
  }

  template <typename Read>
  auto list(std::string_view open, std::string_view close, Read read) {
    std::vector<decltype(read())> items;
    in_.expect(open);
    while (!in_.accept(close)) {
      if (!items.empty()) {
        in_.expect(",");
      }
      items.push_back(read());
    }
    return items;
  }

  template <typename Enum>
  std::optional<Enum> accept_one_of(Enum last) {
    for (int value = 0; value <= static_cast<int>(last); ++value) {
      if (in_.accept(name_of(static_cast<Enum>(value)))) {
        return static_cast<Enum>(value);
      }
    }
    return std::nullopt;
  }

  template <typename Enum>
  Enum one_of(Enum last, std::string_view wanted) {
    const std::optional<Enum> value = accept_one_of(last);
    if (!value) {
      in_.unexpected(wanted);
    }
    return *value;
  }

  void check_depth(int depth) const {
    if (depth > kMaxNesting) {
      in_.fail(fmt::format("nested more than {} deep", kMaxNesting));
    }
  }

  Size factor(int depth) {
    using Binary = Size (*)(const Size&, const Size&);
    static const std::map<std::string_view, Binary> kFunctions = {
        {"div", [](const Size& left, const Size& right) { return floor_divide(left, right); }},
        {"min", [](const Size& left, const Size& right) { return minimum(left, right); }},
        {"max", [](const Size& left, const Size& right) { return maximum(left, right); }}};
    if (in_.at_number()) {
      return in_.number<std::int64_t>();
    }
    const auto function = kFunctions.find(in_.peek());
    if (function == kFunctions.end()) {
      const SymbolId id = use(symbols_, "symbol, or a number");
      return Size::symbol(id, tape_.symbols[id]);
    }
    in_.take();
    const Sizes arguments = list("(", ")", [&] { return size(depth + 1); });
    if (arguments.size() != 2) {
      in_.fail(fmt::format("{} takes two arguments", function->first));
    }
    return function->second(arguments[0], arguments[1]);
  }

  Size size(int depth = 0) {
    check_depth(depth);
    Size sum;
    do {
      Size product = in_.accept("-") ? -1 : 1;
      do {
        product = product * factor(depth);
      } while (in_.accept("*"));
      sum = sum + product;
    } while (in_.accept("+") || in_.peek() == "-");
    return sum;
  }

  Sizes sizes() {
    return list("[", "]", [&] { return size(); });
  }

  std::vector<BufferId> buffer_list() {
    return list("(", ")", [&] { return use(buffers_, "buffer"); });
  }

  LocationId location() { return in_.accept("at") ? use(locations_, "location") : 0; }

  std::uint64_t number_bits(DType type) {
    if (is_float(type)) {
      return Scalar::of(compute_type(type), in_.number<double>()).bits;
    }
    if (type == DType::Bool) {
      if (in_.peek() != "true" && in_.peek() != "false") {
        in_.unexpected("true or false");
      }
      return in_.take() == "true" ? 1 : 0;
    }
    return type == DType::U64 ? in_.number<std::uint64_t>() : in_.number<std::int64_t>();
  }

  Fill fill(const Buffer& buffer) {
    Fill fill{.kind = accept_one_of(FillKind::Seed).value_or(FillKind::None)};
    if (fill.kind == FillKind::Value) {
      fill.value = number_bits(buffer.type);
    } else if (fill.kind == FillKind::Uniform || fill.kind == FillKind::Normal) {
      fill.position = in_.accept("position") ? in_.number<std::uint64_t>() : 0;
      fill.scale = in_.accept("scale") ? in_.number<double>() : 1;
      fill.shift = in_.accept("shift") ? in_.number<double>() : 0;
      fill.zero_row = in_.accept("zero_row") ? std::optional(in_.number<std::uint64_t>()) : std::nullopt;
    } else if (fill.kind == FillKind::Data) {
      const Shape shape = evaluate(buffer.shape);
      const Bytes digits = 2 * bytes_of(buffer.type, shape);
      if (!in_.at_string() || std::ssize(in_.peek()) != digits + 2) {
        in_.unexpected(fmt::format("a string of {} hex digits", digits));
      }
      fill.data = HostTensor(buffer.type, shape);
      in_.hex(fill.data.mutable_bytes());
    }
    return fill;
  }

  Buffer buffer() {
    Buffer buffer;
    buffer.storage = one_of(BufferClass::Temporary, "input, output, constant, state or temporary");
    buffer.name = in_.at_string() ? in_.string() : "";
    buffer.type = one_of(static_cast<DType>(kDTypeCount - 1), "a type");
    buffer.shape = sizes();
    buffer.parameter = in_.accept("parameter");
    buffer.encoding = in_.accept("encoding") ? in_.string() : "";
    if (in_.accept("below")) {
      buffer.index_limit = size();
    }
    buffer.fill = fill(buffer);
    return buffer;
  }

  View view() {
    const BufferId buffer = use(buffers_, "buffer");
    View view = View::dense(buffer, sizes());
    if (in_.accept("strides")) {
      view.strides = sizes();
    }
    if (in_.accept("offset")) {
      view.offset = size();
    }
    return view;
  }

  std::uint64_t immediate(Kernel& kernel, const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::Constant: return number_bits(instruction.type);
      case Opcode::Size: return kernel.number_of(size());
      case Opcode::Index: return in_.number<std::uint64_t>();
      case Opcode::Load:
      case Opcode::Store: return kernel.number_of(view());
      case Opcode::Check: return location();
      default: return 0;
    }
  }

  Kernel kernel() {
    Kernel kernel;
    in_.expect("outer");
    kernel.outer = sizes();
    if (in_.accept("inner")) {
      kernel.inner = sizes();
    }
    in_.expect("{");
    Labels values;
    while (!in_.accept("}")) {
      if (kernel.code.size() >= kMaxKernelInstructions) {
        in_.fail(fmt::format("a kernel has at most {} instructions", kMaxKernelInstructions));
      }
      if (in_.peek() != "store") {
        define(values, kernel.code.size());
        in_.expect("=");
      }
      Instruction instruction{one_of(static_cast<Opcode>(kOpcodeCount - 1), "an opcode"),
                              one_of(static_cast<DType>(kDTypeCount - 1), "a type")};
      if (in_.peek() == "(") {
        instruction.arguments = list("(", ")", [&] { return use(values, "value"); });
      }
      instruction.immediate = immediate(kernel, instruction);
      kernel.add(std::move(instruction));
    }
    return kernel;
  }

  View named_view(std::string_view name) {
    in_.expect(name);
    return view();
  }

  Matmul matmul() {
    Matmul matmul;
    in_.expect("{");
    if (in_.accept("prologue")) {
      matmul.prologue = kernel();
    }
    matmul.left = named_view("left");
    matmul.right = named_view("right");
    matmul.product = named_view("product");
    if (in_.accept("epilogue")) {
      matmul.epilogue = kernel();
    }
    in_.expect("}");
    return matmul;
  }

  Call call() {
    const std::string name = in_.string();
    const auto function = std::ranges::find(tape_.functions, name, &Function::name);
    if (function == tape_.functions.end()) {
      in_.fail(fmt::format("there is no earlier function {}", quote(name)));
    }
    Call call{static_cast<FunctionId>(function - tape_.functions.begin()), buffer_list(), {}};
    in_.expect("->");
    call.outputs = buffer_list();
    return call;
  }

  std::string word_or_string() { return in_.at_string() ? in_.string() : std::string(in_.take()); }

  Attribute attribute() {
    if (in_.at_string()) {
      return in_.string();
    }
    if (in_.accept("f64")) {
      return in_.number<double>();
    }
    return in_.peek() == "[" ? Attribute(sizes()) : Attribute(size());
  }

  Composite composite(int depth) {
    const auto views = [&] { return list("(", ")", [&] { return view(); }); };
    Composite result{word_or_string(), views(), {}, {}, {}};
    in_.expect("->");
    result.outputs = views();
    if (version_ == 1) {
      const std::vector<std::int64_t> numbers = list("[", "]", [&] { return in_.number<std::int64_t>(); });
      upgrade_version_1(result, numbers, in_.accept("scale") ? in_.number<double>() : 1);
    } else {
      list("[", "]", [&] {
        std::string name = word_or_string();
        if (result.attributes.has(name)) {
          in_.fail(fmt::format("the attribute {} is given twice", quote(name)));
        }
        in_.expect("=");
        return &result.attributes.set(std::move(name), attribute());
      });
    }
    result.fallback = block(depth + 1);
    return result;
  }

  Bind bind() {
    const SymbolId symbol = use(symbols_, "symbol");
    if (in_.accept("from")) {
      return {symbol, use(buffers_, "buffer")};
    }
    in_.expect("=");
    return {symbol, {}, size()};
  }

  Operation operation(std::string_view kind, int depth) {
    if (kind == "kernel") {
      return kernel();
    }
    if (kind == "matmul") {
      return matmul();
    }
    if (kind == "if") {
      return If{use(buffers_, "buffer"), block(depth + 1),
                in_.accept("else") ? block(depth + 1) : Commands()};
    }
    if (kind == "while") {
      return While{use(buffers_, "buffer"), block(depth + 1)};
    }
    if (kind == "composite") {
      return composite(depth);
    }
    if (kind == "bind") {
      return bind();
    }
    if (kind != "call") {
      in_.fail(fmt::format("expected a command before this, found {}", quote(kind.substr(0, 40))));
    }
    return call();
  }

  Commands commands(int depth) {
    check_depth(depth);
    Commands commands;
    while (!in_.accept("}")) {
      const std::string_view kind = in_.take();
      const LocationId place = location();
      commands.push_back(Command::of(operation(kind, depth), place));
    }
    return commands;
  }

  Commands block(int depth) {
    in_.expect("{");
    return commands(depth);
  }

  Function function() {
    Function function;
    function.name = in_.string();
    function.inputs = buffer_list();
    in_.expect("->");
    function.outputs = buffer_list();
    function.internal = in_.accept("internal");
    function.kernel = in_.accept("kernel") ? in_.string() : "";
    if (in_.accept("stands_for")) {
      function.stands_for = in_.number<FunctionId>();
    }
    in_.expect("{");
    while (in_.accept("require")) {
      const LocationId place = location();
      function.requirements.push_back({size(), in_.string(), place});
    }
    function.commands = commands(0);
    return function;
  }

  TextScanner in_;
  std::uint32_t version_ = 0;
  Tape tape_;
  Labels symbols_;
  Labels locations_;
  Labels buffers_;
};

}  // namespace

Tape parse_tape(std::string_view text, const std::string& file) { return Parser(text, file).parse(); }

}  // namespace tape

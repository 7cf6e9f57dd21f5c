#include "ops/cuda/kernels/subkernel.h"

#include <algorithm>

#include "ops/cuda/kernels/recent_kernels.h"

namespace tape::cuda {
namespace {

/// One line of the cache for each of 128 threads.
constexpr Bytes kMostPrefetched = 16 << 10;
constexpr Bytes kSmallStepBytes = 8 << 20;

}  // namespace

std::string SubkernelWriter::argument(Argument argument) {
  // Numbers that happen to be equal stay apart, so that the source does not depend on them.
  const auto known = argument.kind != KernelParameter::Kind::Number && argument.offset == 0
                         ? std::ranges::find(subkernel_.args, argument)
                         : subkernel_.args.end();
  const auto number = known - subkernel_.args.begin();
  if (known == subkernel_.args.end()) {
    subkernel_.args.push_back(argument);
  }
  return fmt::format("args[{}]", number);
}

std::string SubkernelWriter::argument(std::string_view type, std::int64_t value) {
  return fmt::format("({}){}", type, argument({KernelParameter::Kind::Number, value}));
}

std::string SubkernelWriter::real(double value) {
  return fmt::format("__uint_as_float({})",
                     argument("u32", std::bit_cast<std::uint32_t>(static_cast<float>(value))));
}

std::string SubkernelWriter::number(const Size& size) {
  return size.is_constant() ? std::to_string(size.constant())
                            : argument("i32", size.evaluate(block_.symbols));
}

std::string_view SubkernelWriter::stored_type(BufferId buffer) const {
  const DType type = block_.buffers[buffer].type;
  return type == DType::Bool ? "boolean" : name_of(type);
}

std::string SubkernelWriter::pointer(BufferId buffer, const Size& offset) {
  const Bytes bytes = offset.evaluate(block_.symbols) * bytes_of(block_.buffers[buffer].type);
  return fmt::format("global<{}>({})", stored_type(buffer),
                     argument({KernelParameter::Kind::Buffer, buffer, bytes}));
}

std::string SubkernelWriter::workspace(Bytes offset) {
  subkernel_.args.push_back({KernelParameter::Kind::Workspace, 0, offset});
  return fmt::format("global<u8>(args[{}])", subkernel_.args.size() - 1);
}

std::string SubkernelWriter::tensor_map(const View& view, const Shape& extents, const Shape& strides,
                                        std::array<std::uint32_t, 2> box) {
  const Bytes width = bytes_of(block_.buffers[view.buffer].type);
  const std::size_t address = subkernel_.args.size();
  TensorMap map{address, width, {extents.begin(), extents.end()}, {}, {box[0], box[1], 1}};
  std::ranges::for_each(strides, [&](std::int64_t stride) { map.strides.push_back(stride * width); });
  subkernel_.maps.push_back(std::move(map));
  subkernel_.args.push_back(
      {KernelParameter::Kind::Buffer, view.buffer, view.offset.evaluate(block_.symbols) * width});
  subkernel_.args.insert(subkernel_.args.end(), TensorMap::kWords, {KernelParameter::Kind::Number});
  return fmt::format("(const void*)((u64)(args + {}) & ~63ull)", address + 8);
}

std::string SubkernelWriter::call(Kernel kernel, const KernelSchedule& schedule, std::string_view position,
                                  const std::vector<std::string>& stand_ins) {
  // The printer has a parameter for each buffer, so each different argument gets a buffer of its own.
  std::vector<Buffer> buffers;
  std::vector<std::string> pointers;
  for (std::size_t index = 0; index < kernel.operands.size(); ++index) {
    BufferId& id = kernel.operands[index].buffer;
    const Buffer& buffer = block_.buffers[id];
    const bool stands_in = index < stand_ins.size() && !stand_ins[index].empty();
    const std::string argument = stands_in ? stand_ins[index] : pointer(id);
    const auto known = std::ranges::find(pointers, argument);
    const bool is_new = known == pointers.end();
    const Bytes bytes = bytes_of(buffer.type, evaluate(buffer.shape, block_.symbols));
    if (is_new && buffer.storage == BufferClass::Constant && bytes <= kMostPrefetched) {
      prefetches_ += fmt::format(" prefetch({}, {});", pointer(id), bytes);
    }
    id = static_cast<BufferId>(known - pointers.begin());
    if (is_new) {
      buffers.push_back({"", buffer.storage, buffer.type, buffer.shape});
      pointers.push_back(argument);
    }
  }
  const auto reductions = std::ranges::count_if(kernel.code, is_reduction, &Instruction::opcode);
  const PrintedKernel printed =
      std::move(print_or_recall(std::move(kernel), {buffers, block_.symbols, {}}, schedule).kernels.at(0));
  std::string types = "class = void";
  std::string parameters = "i32 group, i32 thread";
  std::string arguments(position);
  for (const KernelParameter& parameter : printed.parameters) {
    types += fmt::format(", class Type_{}", parameter.name);
    parameters += fmt::format(", Type_{0} {0}", parameter.name);
    arguments += ", ";
    arguments += parameter.kind == KernelParameter::Kind::Buffer ? pointers[parameter.value]
                 : parameter.kind == KernelParameter::Kind::Fault
                     ? fmt::format("global<FaultRecord>({})", argument({parameter.kind}))
                     : "(i64)" + argument({parameter.kind, parameter.value});
  }
  // An upper bound on the prelude's exchange of one reduction.
  const Bytes exchange = schedule.along_rows
                             ? schedule.group_threads()
                             : (schedule.group_threads() / 32 + 2) * schedule.group_rows * schedule.vector;
  subkernel_.declared_shared +=
      reductions * 8 * std::min<Bytes>(exchange, Bytes{2} * schedule.group_threads() * schedule.vector);
  add(fmt::format("template <{}> TAPE_INLINE void kernel{}({}) {{\n{}}}\n", types, functions_, parameters,
                  printed.body));
  return fmt::format("kernel{}({});", functions_++, arguments);
}

void SubkernelWriter::constants(std::initializer_list<std::pair<std::string_view, std::int64_t>> values) {
  for (const auto& [name, value] : values) {
    add(fmt::format("constexpr i32 {} = {};\n", name, value));
  }
}

void SubkernelWriter::define(std::string_view heading, std::string_view body) {
  add(fmt::format("TAPE_INLINE {} {{\n  {}\n}}\n", heading, body));
}

Subkernel SubkernelWriter::finish(std::string_view last, std::int64_t groups, int threads) {
  define("void warm(const u64* args, i32 group)", fmt::format("if (group == 0) {{{} }}", prefetches_));
  add(last);
  subkernel_.groups = groups;
  subkernel_.threads = threads;
  return std::move(subkernel_);
}

bool is_small(const Accesses& accesses, const Block& block) {
  Bytes touched = 0;
  for (const std::vector<BufferId>* set : {&accesses.reads, &accesses.writes}) {
    for (const BufferId id : *set) {
      const Buffer& buffer = block.buffers[id];
      touched += std::min(kSmallStepBytes, bytes_of(buffer.type, evaluate(buffer.shape, block.symbols)));
    }
  }
  return touched < kSmallStepBytes;
}

std::optional<Subkernel> as_subkernel(const Kernel& kernel, const Block& block, const Target& target) {
  KernelSchedule schedule = schedule_kernel(kernel, block, target.limits);
  if (schedule.splits > 1 || schedule.row_groups == 0 || schedule.wide_index) {
    return std::nullopt;
  }
  // With multiprocessors to spare, a thread for each element ends sooner than a thread for each vector.
  if (kernel.inner.empty() && is_static(kernel.outer) &&
      schedule.row_groups * schedule.vector <= target.limits.multiprocessors) {
    const int threads = schedule.group_rows;
    schedule = one_point_each(kernel);
    schedule.group_rows = threads;
    schedule.row_groups = divide_rounding_up(product_of(kernel.outer).constant(), threads);
  }
  SubkernelWriter writer(block);
  const std::string call = writer.call(kernel, schedule, "group, threadIdx.x", {});
  return writer.finish(fmt::format("TAPE_INLINE void run(const u64* args, i32 group, bool) {{\n"
                                   "  warm(args, group);\n  await_previous_launch();\n  {}\n}}\n",
                                   call),
                       schedule.row_groups, schedule.group_threads());
}

KernelSchedule one_point_each(const Kernel& kernel) {
  return {.vector_access = std::vector<bool>(kernel.operands.size()), .row_groups = 1};
}

bool is_flat(const View& view, const Sizes& shape, const SymbolValues& symbols) {
  return evaluate(view.shape, symbols) == evaluate(shape, symbols) && is_dense(view, symbols);
}

OperandUse use_of(const Kernel& kernel, std::size_t operand) {
  OperandUse use{.subscripted = kernel.operands[operand].shape.size() > kernel.rank()};
  for (const Instruction& instruction : kernel.code) {
    use.loaded = use.loaded || (instruction.opcode == Opcode::Load && instruction.immediate == operand);
    use.stored = use.stored || (instruction.opcode == Opcode::Store && instruction.immediate == operand);
  }
  return use;
}

}  // namespace tape::cuda

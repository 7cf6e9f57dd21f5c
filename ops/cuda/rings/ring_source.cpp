#include "ops/cuda/rings/ring_source.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "ops/codegen/dependencies.h"
#include "ops/codegen/fallbacks.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/codegen/vector_product.h"
#include "ops/cuda/runtime/device_source.h"
#include "ops/cuda/runtime/kernel_compiler.h"

namespace tape::cuda {
namespace {

constexpr int kRingThreads = 512;
/// For the arrays through which warps join a reduction.
constexpr Bytes kExchangeBytes = 32 << 10;
constexpr Bytes kGridBytes = 256;

class RingWriter {
 public:
  RingWriter(const RingFunction& function, const Target& target, Bytes most_shared,
             const SourceOfKernel& source_of_kernel)
      : function_(function),
        block_(function.block),
        target_(target),
        source_of_kernel_(source_of_kernel),
        writer_(block_) {
    place_buffers(most_shared - kExchangeBytes);
  }

  RingSource write() {
    write_commands(block_.commands);
    // A ring leaves half of the multiprocessors to other work.
    const std::int64_t blocks =
        in_shared_
            ? 1
            : std::clamp<std::int64_t>(most_groups_, 1, std::max(target_.limits.multiprocessors / 2, 1));
    write_moves();
    writer_.define("u32* request_of(const u64* args)", fmt::format("return (u32*){};", own_memory(0)));
    writer_.define("u32* reply_of(const u64* args)",
                   fmt::format("return (u32*){};", own_memory(reply_offset_)));
    Subkernel kernel = writer_.finish("", blocks, kRingThreads);
    kernel.shared = in_shared_ ? size_ : 0;
    kernel.source = fmt::format(
        "{}\nnamespace tape_generated {{\n{}\nconstexpr i32 kThreads = {}, kBlocks = {}, kWords = {}, "
        "kRequestWords = {}, "
        "kReplyWords = {}, kCanFault = {:d};\n{}{}\nTAPE_INLINE void compute(const u64* args, const Links& "
        "links) {{\n"
        "  u64 asked = clock64();\n{}}}\n}}\n",
        join(user_sources_, "\n"), preamble(), kRingThreads, blocks, kernel.args.size() + 1,
        function_.request.words, function_.reply.words, can_fault_, kernel.source, device_source("ring.cuh"),
        body_);
    return {std::move(kernel), kGridBytes + (in_shared_ ? 0 : size_)};
  }

 private:
  static Bytes padded(Bytes bytes) { return divide_rounding_up(bytes, 16) * 16; }
  Bytes bytes_in(BufferId id) const {
    return bytes_of(block_.buffers[id].type, evaluate(block_.buffers[id].shape));
  }

  /// The messages come first, then the temporaries, and then the weights and state if they all fit.
  void place_buffers(Bytes room) {
    reply_offset_ = padded(4 * function_.request.words);
    size_ = reply_offset_ + padded(4 * function_.reply.words);
    std::ranges::for_each(function_.request.fields,
                          [&](const auto& field) { offsets_[field.buffer] = field.offset; });
    for (const RingMessage::Field& field : function_.reply.fields) {
      offsets_[field.buffer] = reply_offset_ + field.offset;
    }
    std::ranges::for_each(block_.commands, [&](const Command& command) { add_to(all_, command.accesses); });
    std::set<BufferId> used(all_.reads.begin(), all_.reads.end());
    used.insert(all_.writes.begin(), all_.writes.end());
    Bytes persistent = 0;
    for (const BufferId id : used) {
      if (block_.buffers[id].persists()) {
        persistent_.push_back(id);
        persistent += padded(bytes_in(id));
      } else if (offsets_.try_emplace(id, size_).second) {
        size_ += padded(bytes_in(id));
      }
    }
    in_shared_ = size_ + persistent <= room;
    for (const BufferId id : in_shared_ ? persistent_ : std::vector<BufferId>()) {
      offsets_[id] = std::exchange(size_, size_ + padded(bytes_in(id)));
    }
  }

  std::string own_memory(Bytes offset) {
    if (!in_shared_ && workspace_.empty()) {
      workspace_ =
          fmt::format("global<u8>({})", writer_.argument({KernelParameter::Kind::Workspace, kGridBytes}));
    }
    return fmt::format("({} + {}ll)", in_shared_ ? "block_memory" : workspace_, offset);
  }

  std::string pointer(BufferId id) {
    return offsets_.contains(id)
               ? fmt::format("(({}*){})", writer_.stored_type(id), own_memory(offsets_.at(id)))
               : writer_.pointer(id);
  }

  void write_moves() {
    std::string loads;
    std::string stores;
    for (const BufferId id : in_shared_ ? persistent_ : std::vector<BufferId>()) {
      loads += fmt::format("copy_bytes({}, {}, {}); ", pointer(id), writer_.pointer(id), bytes_in(id));
      if (std::ranges::binary_search(all_.writes, id)) {
        stores += fmt::format("copy_bytes({}, {}, {}); ", writer_.pointer(id), pointer(id), bytes_in(id));
      }
    }
    writer_.define("void load_tensors(const u64* args)", loads);
    writer_.define("void store_tensors(const u64* args)", stores);
  }

  /// A barrier comes first if the step must follow one that has run since the last.
  void begin_step(const Accesses& accesses, bool faults) {
    const bool writes_state = std::ranges::any_of(
        accesses.writes, [&](BufferId id) { return block_.buffers[id].storage == BufferClass::State; });
    if (conflict(pending_, accesses) || (fault_pending_ && writes_state)) {
      body_ += "  barrier(links);\n";
      pending_ = {};
      fault_pending_ = false;
    }
    add_to(pending_, accesses);
    fault_pending_ = fault_pending_ || faults;
    can_fault_ = can_fault_ || faults;
  }

  /// Every group is a whole block, and a row has no more threads than keep the ring's blocks busy.
  KernelSchedule schedule_of(const Kernel& kernel) {
    KernelSchedule schedule = schedule_kernel(kernel, block_, {target_.limits.multiprocessors, kRingThreads});
    const std::int64_t rows =
        product_of(kernel.outer).constant() / (schedule.along_rows ? 1 : schedule.vector);
    const std::int64_t threads =
        kRingThreads * (in_shared_ ? 1 : std::int64_t{target_.limits.multiprocessors} / 2);
    const auto each = static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(
        threads / std::max<std::int64_t>(rows, 1), schedule.along_rows ? 8 : 1, kRingThreads))));
    int row_threads = std::min(schedule.row_threads, each);
    const Bytes exchange =
        std::ranges::count_if(kernel.code, is_reduction, &Instruction::opcode) * 8 * kRingThreads;
    if (row_threads > (schedule.along_rows ? 32 : 1)) {
      const bool fits = exchanged_ + exchange <= kExchangeBytes;
      exchanged_ += fits ? exchange : 0;
      row_threads = fits ? row_threads : schedule.along_rows ? 32 : 1;
    }
    const std::int64_t visits =
        divide_rounding_up(product_of(kernel.inner).constant() / schedule.vector, row_threads);
    schedule.cached = schedule.cached > 0 && visits <= 4 ? static_cast<int>(visits) : 0;
    schedule.row_threads = row_threads;
    schedule.group_rows = kRingThreads / row_threads;
    schedule.splits = 1;
    schedule.row_groups = divide_rounding_up(rows, schedule.group_rows);
    return schedule;
  }

  void write_kernel(const Kernel& kernel) {
    const KernelSchedule schedule = schedule_of(kernel);
    if (schedule.row_groups == 0) {
      return;
    }
    begin_step(accesses_of(kernel), can_fault(kernel));
    std::vector<std::string> pointers;
    for (const View& operand : kernel.operands) {
      pointers.push_back(pointer(operand.buffer));
    }
    most_groups_ = std::max(most_groups_, schedule.row_groups);
    body_ += fmt::format(
        "#pragma unroll {}\n  for (i32 group = kBlocks > 1 ? blockIdx.x : 0; group < {}; group += kBlocks) "
        "{}\n",
        in_shared_ && schedule.row_groups <= 2 ? 2 : 1, schedule.row_groups,
        writer_.call(kernel, schedule, "group, threadIdx.x", pointers));
  }

  void write_matmul(const Matmul& matmul) {
    if (matmul.prologue) {
      write_kernel(*matmul.prologue);
    }
    if (const std::optional<Kernel> whole = vector_product(matmul, block_)) {
      write_kernel(*whole);
      return;
    }
    write_kernel(product_as_kernel(matmul, block_.buffers[matmul.product.buffer].type));
    if (matmul.epilogue) {
      write_kernel(*matmul.epilogue);
    }
  }

  void write_call(const Call& call, const Command& command) {
    const UserKernel& kernel = *block_.user_launches[call.function].kernel;
    const std::string name = kernel.info().name + "_device";
    const std::string source = source_of_kernel_(kernel);
    if (source.find(name) == std::string::npos) {
      fail(ErrorCode::BadInput,
           "{}: the call of the kernel '{}' cannot be a step of a ring: its module must be loaded "
           "from source, and define the __device__ function {}",
           to_string(block_.locations[command.location]), kernel.info().name, name);
    }
    if (std::ranges::find(user_sources_, source) == user_sources_.end()) {
      user_sources_.push_back(source);
    }
    begin_step(command.accesses, false);
    std::vector<std::string> arguments;
    for (const std::vector<BufferId>* list : {&call.inputs, &call.outputs}) {
      std::ranges::for_each(
          *list, [&](BufferId id) { arguments.push_back(fmt::format("AnyPointer{{{}}}", pointer(id))); });
    }
    const Shape shape = evaluate(block_.buffers[call.outputs[0]].shape);
    std::ranges::for_each(shape,
                          [&](std::int64_t extent) { arguments.push_back(fmt::format("{}ll", extent)); });
    most_groups_ = std::max(most_groups_, divide_rounding_up(count_of(shape), kRingThreads));
    body_ += fmt::format("  ::{}({});\n", name, join(arguments));
  }

  void write_body(std::string_view heading, const Commands& commands) {
    body_ += fmt::format("  {} {{\n", heading);
    pending_ = {};
    fault_pending_ = false;
    write_commands(commands);
    body_ += "  barrier(links);\n  }\n";
    pending_ = {};
    fault_pending_ = false;
    // A loop that is abandoned ends with a fault.
    can_fault_ = true;
  }

  void write_commands(const Commands& commands) {
    const auto test = [&](BufferId id) { return fmt::format("(goes_on(links, {}, asked))", pointer(id)); };
    for (const Command& command : commands) {
      std::visit(
          Overloaded{[&](const Kernel& kernel) { write_kernel(kernel); },
                     [&](const Matmul& matmul) { write_matmul(matmul); },
                     [&](const Call& call) { write_call(call, command); },
                     [&](const While& loop) { write_body("while " + test(loop.condition), loop.body); },
                     [&](const If& branch) {
                       write_body("if " + test(branch.condition), branch.then_commands);
                       write_body("else if (goes_on(links, nullptr, asked))", branch.else_commands);
                     },
                     [](const auto&) { fail(ErrorCode::Internal, "a ring holds a composite or a bind"); }},
          command.operation);
    }
  }

  const RingFunction& function_;
  const Block& block_;
  const Target& target_;
  const SourceOfKernel& source_of_kernel_;
  SubkernelWriter writer_;
  Accesses all_;
  std::vector<BufferId> persistent_;
  /// In shared memory, or else in the workspace.
  std::map<BufferId, Bytes> offsets_;
  bool in_shared_ = false;
  Bytes reply_offset_ = 0;
  Bytes size_ = 0;
  std::string workspace_;
  std::string body_;
  std::vector<std::string> user_sources_;
  /// What has run since the last barrier.
  Accesses pending_;
  bool fault_pending_ = false;
  bool can_fault_ = false;
  Bytes exchanged_ = 0;
  std::int64_t most_groups_ = 0;
};

}  // namespace

RingSource ring_source(const RingFunction& function, const Target& target, Bytes most_shared,
                       const SourceOfKernel& source_of_kernel) {
  return RingWriter(function, target, most_shared, source_of_kernel).write();
}

}  // namespace tape::cuda

// Plans gemv.cuh, skinny_gemm.cuh and pipelined_gemm.cuh: products of one row or a few, with the element-wise
// work after them, and for one row the norm before them.
#include <algorithm>
#include <bit>

#include "ops/codegen/dependencies.h"
#include "ops/cuda/kernels/gemv/pipelined_gemm.h"

namespace tape::cuda {
namespace {

constexpr int kVectorThreads = 256;
/// Of the matrices, in one thread's registers.
constexpr std::int64_t kMostChunks = 16;
/// Each load of a product is a dot product of its own. A rotation has two, and so has a gate.
constexpr std::size_t kMostTerms = 4;
constexpr Bytes kMostStaged = 32 << 10;

/// The constants of gemv.cuh. Those that decide the order of a sum do not depend on what is joined
/// to the product, so a command gives the same bits alone, as `tape verify` runs it.
struct VectorLayout {
  std::int64_t team = 0;
  std::int64_t turns = 0;
  std::int64_t each = 1;
  std::int64_t splits = 1;
  std::int64_t shares = 1;
  std::int64_t block_points = 0;
};

VectorLayout along_rows(std::int64_t chunks, std::int64_t points, std::int64_t terms, const Target& target) {
  VectorLayout layout{std::clamp<std::int64_t>(std::bit_ceil<std::uint64_t>(chunks), 1, 32)};
  const auto turns = [&] { return divide_rounding_up(chunks, layout.team); };
  const auto blocks = [&] { return points * layout.team / kVectorThreads / layout.each; };
  while (layout.team < kVectorThreads &&
         (turns() > 4 || (turns() > 3 && blocks() < target.limits.multiprocessors))) {
    layout.team *= 2;
  }
  while (2 * layout.each * turns() * terms <= kMostChunks && 2 * layout.each <= layout.team &&
         blocks() >= std::int64_t{4} * target.limits.multiprocessors) {
    layout.each *= 2;
  }
  layout.turns = turns();
  layout.shares = divide_rounding_up(layout.team, 32);
  layout.block_points = kVectorThreads / layout.team * layout.each;
  return layout;
}

VectorLayout along_columns(std::int64_t depth, std::int64_t lanes, std::int64_t points,
                           const Target& target) {
  VectorLayout layout{.team = 8, .block_points = 8 * lanes};
  const auto turns = [&] { return divide_rounding_up(depth, kVectorThreads / layout.team * layout.splits); };
  const auto blocks = [&] { return points / layout.block_points * layout.splits; };
  while (target.gpu.clusters && layout.splits < 8 &&
         (turns() > 8 || (turns() > 4 && blocks() < target.limits.multiprocessors))) {
    layout.splits *= 2;
  }
  // Without clusters, narrower teams share the depth. A team of one wastes half of each 32-byte sector.
  while (!target.gpu.clusters && layout.team > 1 && turns() > (layout.team > 2 ? 8 : kMostChunks)) {
    layout.team /= 2;
    layout.block_points /= 2;
  }
  layout.turns = turns();
  layout.shares = layout.splits * kVectorThreads / 32;
  return layout;
}

struct VectorJob {
  Subkernel subkernel;
  Accesses accesses;
  bool faults = false;
  /// The command of its first product, and the first command that it does not run.
  std::size_t product = 0;
  std::size_t end = 0;
  bool fuses_epilogue = false;
};

class VectorJobMaker {
 public:
  VectorJobMaker(const Request& request, ProductKind kind)
      : request_(request),
        kind_(kind),
        commands_(request.commands),
        block_(request.block),
        target_(request.target),
        writer_(block_) {}

  /// The job whose first product is command `first`. Of those that share a prologue, only the first stores
  /// what it computes.
  std::optional<VectorJob> make(std::size_t first, const Kernel* prologue, bool first_with_prologue) {
    has_prologue_ = prologue != nullptr;
    if (!take_products(first)) {
      return std::nullopt;
    }
    job_.product = first;
    while (job_.end < commands_.size() && take_follower(commands_[job_.end])) {
      ++job_.end;
    }
    if (prologue != nullptr && (rows_ > 1 || !take_prologue(*prologue, first_with_prologue))) {
      return std::nullopt;
    }
    writer_.add(fmt::format("typedef {} Stored;\n", name_of(type_)));
    writer_.constants({{"kThreads", kVectorThreads},
                       {"kDepth", depth_},
                       {"kPoints", points_},
                       {"kTerms", std::ssize(terms_)}});
    write_weights();
    write_finish();
    job_.subkernel = kind_ != ProductKind::Plain ? pipelined_subkernel(prologue, first_with_prologue)
                     : rows_ > 1                 ? skinny_subkernel()
                                                 : vector_subkernel(prologue, first_with_prologue);
    job_.subkernel.residents = kind_ != ProductKind::Plain ? pipeline_->residents() : 2;
    job_.fuses_epilogue = products_.back().epilogue.has_value();
    std::ranges::for_each(
        terms_, [&](const Term& term) { job_.subkernel.early_reads.push_back(term.of->right.buffer); });
    return std::move(job_);
  }

 private:
  /// The columns of a product that one operand of the epilogue shows.
  struct Term {
    const FewRowProduct* of;
    View columns;
    std::size_t operand;
  };

  std::int64_t value(const Size& size) const { return size.evaluate(block_.symbols); }
  std::int64_t lanes() const { return kChunkBytes / bytes_of(type_); }
  bool is_flat_in(const Kernel& kernel, const View& view) const {
    return is_flat(view, kernel.outer, block_.symbols);
  }

  /// One product, or two if the second's epilogue uses both.
  bool take_products(std::size_t first) {
    OrDeclined<FewRowProduct> product = FewRowProduct::at(request_, first, kind_);
    if (!product) {
      return false;
    }
    const OrDeclined<FewRowProduct> second =
        product->epilogue ? Declined() : FewRowProduct::at(request_, first + 1, kind_);
    const bool pairs = second && second->epilogue && second->left == product->left &&
                       second->right.strides == product->right.strides &&
                       second->encoding == product->encoding &&
                       accesses(*second->epilogue, Opcode::Load, product->product.buffer);
    if ((pairs && take_epilogue({*product, *second}, first)) || take_epilogue({*product}, first)) {
      return true;
    }
    // No later candidate sums in the same order. The planner runs the first command's epilogue if a plan does
    // not.
    product->epilogue.reset();
    return (kind_ == ProductKind::Quantized || (kind_ == ProductKind::BatchInvariant && first == 0)) &&
           take_epilogue({*product}, first);
  }

  bool take_epilogue(std::vector<FewRowProduct> products, std::size_t first) {
    products_ = std::move(products);
    const FewRowProduct& front = products_[0];
    type_ = block_.buffers[front.product.buffer].type;
    depth_ = value(front.left.shape[2]);
    const Size& columns = front.product.shape[2];
    const Size count = product_of(front.product.shape);
    epilogue_ = products_.back().epilogue.value_or(Kernel{{count}, {}, {}, {}, {}});
    rows_ = rows_of(front, block_);
    points_ = value(product_of(epilogue_.outer)) / rows_;
    job_ = {.subkernel = {}, .accesses = {}, .faults = can_fault(epilogue_), .end = first};
    terms_.clear();
    bool fits = epilogue_.inner.empty() && !schedule_kernel(epilogue_, block_, target_.limits).wide_index &&
                points_ > 0 && points_ <= value(columns);
    Accesses own = accesses_of(epilogue_);
    for (const FewRowProduct& each : products_) {
      for (std::size_t index = 0; index < epilogue_.operands.size(); ++index) {
        const View& operand = epilogue_.operands[index];
        if (operand.buffer == each.product.buffer) {
          fits = fits && !use_of(epilogue_, index).stored && !use_of(epilogue_, index).subscripted;
          terms_.push_back({&each, operand, index});
        }
      }
      std::erase(own.reads, each.product.buffer);
      add_to(job_.accesses, {{each.left.buffer, each.right.buffer}, {}});
      job_.end += each.commands();
    }
    if (!products_.back().epilogue) {
      terms_.push_back({&front, View::dense(front.product.buffer, {count}), 0});
    }
    // A product with no epilogue of its own may have later readers, so it is stored.
    if (!front.epilogue) {
      fits = fits && points_ == value(columns) && is_flat_in(epilogue_, terms_.at(0).columns);
      add_to(job_.accesses, {{}, {front.product.buffer}});
    }
    return fits && !terms_.empty() && terms_.size() <= kMostTerms && take_if_independent(own) &&
           find_row_axis() &&
           (kind_ != ProductKind::Plain ? choose_pipeline() : rows_ > 1 || choose_layout());
  }

  /// Whether each aligned run of four points is an aligned run of four columns.
  bool moves_in_fours(const Term& term) const {
    bool all = value(term.columns.offset) % 4 == 0;
    std::int64_t inside = 1;
    for (std::size_t axis = point_extents_.size(); axis-- > 0; inside *= point_extents_[axis]) {
      const std::int64_t stride =
          value(term.columns.shape[axis]) == 1 ? 0 : value(term.columns.strides[axis]);
      const bool is_whole = point_extents_[axis] % 4 == 0 || point_extents_[axis] == points_;
      all = all && (point_extents_[axis] == 1 || (inside == 1 ? stride == 1 && is_whole : stride % 4 == 0));
    }
    return all;
  }

  /// How far apart the points lie that have the same two terms in the other order, as a rotation's do. Else
  /// 0.
  std::int64_t mirror() const {
    if (terms_.size() != 2 || terms_[0].of != terms_[1].of) {
      return 0;
    }
    std::int64_t inside = 1;
    for (std::size_t axis = point_extents_.size(); axis-- > 0; inside *= point_extents_[axis]) {
      View flipped = terms_[0].columns;
      flipped.offset = flipped.offset + flipped.strides[axis];
      flipped.strides[axis] = flipped.strides[axis] * -1;
      if (epilogue_.outer[axis] == 2 && point_extents_[axis] == 2 && inside % kSlicePoints == 0 &&
          flipped == terms_[1].columns) {
        return inside;
      }
    }
    return 0;
  }

  bool choose_pipeline() {
    pipeline_ = GemmPipeline::choose(products_[0], std::ssize(terms_), has_prologue_, request_);
    return pipeline_ && (kind_ != ProductKind::Quantized ||
                         std::ranges::all_of(terms_, [&](const Term& term) { return moves_in_fours(term); }));
  }

  /// Whether every term steps from row to row along `axis` alone, which has `inside` points for each row.
  bool steps_by_rows(std::size_t axis, std::int64_t inside) const {
    return std::ranges::all_of(terms_, [&](const Term& term) {
      const View& view = term.columns;
      const std::int64_t columns = value(term.of->product.shape[2]);
      std::int64_t lowest = value(view.offset);
      std::int64_t highest = lowest;
      for (std::size_t other = 0; other < view.shape.size(); ++other) {
        const std::int64_t span =
            ((other == axis ? inside : value(view.shape[other])) - 1) * value(view.strides[other]);
        (span < 0 ? lowest : highest) += span;
      }
      return view.shape[axis] != 1 && value(view.strides[axis]) * inside == columns && lowest >= 0 &&
             highest < columns;
    });
  }

  /// Splits the epilogue's space into rows, and points that are alike in every row.
  bool find_row_axis() {
    point_extents_ = evaluate(epilogue_.outer, block_.symbols);
    row_step_ = 1;
    for (std::size_t axis = point_extents_.size(); rows_ > 1 && axis-- > 0;
         row_step_ *= point_extents_[axis]) {
      if (point_extents_[axis] % rows_ == 0 && steps_by_rows(axis, point_extents_[axis] / rows_)) {
        point_extents_[axis] /= rows_;
        row_step_ *= point_extents_[axis];
        return true;
      }
    }
    return rows_ == 1;
  }

  bool take_if_independent(const Accesses& more) {
    const bool independent = !conflict(job_.accesses, more);
    if (independent) {
      add_to(job_.accesses, more);
    }
    return independent;
  }

  bool choose_layout() {
    by_rows_ = products_[0].right.strides[1] == 1;
    const std::int64_t terms = std::ssize(terms_);
    layout_ = by_rows_ ? along_rows(depth_ / lanes(), points_, terms, target_)
                       : along_columns(depth_, lanes(), points_, target_);
    const auto moves_in_chunks = [&](const Term& term) {
      return is_flat_in(epilogue_, term.columns) && value(term.columns.offset) % lanes() == 0 &&
             points_ % lanes() == 0;
    };
    return layout_.turns * terms <= kMostChunks && (by_rows_ || std::ranges::all_of(terms_, moves_in_chunks));
  }

  /// The epilogue's operand that stores the whole of `buffer` in order, if that is all that it does with it.
  std::optional<std::size_t> kept_operand(BufferId buffer) const {
    const auto found = std::ranges::find(epilogue_.operands, buffer, &View::buffer);
    const auto index = static_cast<std::size_t>(found - epilogue_.operands.begin());
    const bool kept = std::ranges::count(epilogue_.operands, buffer, &View::buffer) == 1 &&
                      !use_of(epilogue_, index).loaded && is_flat_in(epilogue_, *found) &&
                      value(found->offset) == 0 && block_.buffers[buffer].type == type_ &&
                      block_.buffers[buffer].storage != BufferClass::State;
    return kept ? std::optional(index) : std::nullopt;
  }

  /// Takes a kernel that reads one run of what the epilogue stores. Each point's thread runs it next.
  bool take_follower(const Command& command) {
    const auto* kernel = std::get_if<Kernel>(&command.operation);
    if (kernel == nullptr || !kernel->inner.empty() || job_.faults || can_fault(*kernel) ||
        schedule_kernel(*kernel, block_, target_.limits).wide_index) {
      return false;
    }
    const auto read = std::ranges::find_if(
        kernel->operands, [&](const View& view) { return kept_operand(view.buffer).has_value(); });
    const std::int64_t count = value(product_of(kernel->outer));
    if (read == kernel->operands.end() ||
        std::ranges::count(kernel->operands, read->buffer, &View::buffer) > 1 ||
        !is_flat_in(*kernel, *read) || count == 0 || value(read->offset) + count > points_ * rows_) {
      return false;
    }
    Accesses own = command.accesses;
    std::erase(own.reads, read->buffer);
    if (!take_if_independent(own)) {
      return false;
    }
    followers_.emplace_back(kernel, read - kernel->operands.begin());
    return true;
  }

  bool take_prologue(const Kernel& kernel, bool stores) {
    const View& left = products_[0].left;
    const auto stored = std::ranges::find(kernel.operands, left.buffer, &View::buffer);
    Sizes shape = kernel.outer;
    shape.insert(shape.end(), kernel.inner.begin(), kernel.inner.end());
    const Accesses own = accesses_of(kernel);
    const bool fits =
        std::ranges::count(kernel.operands, left.buffer, &View::buffer) == 1 &&
        accesses(kernel, Opcode::Store, left.buffer) && value(product_of(kernel.outer)) == 1 &&
        value(product_of(kernel.inner)) == depth_ && is_flat(*stored, shape, block_.symbols) &&
        value(stored->offset) == 0 && value(left.offset) == 0 && !can_fault(kernel) &&
        block_.buffers[left.buffer].storage != BufferClass::State &&
        depth_ * bytes_of(type_) <= kMostStaged && !conflict({own.reads, {}}, {{}, own.writes}) &&
        !accesses(epilogue_, Opcode::Load, left.buffer) && followers_avoid(left.buffer) &&
        std::ranges::count(products_, left.buffer, [](auto& each) { return each.right.buffer; }) == 0 &&
        sums_in_the_same_order(kernel);
    std::erase(job_.accesses.reads, left.buffer);
    if (!fits || conflict(job_.accesses, own)) {
      return false;
    }
    add_to(job_.accesses, stores ? own : Accesses{own.reads, {}});
    return true;
  }

  /// In a block of this subkernel, as in a launch of its own.
  bool sums_in_the_same_order(const Kernel& kernel) const {
    const KernelSchedule alone = schedule_kernel(kernel, block_, target_.limits);
    return alone.along_rows && alone.splits == 1 && !alone.wide_index &&
           (alone.row_threads == kVectorThreads ||
            (alone.row_threads < kVectorThreads && alone.row_threads * alone.vector >= depth_));
  }

  bool followers_avoid(BufferId buffer) const {
    return std::ranges::none_of(
        followers_, [&](const auto& each) { return accesses(*each.first, Opcode::Load, buffer); });
  }

  Subkernel vector_subkernel(const Kernel* prologue, bool stores) {
    writer_.constants({{"kPitch", by_rows_ ? 0 : value(products_[0].right.strides[1])},
                       {"kTeam", layout_.team},
                       {"kTurns", layout_.turns},
                       {"kEach", layout_.each},
                       {"kSplits", layout_.splits},
                       {"kShares", layout_.shares},
                       {"kBlockPoints", layout_.block_points}});
    write_vector(prologue, stores);
    Subkernel subkernel =
        writer_.finish(device_source("gemv.cuh"),
                       divide_rounding_up(points_, layout_.block_points) * layout_.splits, kVectorThreads);
    subkernel.cluster = static_cast<int>(layout_.splits);
    // Subkernels that share a prologue take as much memory as each other, so that they can share a launch.
    subkernel.shared = std::max<Bytes>(std::ssize(terms_) * layout_.shares * layout_.block_points * 4, 4096) +
                       (prologue != nullptr ? depth_ * bytes_of(type_) : 0);
    return subkernel;
  }

  void write_rows() {
    const View& left = products_[0].left;
    writer_.constants({{"kRowStep", row_step_}});
    writer_.define("i32 rows(const u64* args)", fmt::format("return {};", writer_.number(left.shape[1])));
    const std::string start = writer_.pointer(left);
    writer_.define(
        "const Stored* input_row(const u64* args, i64 row)",
        fmt::format("return {} + row * {};", start, writer_.argument("i64", value(left.strides[1]))));
    writer_.add(device_source("mma.cuh"));
  }

  Subkernel pipelined_subkernel(const Kernel* prologue, bool stores) {
    write_rows();
    write_vector(prologue, stores);
    return pipeline_->subkernel(writer_, points_, mirror());
  }

  Subkernel skinny_subkernel() {
    constexpr std::int64_t kRingRegisters = 96;
    const std::int64_t row_tiles = divide_rounding_up(rows_, 8);
    writer_.constants(
        {{"kRowTiles", row_tiles},
         {"kAhead", std::max<std::int64_t>(kRingRegisters / (16 * std::ssize(terms_) + 8 * row_tiles), 1)}});
    write_rows();
    Subkernel subkernel = writer_.finish(device_source("skinny_gemm.cuh"),
                                         divide_rounding_up(points_, kSkinnyPoints), kVectorThreads);
    // The same for any count of terms, so that subkernels can share a launch.
    subkernel.shared =
        static_cast<Bytes>(kMostTerms) * (kVectorThreads / 32) * row_tiles * 8 * kSkinnyPoints * 4;
    return subkernel;
  }

  void write_weights() {
    std::string body;
    for (int number = 0; const Term& term : terms_) {
      std::string column = std::to_string(value(term.columns.offset));
      std::int64_t inside = 1;
      for (std::size_t axis = epilogue_.outer.size(); axis-- > 0; inside *= point_extents_[axis]) {
        if (value(term.columns.shape[axis]) != 1 && point_extents_[axis] != 1) {
          column += fmt::format(" + (i32)((u32)point / {} % {}) * {}", inside, point_extents_[axis],
                                value(term.columns.strides[axis]));
        }
      }
      body +=
          fmt::format("if (term == {}) return {};\n  ", number++, term.of->start_of(column, writer_, block_));
    }
    writer_.define(fmt::format("const {}* weights(const u64* args, int term, i32 point)",
                               kind_ == ProductKind::Quantized ? "u32" : "Stored"),
                   body + "return nullptr;");
  }

  void write_vector(const Kernel* prologue, bool stores) {
    constexpr std::string_view kHeading =
        "const Stored* vector_of(const u64* args, i32 group, Stored* staging)";
    const View& left = products_[0].left;
    if (prologue == nullptr) {
      writer_.define(kHeading, fmt::format("return {};", writer_.pointer(left)));
      return;
    }
    KernelSchedule schedule = schedule_kernel(*prologue, block_, target_.limits);
    const std::int64_t visits = divide_rounding_up(depth_, std::int64_t{schedule.vector} * kVectorThreads);
    schedule.row_threads = kVectorThreads;
    schedule.group_rows = 1;
    schedule.splits = 1;
    schedule.cached = visits <= 2 && !KernelAnalysis(*prologue).has_limit() ? static_cast<int>(visits) : 0;
    const std::string makes = writer_.argument({KernelParameter::Kind::Number, stores ? 1 : 0});
    std::vector<std::string> stand_ins(prologue->operands.size());
    for (std::size_t index = 0; index < stand_ins.size(); ++index) {
      const BufferId buffer = prologue->operands[index].buffer;
      if (use_of(*prologue, index).stored) {
        stand_ins[index] = fmt::format("Repeated<{}, {}>{{group == 0 && {} != 0, {}{}}}",
                                       writer_.stored_type(buffer), buffer == left.buffer, makes,
                                       writer_.pointer(buffer), buffer == left.buffer ? ", staging" : "");
      }
    }
    const std::string call = writer_.call(*prologue, schedule, "0, threadIdx.x", stand_ins);
    writer_.define(kHeading, call + "\n  __syncthreads();\n  return staging;");
  }

  std::string call_at(const Kernel& kernel, const std::string& point,
                      const std::vector<std::string>& stand_ins) {
    return writer_.call(kernel, one_point_each(kernel), point + ", 0", stand_ins);
  }

  void write_finish() {
    std::string body;
    if (!products_[0].epilogue) {
      body += fmt::format("narrow({}[point], dots[0]);\n  ", writer_.pointer(products_[0].product));
    }
    std::vector<std::string> stand_ins(epilogue_.operands.size());
    std::string following;
    for (const auto& [kernel, operand] : followers_) {
      const View& read = kernel->operands[operand];
      const std::size_t kept = kept_operand(read.buffer).value_or(0);
      if (stand_ins[kept].empty()) {
        body += fmt::format("Registers<Stored, 1> kept{};\n  ", kept);
        stand_ins[kept] =
            fmt::format("Kept<Stored>{{{} + point, kept{}}}", writer_.pointer(read.buffer), kept);
      }
      std::vector<std::string> own(kernel->operands.size());
      own[operand] = fmt::format("kept{}", kept);
      // The kernel itself returns past its last point.
      following += fmt::format("\n  if (point >= {}) {}", value(read.offset),
                               call_at(*kernel, fmt::format("point - {}", value(read.offset)), own));
    }
    if (products_.back().epilogue) {
      for (int number = 0; const Term& term : terms_) {
        stand_ins[term.operand] = fmt::format("in_register<Stored>(dots[{}])", number++);
      }
      body += call_at(epilogue_, "point", stand_ins);
    }
    writer_.define("void finish(const u64* args, i32 point, const f32 (&dots)[kTerms])", body + following);
  }

  const Request& request_;
  ProductKind kind_;
  std::span<const Command> commands_;
  const Block& block_;
  const Target& target_;
  SubkernelWriter writer_;
  VectorJob job_;
  bool has_prologue_ = false;
  std::vector<FewRowProduct> products_;
  Kernel epilogue_;
  std::vector<Term> terms_;
  /// Each with the operand that it takes from the epilogue.
  std::vector<std::pair<const Kernel*, std::size_t>> followers_;
  DType type_ = DType::F32;
  std::int64_t depth_ = 0;
  std::int64_t rows_ = 1;
  /// The epilogue's points for one row, their extents, and how far apart it counts the rows.
  std::int64_t points_ = 0;
  Shape point_extents_;
  std::int64_t row_step_ = 1;
  bool by_rows_ = true;
  VectorLayout layout_;
  std::optional<GemmPipeline> pipeline_;
};

/// A kernel is taken as the prologue of every product after it that reads its result.
Proposal plan_vector_jobs(const Request& request, ProductKind kind) {
  const auto* prologue = request.as<Kernel>();
  if (prologue == nullptr) {
    if (const OrDeclined<FewRowProduct> product = FewRowProduct::at(request, 0, kind); !product) {
      return product.declined();
    }
  }
  Plan plan;
  plan.commands = prologue != nullptr ? 1 : 0;
  while (plan.launches.empty() || prologue != nullptr) {
    std::optional<VectorJob> job =
        VectorJobMaker(request, kind).make(plan.commands, prologue, plan.launches.empty());
    if (!job) {
      break;
    }
    plan.launches.push_back({.work = std::vector{std::move(job->subkernel)},
                             .accesses = job->accesses,
                             .faults = job->faults,
                             .command = job->product});
    plan.commands = job->end;
    plan.fuses_epilogue =
        request.as<Matmul>() != nullptr && request.as<Matmul>()->epilogue && job->fuses_epilogue;
  }
  if (plan.launches.empty()) {
    return prologue != nullptr ? Declined()
           : kind != ProductKind::Plain
               ? decline("two stages do not fit in shared memory")
               : decline("the depth is too great for a thread's registers, or the epilogue cannot be fused");
  }
  plan.batch_invariant = kind != ProductKind::Plain;
  return plan;
}

}  // namespace

Proposal propose_quantized_gemm(const Request& request) {
  return plan_vector_jobs(request, ProductKind::Quantized);
}

Proposal propose_batch_invariant_gemm(const Request& request) {
  return request.block.batch_invariant ? plan_vector_jobs(request, ProductKind::BatchInvariant) : Declined();
}

Proposal propose_gemv(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  // A prologue would take the product from the kernel whose order of sums is asked for.
  const bool applies =
      matmul != nullptr ? rows_of(*matmul, request.block) == 1 : !request.block.batch_invariant;
  return applies ? plan_vector_jobs(request, ProductKind::Plain) : Declined();
}

Proposal propose_skinny_gemm(const Request& request) {
  const auto* matmul = request.as<Matmul>();
  return matmul != nullptr && rows_of(*matmul, request.block) > 1
             ? plan_vector_jobs(request, ProductKind::Plain)
             : Declined();
}

}  // namespace tape::cuda

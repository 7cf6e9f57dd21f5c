#include "ops/cuda/kernels/fused_epilogue.h"

#include <algorithm>
#include <numeric>

#include "ops/codegen/dependencies.h"

namespace tape::cuda {
namespace {

/// Writes the device's Fetched and fetch(), and gives the call of the epilogue.
class EpilogueWriter {
 public:
  EpilogueWriter(SubkernelWriter& writer, const Block& block, const View& product, std::int64_t columns,
                 Bytes room)
      : writer_(writer), block_(block), product_(product), columns_(columns), room_(room) {}

  std::string write(const Kernel* kernel, KernelSchedule schedule, std::int64_t visits) {
    std::string call;
    if (kernel != nullptr) {
      std::vector<std::string> stand_ins;
      for (std::size_t index = 0; index < kernel->operands.size(); ++index) {
        if (kernel->operands[index].buffer == product_.buffer) {
          schedule.vector_access[index] = schedule.vector > 1;
          stand_ins.emplace_back("product");
        } else {
          const bool moves_whole = schedule.vector == 1 || schedule.vector_access[index];
          stand_ins.push_back(moves_whole ? stand_in(*kernel, index, schedule.vector, visits) : "");
        }
      }
      call = writer_.call(*kernel, schedule, "(u32)flat / kLanes, 0", stand_ins);
    }
    writer_.add(fmt::format("struct Fetched {{{} }};\n", fields_));
    writer_.define("void fetch(const u64* args, Fetched& fetched, int visit, i32 flat, i32 column)",
                   fetches_);
    return call;
  }

 private:
  /// Whether it has one element for each column of the product.
  bool is_row(const Kernel& kernel, const View& operand) const {
    Sizes shape(kernel.outer.size(), 1);
    std::int64_t count = 1;
    for (std::size_t axis = shape.size(); count < columns_ && axis-- > 0;) {
      shape[axis] = kernel.outer[axis];
      count *= shape[axis].evaluate(block_.symbols);
    }
    return count == columns_ && is_flat(operand, shape, block_.symbols);
  }

  std::string stand_in(const Kernel& kernel, std::size_t index, int lanes, std::int64_t visits) {
    const View& operand = kernel.operands[index];
    const DType type = block_.buffers[operand.buffer].type;
    const std::string_view stored = writer_.stored_type(operand.buffer);
    const bool flat = is_flat(operand, kernel.outer, block_.symbols);
    const Bytes bytes = bytes_of(type) * lanes * (flat ? visits : 1);
    if (!use_of(kernel, index).stored && is_float(type) && (flat || is_row(kernel, operand)) &&
        bytes <= room_) {
      room_ -= bytes;
      fields_ += fmt::format(" Registers<{}, kLanes> operand{}[{}];", stored, index, flat ? visits : 1);
      fetches_ += fmt::format("{}fetched.operand{}[visit].read({} + {});\n  ", flat ? "" : "if (visit == 0) ",
                              index, writer_.pointer(operand), flat ? "flat" : "column");
      return fmt::format("fetched.operand{}[{}]", index, flat ? "visit" : "0");
    }
    return flat ? fmt::format("At<{}>{{{} + flat}}", stored, writer_.pointer(operand)) : "";
  }

  SubkernelWriter& writer_;
  const Block& block_;
  const View& product_;
  std::int64_t columns_;
  Bytes room_;
  std::string fields_;
  std::string fetches_;
};

}  // namespace

FusedEpilogue::FusedEpilogue(const Request& request, View result, std::int64_t columns,
                             std::vector<BufferId> inputs, const Kernel* offered, bool is_read_later)
    : request_(request),
      result_(std::move(result)),
      columns_(columns),
      inputs_(std::move(inputs)),
      kernel_(offered != nullptr && can_fuse(*offered) ? offered : nullptr),
      stores_result_(is_read_later || kernel_ == nullptr) {
  schedule_.vector = static_cast<int>(std::gcd(columns, 8));
  if (kernel_ != nullptr) {
    const int most = schedule_.vector;
    schedule_ = schedule_kernel(*kernel_, request.block, request.target.limits);
    schedule_.vector = std::min(schedule_.vector, most);
    schedule_.group_rows = 1;
    schedule_.tile.reset();
  }
}

bool FusedEpilogue::can_fuse(const Kernel& kernel) const {
  const auto reads_in_step = [&](const View& operand) {
    return operand.buffer != result_.buffer ||
           (is_flat(operand, kernel.outer, request_.block.symbols) && operand.offset == result_.offset);
  };
  Accesses own{inputs_, {}};
  own.reads.push_back(result_.buffer);
  const bool is_element_wise = kernel.inner.empty() && request_.value(product_of(kernel.outer)) ==
                                                           request_.value(product_of(result_.shape));
  return is_element_wise && std::ranges::all_of(kernel.operands, reads_in_step) &&
         !conflict(own, accesses_of(kernel)) &&
         !schedule_kernel(kernel, request_.block, request_.target.limits).wide_index;
}

void FusedEpilogue::write(SubkernelWriter& writer, int lanes, std::int64_t visits, Bytes room) const {
  KernelSchedule schedule = schedule_;
  schedule.vector = lanes;
  if (lanes == 1) {
    schedule.vector_access.assign(schedule.vector_access.size(), false);
  }
  writer.constants({{"kLanes", lanes}, {"kVisits", visits}});
  std::string finish =
      EpilogueWriter(writer, request_.block, result_, columns_, room).write(kernel_, schedule, visits);
  finish += stores_result_ ? fmt::format("\n  product.write({} + flat);", writer.pointer(result_)) : "";
  writer.define(
      "void finish(const u64* args, const Fetched& fetched, int visit, i32 flat, const Registers<Stored, "
      "kLanes>& product)",
      finish);
}

Plan FusedEpilogue::plan(Subkernel subkernel) const {
  Accesses all = fuses() ? accesses_of(*kernel_) : Accesses();
  std::erase(all.reads, result_.buffer);
  add_to(all, {inputs_, stores_result_ ? std::vector{result_.buffer} : std::vector<BufferId>()});
  return Plan({std::vector{std::move(subkernel)}, all, fuses() && can_fault(*kernel_)}, fuses());
}

}  // namespace tape::cuda

#include "ops/cuda/planning/step_plan.h"

#include <algorithm>
#include <set>

#include "ops/codegen/fallbacks.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/cuda/kernels/attention/attention.h"
#include "ops/cuda/kernels/gemm/tiled_product.h"
#include "ops/cuda/kernels/gemv/matrix_vector.h"
#include "ops/cuda/kernels/kernel_launcher.h"
#include "ops/definitions/op_definition.h"

namespace tape::cuda {
namespace {

/// How many commands may lie between a product and an epilogue that the tape does not give it.
constexpr std::size_t kEpilogueReach = 8;

class StepPlanner {
 public:
  StepPlanner(const Block& block, const Target& target, const Libraries& libraries, bool in_graph)
      : block_(block), target_(target), libraries_(libraries), steps_(block, target, in_graph) {
    for (std::uint32_t number = 0; number < block.commands.size(); ++number) {
      Operation operation = block.commands[number].operation;
      if (auto* matmul = std::get_if<Matmul>(&operation); matmul != nullptr && matmul->prologue) {
        commands_.push_back(Command::of(std::move(*matmul->prologue)));
        numbers_.push_back(number);
        matmul->prologue.reset();
      }
      commands_.push_back(Command::of(std::move(operation)));
      numbers_.push_back(number);
    }
  }

  PlannedSteps run() {
    pair_products();
    for (std::size_t next = 0; next < commands_.size();) {
      const auto paired = product_of_.lower_bound(next);
      const std::size_t end = paired == product_of_.end() ? commands_.size() : paired->first;
      std::vector<VectorJob> jobs =
          vector_jobs(std::span(commands_).subspan(next, end - next), block_, target_);
      for (VectorJob& job : jobs) {
        steps_.add(std::move(job.part), {job.accesses, job.faults, numbers_[next + job.product]});
      }
      if (jobs.empty()) {
        add(next);
      }
      next += jobs.empty() ? 1 : jobs.back().end;
    }
    return steps_.finish();
  }

 private:
  /// A convolution, or a large matmul that has no epilogue because several commands read it.
  std::optional<TiledProduct> unpaired_product_at(std::size_t index) const {
    if (const auto* matmul = std::get_if<Matmul>(&commands_[index].operation)) {
      return matmul->epilogue ? std::nullopt : TiledProduct::large(*matmul, block_, target_);
    }
    const auto* composite = std::get_if<Composite>(&commands_[index].operation);
    return composite != nullptr ? TiledProduct::of(*composite, block_, target_) : std::nullopt;
  }

  /// Such a product waits for the first command that must follow it, if that can be its epilogue.
  void pair_products() {
    for (std::size_t index = 0; index < commands_.size(); ++index) {
      const std::optional<TiledProduct> tiled = unpaired_product_at(index);
      const std::size_t end = tiled ? std::min(commands_.size(), index + kEpilogueReach) : 0;
      std::size_t later = index + 1;
      while (later < end && !conflict(commands_[index].accesses, commands_[later].accesses)) {
        ++later;
      }
      const auto* kernel = later < end ? std::get_if<Kernel>(&commands_[later].operation) : nullptr;
      if (kernel != nullptr && accesses(*kernel, Opcode::Load, tiled->product().buffer) &&
          tiled->can_take(*kernel)) {
        product_of_[later] = index;
      }
    }
    for (const auto& entry : product_of_) {
      waiting_.insert(entry.second);
    }
  }

  void add(std::size_t index) {
    if (waiting_.contains(index)) {
      return;
    }
    const Command& command = commands_[index];
    number_ = numbers_[index];
    std::visit(Overloaded{[&](const Kernel& kernel) { add_kernel_or_epilogue(kernel, index); },
                          [&](const Matmul& matmul) { add_matmul(matmul); },
                          [&](const Composite& composite) { add_composite(composite, index); },
                          [&](const Call& call) {
                            steps_.add(libraries_.call(call), {command.accesses, false, number_});
                          },
                          [](const auto&) { fail(ErrorCode::Internal, "a block holds a branch or a loop"); }},
               command.operation);
  }

  void add_kernel_or_epilogue(const Kernel& kernel, std::size_t index) {
    const auto paired = product_of_.find(index);
    const std::optional<TiledProduct> tiled =
        paired != product_of_.end() ? unpaired_product_at(paired->second) : std::nullopt;
    if (!tiled) {
      add_kernel(kernel);
      return;
    }
    const BufferId product = tiled->product().buffer;
    number_ = numbers_[paired->second];
    add_tiled(*tiled, &kernel,
              block_.buffers[product].storage != BufferClass::Temporary || product >= block_.uses.size() ||
                  block_.uses[product] > 2);
  }

  void add_kernel(const Kernel& kernel) {
    const Work work{
        .accesses = accesses_of(kernel), .faults = can_fault(kernel), .command = number_, .streams = true};
    // A large kernel gains more from knowing that nothing writes its inputs while it runs.
    if (std::optional<Part> part =
            is_small(work.accesses, block_) ? kernel_part(kernel, block_, target_) : std::nullopt) {
      steps_.add(std::move(*part), work);
    } else {
      steps_.add(std::make_unique<KernelLauncher>(kernel, block_, target_.limits), work);
    }
  }

  void add_tiled(const TiledProduct& tiled, const Kernel* epilogue, bool stores_product) {
    steps_.add(tiled.part(epilogue, stores_product), {tiled.accesses(epilogue, stores_product),
                                                      epilogue != nullptr && can_fault(*epilogue), number_});
  }

  void add_composite(const Composite& composite, std::size_t index) {
    const Work work{commands_[index].accesses, false, number_, is_collective(composite)};
    if (const std::optional<TiledProduct> tiled = unpaired_product_at(index)) {
      add_tiled(*tiled, nullptr, true);
    } else if (std::optional<Part> part = attention_part(composite, block_, target_)) {
      steps_.add(std::move(*part), work);
    } else {
      steps_.add(libraries_.composite(composite), work);
    }
  }

  bool add_folded(const Matmul& matmul) {
    const std::optional<LibraryEpilogue> epilogue = match_epilogue(matmul, block_);
    std::unique_ptr<Launcher> launcher = epilogue ? libraries_.product(matmul, *epilogue) : nullptr;
    if (!launcher) {
      return false;
    }
    Accesses accesses = accesses_of(matmul);
    std::erase(accesses.reads, matmul.product.buffer);
    std::erase(accesses.writes, matmul.product.buffer);
    steps_.add(std::move(launcher), {accesses, false, number_});
    return true;
  }

  void add_matmul(const Matmul& matmul) {
    const std::optional<TiledProduct> tiled = TiledProduct::of(matmul, block_, target_);
    if (tiled && matmul.epilogue && tiled->can_take(*matmul.epilogue)) {
      add_tiled(*tiled, &*matmul.epilogue, false);
      return;
    }
    const std::optional<TiledProduct> large = TiledProduct::large(matmul, block_, target_);
    if (tiled) {
      add_tiled(*tiled, nullptr, true);
    } else if (add_folded(matmul)) {
      return;
    } else if (large) {
      add_tiled(*large, matmul.epilogue ? &*matmul.epilogue : nullptr, !matmul.epilogue);
      return;
    } else if (std::unique_ptr<Launcher> launcher = libraries_.product(matmul, {matmul.product})) {
      steps_.add(std::move(launcher),
                 {accesses_of(Matmul{matmul.left, matmul.right, matmul.product}), false, number_});
    } else {
      add_kernel(product_as_kernel(matmul, block_.buffers[matmul.product.buffer].type));
    }
    if (matmul.epilogue) {
      add_kernel(*matmul.epilogue);
    }
  }

  const Block& block_;
  const Target& target_;
  const Libraries& libraries_;
  StepList steps_;
  /// The block's commands with prologues set apart, and the number that each has there.
  Commands commands_;
  std::vector<std::uint32_t> numbers_;
  std::uint32_t number_ = 0;
  /// By its epilogue.
  std::map<std::size_t, std::size_t> product_of_;
  std::set<std::size_t> waiting_;
};

}  // namespace

bool is_generated(const Composite& composite, const Block& block, const Target& target) {
  return TiledProduct::of(composite, block, target) || attention_part(composite, block, target);
}

PlannedSteps plan_steps(const Block& block, const Target& target, const Libraries& libraries, bool in_graph) {
  return StepPlanner(block, target, libraries, in_graph).run();
}

}  // namespace tape::cuda

// Runs the functions of a tape that was compiled from models/serve.tl. This is all that the scheduler knows
// of a model.
//
// A row's bits must not depend on how many rows a step has. The CPU's routines promise that, and so do CUDA's
// batch-invariant kernels, if they cover the model. A step then has only as many rows as it needs, rounded up
// to one of a few sizes for which plans are kept. Otherwise every step has the same number of rows.
#pragma once

#include "vm/generation/page_pool.h"
#include "vm/running/program.h"

namespace tape {

/// In each field, 0 is the default.
struct SchedulerOptions {
  std::int64_t cache_tokens = 0;
  std::int64_t step_tokens = 0;
  std::int64_t running = 0;
};

/// Consecutive tokens of one sequence.
struct SequencePiece {
  std::span<const TokenId> tokens;
  std::int64_t position;
  std::span<const PageId> pages;
};

struct LogitPenalty {
  TokenId token;
  float factor;
  float term;
};

struct DrawRequest {
  /// Among the tokens of the last forward step.
  std::int64_t row;
  Sampling sampling;
  /// The number of tokens that the request has drawn before.
  std::int64_t draws;
  std::vector<LogitPenalty> penalties;
  std::int64_t top_logprobs;
};

class ServedModel {
 public:
  ServedModel(Engine& engine, std::shared_ptr<Program> program, const SchedulerOptions& options);

  const ServingLimits& limits() const { return limits_; }

  /// These two only start their work.
  void copy_page(PageId from, PageId to);
  void forward(std::span<const SequencePiece> pieces);
  /// Waits for all work, even if there is nothing to draw.
  std::vector<DrawnToken> draw(std::span<const DrawRequest> requests);

 private:
  const Size& extent(std::string_view name, std::size_t axis) const;
  bool allows_any_rows(std::string_view function) const;
  void read_limits(const SchedulerOptions& options);
  std::int64_t rows_for(std::int64_t count, std::int64_t most) const;
  void write_pages(std::int64_t row, std::span<const PageId> pages);
  void write_penalties(std::span<const DrawRequest> requests);
  void launch(std::string_view function);

  template <typename Element>
  void write(std::string_view name, DType type, const Shape& shape, const std::vector<Element>& elements);
  template <typename Element>
  std::vector<Element> read(std::string_view name, DType type, std::optional<std::int64_t> count = {});

  Engine& engine_;
  std::shared_ptr<Program> program_;
  bool has_fixed_rows_ = true;
  ServingLimits limits_;
  Shape table_shape_;
  /// What the device's page table holds, for as long as it is this memory.
  std::vector<PageId> table_;
  std::weak_ptr<Memory> table_memory_;
  std::int64_t most_penalties_ = 0;
  /// There are more sizes than a program keeps plans for.
  std::map<std::pair<FunctionId, SymbolValues>, std::shared_ptr<Plan>> plans_;
  std::uint64_t plans_version_ = 0;
};

}  // namespace tape

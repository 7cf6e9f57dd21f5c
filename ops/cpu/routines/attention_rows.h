// What attention and its gradient share. A key head's rows are its queries, each with the query heads that
// share that key head, so the keys and values are read once for all of those.
#pragma once

#include "ops/cpu/routines/strided_operand.h"
#include "ops/definitions/composites/layers/attention.h"

namespace tape::cpu {

class AttentionRows {
 public:
  /// Consecutive rows of one key head.
  struct Block {
    Index batch;
    Index key_head;
    Index first;
    Index count;
  };

  struct Keys {
    Index begin;
    Index end;
  };

  AttentionRows(const Composite& composite, const Request& request)
      : loops(*request.vectors),
        settings(AttentionSettings::of(composite)),
        queries(request, composite.inputs[0]),
        keys(request, composite.inputs[1]),
        values(request, composite.inputs[2]),
        group_(queries.shape[2] / keys.shape[2]),
        store_(request.math.store(queries.type)) {
    const auto optional = [&](std::optional<std::size_t> input) {
      return input ? std::optional(StridedOperand(request, composite.inputs[*input])) : std::nullopt;
    };
    bias_ = optional(settings.bias);
    lengths_ = optional(settings.lengths);
    noise_ = optional(settings.noise);
  }

  /// Declines without a reason unless the request is for this op.
  static OrDeclined<AttentionRows> of(const Request& request, std::string_view name) {
    const Composite* composite = request.composite(name);
    if (composite == nullptr) {
      return Declined();
    }
    if (auto unmet = request.lacks_vectors(composite->inputs[0])) {
      return *unmet;
    }
    if (auto unmet = first_unmet({
            {!has_empty_view(*composite, request), "a tensor is empty"},
            {request.shape_of(composite->inputs[1])[1] < Index{1} << 30, "there are 2^30 keys or more"},
        })) {
      return *unmet;
    }
    return AttentionRows(*composite, request);
  }

  /// Key heads in the whole batch, and the rows of each.
  Index heads() const { return keys.shape[0] * keys.shape[2]; }
  Index rows() const { return queries.shape[1] * group_; }
  Index slots() const { return keys.shape[1]; }
  Index query_of(const Block& block, Index row) const { return (block.first + row) / group_; }
  Index head_of(const Block& block, Index row) const {
    return block.key_head * group_ + (block.first + row) % group_;
  }

  Block block(Index head, Index number, Index size) const {
    return {head / keys.shape[2], head % keys.shape[2], number * size,
            std::min(size, rows() - number * size)};
  }

  Keys seen_by(const RunContext& context, const Block& block, Index row) const {
    const Index valid =
        lengths_ ? *reinterpret_cast<const std::int32_t*>(lengths_->at(context, block.batch)) : slots();
    const Index own = query_of(block, row) + 1;
    const Index end = !settings.causal ? valid : lengths_ ? valid - queries.shape[1] + own : own;
    return {std::clamp<Index>(settings.window > 0 ? end - settings.window : 0, 0, slots()),
            std::clamp<Index>(end, 0, slots())};
  }

  /// What any of the rows sees.
  Keys seen_by(const RunContext& context, const Block& block) const {
    return {seen_by(context, block, 0).begin, seen_by(context, block, block.count - 1).end};
  }

  /// Between dense f32 rows and a tensor that is laid out as the queries are.
  void load(const RunContext& context, const Block& block, const StridedOperand& from, float* to) const {
    for (Index row = 0; row < block.count; ++row) {
      from.load(to + row * from.shape[3],
                from.at(context, block.batch, query_of(block, row), head_of(block, row)), {from.shape[3]});
    }
  }
  void store(const RunContext& context, const Block& block, const StridedOperand& to,
             const float* from) const {
    for (Index row = 0; row < block.count; ++row) {
      store_(to.at(context, block.batch, query_of(block, row), head_of(block, row)), from + row * to.shape[3],
             {to.shape[3]});
    }
  }

  /// The keys or the values from `first` on, as [slots, size] or as its transpose.
  static RightOperand slots_of(const RunContext& context, const Block& block, const StridedOperand& cache,
                               Index first, bool transposed) {
    return {cache.at(context, block.batch, first, block.key_head), cache.type,
            transposed ? 1 : cache.strides[1], transposed ? cache.strides[1] : 1};
  }

  /// Replaces a row's products with the `held` keys by their exponentials. `spare` has room for as many.
  float exponentiate(const RunContext& context, const Block& block, Index row, float* products, Keys held,
                     float* spare, RunningSoftmax& softmax) const {
    const Index count = held.end - held.begin;
    if (bias_) {
      bias_->load(spare,
                  bias_->at(context, block.batch, head_of(block, row), query_of(block, row), held.begin),
                  {count, bias_->strides[3]});
    }
    const Keys seen = seen_by(context, block, row);
    return loops.exponentiate({products, count, std::clamp<Index>(seen.begin - held.begin, 0, count),
                               std::clamp<Index>(seen.end - held.begin, 0, count),
                               static_cast<float>(settings.scale), bias_ ? spare : nullptr},
                              softmax);
  }

  void drop(const RunContext& context, const Block& block, Index row, float* shares, Keys held) const {
    if (noise_) {
      const std::byte* noise = noise_->at(context, block.batch, head_of(block, row), query_of(block, row));
      loops.drop(shares, held.begin, held.end - held.begin, *reinterpret_cast<const std::uint32_t*>(noise),
                 settings.drop_below(), static_cast<float>(1 / (1 - settings.dropout)));
    }
  }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  const VectorLoops& loops;
  AttentionSettings settings;
  StridedOperand queries;
  StridedOperand keys;
  StridedOperand values;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  Index group_;
  TileMath::Move store_;
  std::optional<StridedOperand> bias_;
  std::optional<StridedOperand> lengths_;
  std::optional<StridedOperand> noise_;
};

}  // namespace tape::cpu

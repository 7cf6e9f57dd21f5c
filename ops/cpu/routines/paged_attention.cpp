// Paged attention, as an online softmax over slices of the keys. A task takes one key head, and a tile of
// consecutive tokens of one sequence, whose query heads are the rows of two products. Slices lie at fixed
// positions and each is copied out of its pages, so neither the tile nor the pages change a token's bits.
#include "ops/definitions/composites/layers/paged_attention.h"

#include <cmath>
#include <cstdlib>

#include "ops/cpu/routine.h"

namespace tape::cpu {
namespace {

template <typename Stored>
class PagedAttentionRoutine final : public Routine {
 public:
  PagedAttentionRoutine(const Composite& composite, const Request& request)
      : loops_(*request.vectors),
        settings_(PagedAttentionSettings::of(composite.attributes)),
        type_(request.type_of(composite.inputs[0])),
        queries_(request.shape_of(composite.inputs[0])),
        values_(request.shape_of(composite.inputs[2])),
        table_(request.shape_of(composite.inputs[3])),
        group_(queries_[1] / values_[0]),
        result_(request.dense(composite.outputs[0])) {
    std::ranges::transform(composite.inputs, std::back_inserter(inputs_),
                           [&](const View& view) { return request.dense(view); });
    const std::int64_t rows = std::min(kTileTokens, queries_[0]) * group_;
    query_part_ = layout_.add<float>(rows * queries_[2]);
    score_part_ = layout_.add<float>(rows * kSlice);
    sum_part_ = layout_.add<float>(rows * values_[2]);
    softmax_part_ = layout_.add<RunningSoftmax>(rows);
    slice_part_ = layout_.add<Stored>(kSlice * std::max(queries_[2], values_[2]));
  }

  Bytes workspace(int threads) const override { return layout_.bytes() * threads; }

  void run(const RunContext& context) const override {
    const auto* sequences = inputs_[4].template in<std::int32_t>(context);
    const auto* positions = inputs_[5].template in<std::int32_t>(context);
    const auto follows = [&](std::int64_t token) {
      return token % kTileTokens != 0 && token < queries_[0] && sequences[token] == sequences[token - 1] &&
             positions[token] == std::int64_t{positions[token - 1]} + 1;
    };
    context.run_tasks(queries_[0] * values_[0], [&](std::int64_t task, int thread) {
      Tile tile{task / values_[0], 1, task % values_[0]};
      if (follows(tile.token)) {
        return;
      }
      while (follows(tile.token + tile.count)) {
        ++tile.count;
      }
      const std::int64_t sequence = std::clamp<std::int64_t>(sequences[tile.token], 0, table_[0] - 1);
      tile.pages = inputs_[3].template in<std::int32_t>(context) + sequence * table_[1];
      tile.position = std::clamp<std::int64_t>(positions[tile.token], 0, table_[1] * settings_.page_size);
      attend(tile, scratch_at(context.scratch + thread * layout_.bytes()), context);
    });
  }

 private:
  static constexpr std::int64_t kSlice = 64;
  static constexpr std::int64_t kTileTokens = 32;

  struct Tile {
    std::int64_t token;
    std::int64_t count;
    std::int64_t key_head;
    std::int64_t position = 0;
    const std::int32_t* pages = nullptr;
  };

  /// The first four have a row for each query head of each token.
  struct Scratch {
    float* queries;
    float* scores;
    float* sums;
    RunningSoftmax* softmaxes;
    Stored* slice;
  };

  /// Keys of a slice, counted from its start.
  struct Keys {
    std::int64_t begin;
    std::int64_t end;
  };

  Scratch scratch_at(std::byte* start) const {
    return {query_part_.in(start), score_part_.in(start), sum_part_.in(start), softmax_part_.in(start),
            slice_part_.in(start)};
  }

  Keys visible(std::int64_t position, std::int64_t start) const {
    return {std::clamp<std::int64_t>(settings_.first_key(position) - start, 0, kSlice),
            std::clamp<std::int64_t>(position + 1 - start, 0, kSlice)};
  }

  /// A slot that lies outside the pool gives zeros.
  void gather(Stored* to, const Stored* pool, std::int64_t size, const Tile& tile, std::int64_t start,
              Keys keys) const {
    const std::int64_t page_size = settings_.page_size;
    for (std::int64_t key = keys.begin; key < keys.end;) {
      const auto [entry, offset] = std::div(start + key, page_size);
      const std::int64_t count = std::min(keys.end - key, page_size - offset);
      const std::int64_t slot = entry < table_[1] ? tile.pages[entry] * page_size + offset : -1;
      if (slot >= 0 && slot + count <= values_[1]) {
        std::copy_n(pool + (tile.key_head * values_[1] + slot) * size, count * size, to + key * size);
      } else {
        std::fill_n(to + key * size, count * size, Stored{});
      }
      key += count;
    }
  }

  /// Turns a row's products into weights, and rescales its sums to the new maximum.
  void weigh(const Scratch& scratch, std::int64_t row, Keys keys) const {
    float* scores = scratch.scores + row * kSlice;
    auto scale = static_cast<float>(settings_.scale);
    if (settings_.softcap > 0) {
      const auto inner = static_cast<float>(settings_.scale / settings_.softcap);
      std::for_each(scores + keys.begin, scores + keys.end,
                    [&](float& score) { score = std::tanh(score * inner); });
      scale = static_cast<float>(settings_.softcap);
    }
    const float factor =
        loops_.exponentiate({scores, kSlice, keys.begin, keys.end, scale, nullptr}, scratch.softmaxes[row]);
    if (factor != 1) {
      loops_.scale(scratch.sums + row * values_[2], values_[2], factor);
    }
  }

  void add_values(const Scratch& scratch, std::int64_t row, std::int64_t rows, Keys keys) const {
    const std::int64_t size = values_[2];
    if (keys.begin < keys.end) {
      loops_.multiply({scratch.sums + row * size,
                       size,
                       scratch.scores + row * kSlice + keys.begin,
                       kSlice,
                       {scratch.slice + keys.begin * size, type_, size, 1},
                       rows,
                       size,
                       keys.end - keys.begin,
                       true});
    }
  }

  void add_slice(const Tile& tile, const Scratch& scratch, std::int64_t start,
                 const RunContext& context) const {
    const std::int64_t size = queries_[2];
    const std::int64_t rows = tile.count * group_;
    const Keys first = visible(tile.position, start);
    const Keys last = visible(tile.position + tile.count - 1, start);
    const Keys all{first.begin, last.end};
    gather(scratch.slice, inputs_[1].template in<Stored>(context), size, tile, start, all);
    loops_.multiply({scratch.scores + all.begin,
                     kSlice,
                     scratch.queries,
                     size,
                     {scratch.slice + all.begin * size, type_, 1, size},
                     rows,
                     all.end - all.begin,
                     size});
    for (std::int64_t row = 0; row < rows; ++row) {
      weigh(scratch, row, visible(tile.position + row / group_, start));
    }
    gather(scratch.slice, inputs_[2].template in<Stored>(context), values_[2], tile, start, all);
    if (first.begin == last.begin && first.end == last.end) {
      add_values(scratch, 0, rows, all);
      return;
    }
    // A weight of 0 times a hidden inf would be NaN.
    for (std::int64_t token = 0; token < tile.count; ++token) {
      add_values(scratch, token * group_, group_, visible(tile.position + token, start));
    }
  }

  void attend(const Tile& tile, const Scratch& scratch, const RunContext& context) const {
    const std::int64_t rows = tile.count * group_;
    const auto head_of = [&](std::int64_t row) {
      return (tile.token + row / group_) * queries_[1] + tile.key_head * group_ + row % group_;
    };
    for (std::int64_t row = 0; row < rows; ++row) {
      const Stored* query = inputs_[0].template in<Stored>(context) + head_of(row) * queries_[2];
      std::transform(query, query + queries_[2], scratch.queries + row * queries_[2],
                     [](Stored value) { return static_cast<float>(value); });
    }
    std::uninitialized_fill_n(scratch.softmaxes, rows, RunningSoftmax());
    std::fill_n(scratch.sums, rows * values_[2], 0.0F);
    for (std::int64_t start = settings_.first_key(tile.position) / kSlice * kSlice;
         start < tile.position + tile.count && !context.cancelled; start += kSlice) {
      add_slice(tile, scratch, start, context);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      std::transform(
          scratch.sums + row * values_[2], scratch.sums + (row + 1) * values_[2],
          result_.in<Stored>(context) + head_of(row) * values_[2],
          [total = scratch.softmaxes[row].total](float sum) { return static_cast<Stored>(sum / total); });
    }
  }

  const VectorLoops& loops_;
  PagedAttentionSettings settings_;
  DType type_;
  Shape queries_;
  Shape values_;
  Shape table_;
  std::int64_t group_;
  std::vector<DenseOperand> inputs_;
  DenseOperand result_;
  ScratchLayout layout_;
  ScratchLayout::Part<float> query_part_;
  ScratchLayout::Part<float> score_part_;
  ScratchLayout::Part<float> sum_part_;
  ScratchLayout::Part<RunningSoftmax> softmax_part_;
  ScratchLayout::Part<Stored> slice_part_;
};

}  // namespace

Proposal propose_paged_attention(const Request& request) {
  const Composite* composite = request.composite(kPagedAttention);
  if (composite == nullptr) {
    return Declined();
  }
  if (std::optional<Declined> declined = request.lacks_vectors(composite->inputs[0])) {
    return *declined;
  }
  if (has_empty_view(*composite, request)) {
    return Declined{"a tensor is empty"};
  }
  switch (request.type_of(composite->inputs[0])) {
    case DType::BF16: return proposed<PagedAttentionRoutine<BFloat>>(*composite, request);
    case DType::F16: return proposed<PagedAttentionRoutine<Half>>(*composite, request);
    default: return proposed<PagedAttentionRoutine<float>>(*composite, request);
  }
}

}  // namespace tape::cpu

#include "ops/cuda/decode_attention.h"

#include <algorithm>
#include <bit>

#include "ops/composites.h"

namespace tape::cuda {
namespace {

constexpr unsigned kHeadThreads = 512;
/// A thread reads this many elements of a head at once.
constexpr std::int64_t kHeadVector = 8;
/// One block reads all of a head's keys, so past this many the fallback's wider spread wins.
constexpr std::int64_t kMostKeys = 2048;

class DecodeAttention final : public Launcher {
 public:
  DecodeAttention(const Composite& composite, const Block& block, Context& context) {
    const auto add = [&](const View& view, std::size_t strides) {
      pointers_.push_back({words_.size(), view.buffer,
                           view.offset.evaluate(block.symbols) * bytes_of(block.buffers[view.buffer].type)});
      words_.push_back(0);
      for (const Size& stride : std::span(view.strides).first(strides)) {
        words_.push_back(stride.evaluate(block.symbols));
      }
    };
    const std::vector<View>& inputs = composite.inputs;
    for (const View& view : {inputs[0], inputs[1], inputs[2], composite.outputs[0]}) {
      add(view, 3);
    }
    if (const auto lengths = AttentionSettings::of(composite.numbers).lengths) {
      add(inputs[*lengths], 1);
    } else {
      words_.insert(words_.end(), {0, 0});
    }
    const Shape queries = evaluate(inputs[0].shape, block.symbols);
    const Shape keys = evaluate(inputs[1].shape, block.symbols);
    words_.insert(words_.end(),
                  {keys[1], queries[2], queries[2] / keys[2], std::bit_cast<std::int64_t>(composite.scale)});
    blocks_ = queries[0] * queries[2];
    function_ =
        context.load_kernels({decode_attention_source(block.buffers[inputs[0].buffer].type, queries[3])})[0];
  }

  Bytes workspace() const override { return 0; }

  void bind(const Bindings& bindings, Placement /*workspace*/) override {
    for (const Pointer& pointer : pointers_) {
      words_[pointer.word] =
          static_cast<std::int64_t>(address_of(bindings.buffers[pointer.buffer])) + pointer.offset;
    }
  }

  void enqueue(CUstream stream) override {
    void* problem = words_.data();
    check(driver().cuLaunchKernel(function_, blocks_, 1, 1, kHeadThreads, 1, 1, 0, stream, &problem, nullptr),
          "launch a kernel");
  }

 private:
  struct Pointer {
    std::size_t word;
    BufferId buffer;
    Bytes offset;
  };

  /// The kernel's `Problem`.
  std::vector<std::int64_t> words_;
  std::vector<Pointer> pointers_;
  std::int64_t blocks_ = 0;
  CUfunction function_ = nullptr;
};

}  // namespace

bool is_decode_attention(const Composite& composite, const Block& block) {
  if (composite.kind != CompositeKind::Attention || composite.outputs.size() != 1) {
    return false;
  }
  const AttentionSettings settings = AttentionSettings::of(composite.numbers);
  const Shape queries = evaluate(composite.inputs[0].shape, block.symbols);
  const Shape keys = evaluate(composite.inputs[1].shape, block.symbols);
  const std::int64_t size = queries[3];
  const auto holds_whole_vectors = [&](const View& view) {
    const Shape shape = evaluate(view.shape, block.symbols);
    const Shape strides = evaluate(view.strides, block.symbols);
    const auto is_aligned = [&](std::size_t axis) {
      return shape[axis] == 1 || strides[axis] % kHeadVector == 0;
    };
    return count_of(shape) > 0 && shape[3] == size && strides[3] == 1 &&
           view.offset.evaluate(block.symbols) % kHeadVector == 0 && is_aligned(0) && is_aligned(1) &&
           is_aligned(2);
  };
  return queries[1] == 1 && keys[1] <= kMostKeys && !settings.bias &&
         (settings.lengths || !settings.causal) &&
         block.buffers[composite.inputs[0].buffer].type != DType::F64 && size >= kHeadVector &&
         size <= 32 * kHeadVector && std::has_single_bit(static_cast<std::uint64_t>(size)) &&
         std::ranges::all_of(std::span(composite.inputs).first(3), holds_whole_vectors) &&
         holds_whole_vectors(composite.outputs[0]) &&
         queries[0] * queries[2] <= std::numeric_limits<std::int32_t>::max();
}

std::unique_ptr<Launcher> decode_attention(const Composite& composite, const Block& block, Context& context) {
  return std::make_unique<DecodeAttention>(composite, block, context);
}

std::string decode_attention_source(DType type, std::int64_t size) {
  return fmt::format("typedef {} Stored;\nconstexpr int kSize = {}, kThreads = {};\n", name_of(type), size,
                     kHeadThreads) +
#include "decode_attention.cuh.inc"
      ;
}

}  // namespace tape::cuda

// A convolution's weight gradient: for each group, gradient.T @ patches, over all pixels of the batch. Small
// weights would make too few tasks, so the pixels are cut into pieces whose sums are then added in order. The
// shapes alone decide the pieces, which keeps the bits the same on any number of threads.
#include "ops/cpu/routines/convolution_shape.h"
#include "ops/cpu/routines/product_blocks.h"

namespace tape::cpu {
namespace {

class WeightGradientRoutine final : public Routine {
 public:
  WeightGradientRoutine(const ConvolutionShape& shape, const Request& request)
      : loops_(*request.vectors),
        shape_(shape),
        pixels_(shape.batch * shape.forward.steps()),
        filter_(shape.forward.taps() * shape.inputs),
        count_(shape.groups * shape.outputs * filter_),
        piece_pixels_(round_up(divide_rounding_up(pixels_, wanted_pieces()), kDepthRun)),
        pieces_(divide_rounding_up(pixels_, piece_pixels_)),
        blocks_({pieces_ * shape.groups, shape.outputs, filter_, piece_pixels_}, loops_.strip,
                request.threads),
        transpose_(request.math.load(DType::F32)),
        store_(request.math.store(request.type_of(shape.composite->outputs[0]))),
        width_(bytes_of(request.type_of(shape.composite->outputs[0]))),
        gradient_(request, shape.composite->inputs[0], shared_),
        images_(request, shape.composite->inputs[1], shared_),
        result_(request.dense(shape.composite->outputs[0])),
        sums_(shared_.add<float>(pieces_ * count_)),
        panel_(own_.add<float>(blocks_.most_rows() * kPanelPitch)),
        patches_(own_.add<float>(kDepthRun * kPanelPitch)) {}

  Bytes workspace(int threads) const override { return shared_.bytes() + own_.bytes() * threads; }

  void run(const RunContext& context) const override {
    const float* const gradient = gradient_.read(context);
    const float* const images = images_.read(context);
    float* const sums = sums_.in(context.scratch);
    if (shape_.is_depthwise()) {
      context.run_tasks(pieces_, [&](Index piece, int /*thread*/) {
        const Index first = piece * piece_pixels_;
        std::fill_n(sums + piece * count_, count_, 0.0F);
        loops_.correlate(sums + piece * count_,
                         {shape_.forward, first, std::min(piece_pixels_, pixels_ - first)},
                         {images, shape_.groups, shape_.groups}, gradient);
      });
    } else {
      context.run_tasks(blocks_.count(), [&](Index task, int thread) {
        run_block(context, blocks_[task], gradient, images,
                  context.scratch + shared_.bytes() + own_.bytes() * thread);
      });
    }
    // A depthwise layer's sums are [taps, channels], and its weights the transpose of that.
    const Index length = shape_.is_depthwise() ? shape_.groups : filter_;
    context.run_ranges(count_ / length, length * pieces_, [&](Index line) {
      float* const total = sums + line * length;
      for (Index piece = 1; piece < pieces_; ++piece) {
        std::transform(total, total + length, total + piece * count_, total, std::plus());
      }
      store_(result_.in<std::byte>(context) + line * (shape_.is_depthwise() ? 1 : length) * width_, total,
             {length, shape_.is_depthwise() ? filter_ : 1});
    });
  }

 private:
  Index wanted_pieces() const {
    constexpr Index kTasks = 32;
    constexpr Index kLeastPixels = 4 * kDepthRun;
    const Index blocks =
        shape_.is_depthwise() ? 1 : ProductBlocks({shape_.groups, shape_.outputs, filter_, 0}, 16, 1).count();
    return std::clamp<Index>(pixels_ / kLeastPixels, 1, divide_rounding_up(kTasks, blocks));
  }

  void run_block(const RunContext& context, const ProductBlocks::Block& block, const float* gradient,
                 const float* images, std::byte* scratch) const {
    const Index group = block.matrix % shape_.groups;
    const Index first = block.matrix / shape_.groups * piece_pixels_;
    const Index end = std::min(first + piece_pixels_, pixels_);
    const Index outputs = shape_.groups * shape_.outputs;
    const Pixels source{images + group * shape_.inputs, shape_.groups * shape_.inputs, shape_.inputs};
    Product product{
        sums_.in(context.scratch) + (block.matrix * shape_.outputs + block.row) * filter_ + block.column,
        filter_,
        panel_.in(scratch),
        kPanelPitch,
        {},
        block.rows,
        block.columns,
        0};
    for (Index pixel = first; pixel < end && !context.cancelled; pixel += kDepthRun, product.adds = true) {
      product.depth = std::min(kDepthRun, end - pixel);
      transpose_(panel_.in(scratch), gradient + pixel * outputs + group * shape_.outputs + block.row,
                 {product.depth, outputs, block.rows, 1, kPanelPitch});
      if (shape_.forward.is_identity()) {
        product.right = {source.data + pixel * source.pitch + block.column, DType::F32, source.pitch, 1};
      } else {
        product.right = {patches_.in(scratch), DType::F32, round_up(block.columns, 32) + 16, 1};
        loops_.gather_patches(patches_.in(scratch), product.right.step_stride,
                              {shape_.forward, pixel, product.depth}, source, block.column, block.columns);
      }
      loops_.multiply(product);
    }
  }

  const VectorLoops& loops_;
  ConvolutionShape shape_;
  Index pixels_;
  /// The weights of one output channel, and of all.
  Index filter_;
  Index count_;
  Index piece_pixels_;
  Index pieces_;
  ProductBlocks blocks_;
  TileMath::Move transpose_;
  TileMath::Move store_;
  Bytes width_;
  ScratchLayout shared_;
  ScratchLayout own_;
  WideInput gradient_;
  WideInput images_;
  DenseOperand result_;
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<float> panel_;
  ScratchLayout::Part<float> patches_;
};

}  // namespace

Proposal propose_weight_gradient(const Request& request) {
  const auto shape = ConvolutionShape::of(request, {kConvolutionWeightGradient});
  return shape ? proposed<WeightGradientRoutine>(*shape, request) : shape.declined();
}

}  // namespace tape::cpu

// Matrix products and convolutions on tensor cores, with any element-wise epilogue in the same part: those of
// narrow floats on Hopper, and small f32 matmuls where TF32 is allowed.
#pragma once

#include "ops/cuda/kernels/part.h"

namespace tape::cuda {

/// A matmul or a convolution that can be generated.
class TiledProduct {
 public:
  /// Nothing if it cannot be generated, or if a library would be faster.
  static std::optional<TiledProduct> of(const Matmul& matmul, const Block& block, const Target& target);
  static std::optional<TiledProduct> of(const Composite& composite, const Block& block, const Target& target);
  /// For a matmul that is too large for of(), but gains from taking an epilogue that the library lacks. If it
  /// has an epilogue, the result can take it.
  static std::optional<TiledProduct> large(const Matmul& matmul, const Block& block, const Target& target);

  const View& product() const { return product_; }
  bool can_take(const Kernel& epilogue) const;

  /// The product itself is written only if `stores_product`. There must be that or an epilogue.
  Part part(const Kernel* epilogue, bool stores_product) const;
  Accesses accesses(const Kernel* epilogue, bool stores_product) const;

 private:
  /// Its lines are the left's rows, or the right's columns.
  struct Operand {
    View view;
    Size lines;
    Size line_stride;
    Size depth_stride;
    /// The bytes that one copy moves, or 0 if none suits.
    Bytes piece = 0;
    /// Whether a copy runs across the lines, and not along the depth.
    bool sideways = false;
  };

  TiledProduct(const Block& block, const Target& target, View product, Size depth)
      : block_(&block), target_(&target), product_(std::move(product)), depth_(std::move(depth)) {}

  static TiledProduct whatever_its_size(const Matmul& matmul, const Block& block, const Target& target);

  std::int64_t value(const Size& size) const { return size.evaluate(block_->symbols); }
  DType type() const { return block_->buffers[product_.buffer].type; }
  Operand operand(const View& view, Size lines, Size line_stride, Size depth_stride, const Size& run) const;
  bool is_possible() const;
  void write_operand(PartWriter& writer, const Operand& operand, bool left) const;
  /// A thread of the epilogue takes one vector at a time.
  KernelSchedule vector_schedule(const Kernel* epilogue) const;
  void write_multiply(PartWriter& writer, int columns) const;
  /// What tile_ending.cuh needs.
  void write_ending(PartWriter& writer, const Kernel* epilogue, const KernelSchedule& schedule,
                    std::int64_t visits, bool stores_product) const;
  /// All that comes between the constants and the text that defines run().
  void write_common(PartWriter& writer, const Kernel* epilogue, const KernelSchedule& schedule,
                    std::int64_t visits, bool stores_product) const;
  Part direct_part(const Kernel* epilogue, bool stores_product) const;
  Part large_part(const Kernel* epilogue, bool stores_product) const;

  const Block* block_;
  const Target* target_;
  View product_;
  Size depth_;
  Operand left_ = {};
  Operand right_ = {};
  /// The fields of the device's Window, if the left is made of patches.
  Sizes window_ = {};
  bool large_ = false;
};

}  // namespace tape::cuda

// Plans matrix products and convolutions on tensor cores, with an element-wise epilogue in the same kernel.
// They are in f16 or bf16, or in f32 where TF32 is allowed.
#pragma once

#include "ops/cuda/kernels/fused_epilogue.h"

namespace tape::cuda {

/// A matmul or a convolution that can be generated.
class TiledGemm {
 public:
  /// These decline what cannot be generated, and what a library would run faster.
  static Proposal propose(const Matmul& matmul, const Request& request);
  static Proposal propose(const Composite& composite, const Request& request);
  /// For a matmul that is too large for propose(), but gains from an epilogue that the library lacks.
  static Proposal propose_persistent(const Matmul& matmul, const Request& request);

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
    bool n_major = false;
  };

  /// Of the epilogue's operands, in one thread's registers.
  static constexpr Bytes kMostFetched = 256;

  TiledGemm(const Request& request, View product, Size depth)
      : request_(&request), product_(std::move(product)), depth_(std::move(depth)) {}

  static TiledGemm of(const Matmul& matmul, const Request& request);

  std::int64_t value(const Size& size) const { return request_->value(size); }
  DType type() const { return request_->type_of(product_); }
  Operand operand(const View& view, Size lines, Size line_stride, Size depth_stride, const Size& run) const;
  std::optional<Declined> obstacle() const;
  FusedEpilogue epilogue(const Kernel* offered, bool is_read_later) const;

  void write_sizes(SubkernelWriter& writer) const;
  void write_operand(SubkernelWriter& writer, const Operand& operand, bool left) const;
  void write_multiply(SubkernelWriter& writer, int columns) const;
  /// All that comes between the epilogue and the main loop.
  void write_common(SubkernelWriter& writer) const;

  Plan direct_plan(const FusedEpilogue& fused) const;
  Plan tiled_plan(const FusedEpilogue& fused) const;
  Plan persistent_plan(const FusedEpilogue& fused) const;

  const Request* request_;
  View product_;
  Size depth_;
  Operand left_ = {};
  Operand right_ = {};
  /// The fields of the device's Window, if the left is made of patches.
  Sizes window_ = {};
};

}  // namespace tape::cuda

// What the dialects for OpenCL C and WGSL have in common, and what the tiled product needs of them.
#pragma once

#include "ops/codegen/kernel_printer.h"

namespace tape::portable {

/// A scalar function is the prelude's `name_type`. A quad is the language's vector of four floats, with the
/// members x, y, z and w, and with fma().
class PortableDialect : public Dialect {
 public:
  /// Unrolling only slows the compiler of a device that is software.
  explicit PortableDialect(bool unrolls) : unrolls_(unrolls) {}

  bool unrolls() const { return unrolls_; }

  std::string call(Opcode function, DType type, const std::vector<std::string>& arguments) const override {
    return fmt::format("{}_{}({})", name_of(function), name_of(compute_type(type)), join(arguments));
  }

  virtual std::string declare_quad(DType type, Text name) const = 0;
  /// Of one value four times, or of four.
  virtual std::string quad(DType type, Text values) const = 0;
  /// For PrintedKernel::shared.
  virtual std::string share_quads(DType type, Text name, int count) const = 0;
  virtual std::string barrier() const = 0;

 private:
  bool unrolls_;
};

}  // namespace tape::portable

// Short ways to append bytecode to a kernel.
#pragma once

#include "schema/tape.h"

namespace tape {

class KernelWriter {
 public:
  explicit KernelWriter(Kernel& kernel) : kernel_(kernel) {}

  DType type_of(ValueId value) const { return kernel_.code[value].type; }

  ValueId constant(DType type, double value) {
    return kernel_.add({Opcode::Constant, type, {}, Scalar::of(type, value).bits});
  }
  ValueId cast(ValueId value, DType type) {
    return type_of(value) == type ? value : kernel_.add({Opcode::Cast, type, {value}});
  }
  ValueId bitcast(ValueId value, DType type) { return kernel_.add({Opcode::Bitcast, type, {value}}); }

  ValueId apply(Opcode function, ValueId left, ValueId right) {
    return kernel_.add({function, is_comparison(function) ? DType::Bool : type_of(left), {left, right}});
  }
  /// The number takes the type of `left`.
  ValueId with_number(Opcode function, ValueId left, double number) {
    return apply(function, left, constant(type_of(left), number));
  }
  ValueId select(ValueId condition, ValueId yes, ValueId no) {
    return kernel_.add({Opcode::Select, type_of(yes), {condition, yes, no}});
  }

 private:
  Kernel& kernel_;
};

}  // namespace tape

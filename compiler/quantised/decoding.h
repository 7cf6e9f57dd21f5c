// Packed matrices in a graph. The functions that decode them with element-wise ops define, on each tape, what
// the bytes mean.
#pragma once

#include "base/quantised/weight_encoding.h"
#include "compiler/graph/builder.h"

namespace tape::compiler {

/// The f32 matrix that `packed` stands for, in the shape of the model's tensor. Use it as any other: a
/// product or a gather of rows reads the packed words.
Value dequantized(Value packed, const WeightEncoding& encoding);

/// All the rows, or those that the I64 `rows` [count, 1] names, as f32. Their columns are as they are stored.
Value decoded_rows(Value packed, const WeightEncoding& encoding, std::optional<Value> rows = {});

/// These move the last axis of a matrix between the model's order of columns and the stored one.
Value to_stored_order(Value matrix, Value packed, const WeightEncoding& encoding);
Value from_stored_order(Value matrix, Value packed, const WeightEncoding& encoding);

}  // namespace tape::compiler

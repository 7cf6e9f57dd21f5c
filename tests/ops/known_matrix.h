// Packed matrices of random fields, with the values that plain arithmetic on those fields gives.
#pragma once

#include "base/quantised/weight_encoding.h"

namespace tape::test {

struct KnownMatrix {
  WeightEncoding encoding;
  HostTensor packed;
  /// [rows, columns]
  HostTensor values;
};

/// `text` is an encoding.
KnownMatrix known_matrix(const std::string& text);
/// The values in the shape of the model's tensor.
HostTensor as_stored(const KnownMatrix& matrix);
/// `body` sees the matrix as w, [rows, columns]. It is the weight `stored`.
std::string source_with(const WeightEncoding& encoding, const std::string& body);

}  // namespace tape::test

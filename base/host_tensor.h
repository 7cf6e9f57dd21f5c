// Dense, row-major tensors in host memory. Copies of a HostTensor share its bytes.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace tape {

inline constexpr std::size_t kMaxRank = 8;

using Shape = std::vector<std::int64_t>;

/// These throw on a negative dimension, a rank above kMaxRank, or a result that overflows.
std::int64_t count_of(const Shape& shape);
Bytes bytes_of(DType type, const Shape& shape);

/// "[2, 3]" and "f32[2, 3]".
std::string to_string(const Shape& shape);
std::string to_string(DType type, const Shape& shape);

/// The position of element `index` in a row-major tensor.
Shape position_of(std::int64_t index, const Shape& shape);

/// Read-only bytes, kept alive by `owner`.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;

  static SharedBytes from(std::string text);
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
};

class HostTensor {
 public:
  /// A tensor of zeros.
  explicit HostTensor(DType type = DType::F32, Shape shape = {0});
  /// A tensor over `storage`, which must have exactly its size but need not be aligned.
  HostTensor(DType type, Shape shape, SharedBytes storage);

  static HostTensor full(Shape shape, Scalar value);
  static HostTensor of(DType type, Shape shape, const std::vector<double>& values);

  DType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::int64_t count() const { return static_cast<std::int64_t>(storage_.bytes.size()) / bytes_of(type_); }
  std::span<const std::byte> bytes() const { return storage_.bytes; }
  /// Takes a private copy first, if the bytes are shared or borrowed.
  std::span<std::byte> mutable_bytes();

  Scalar at(std::int64_t index) const;
  void set(std::int64_t index, Scalar value);
  std::vector<double> values() const;

  HostTensor reshaped(Shape shape) const;
  /// The same values in another type. Floats may round; a value that does not fit is an error.
  HostTensor converted(DType type) const;

 private:
  DType type_;
  Shape shape_;
  SharedBytes storage_;
  bool borrowed_ = false;
};

using NamedTensors = std::map<std::string, HostTensor, std::less<>>;

std::vector<std::string> names_of(const NamedTensors& tensors);

}  // namespace tape

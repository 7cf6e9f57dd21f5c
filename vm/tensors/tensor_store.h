// Named tensors on one device.
#pragma once

#include "vm/tensors/packed_copies.h"

namespace tape {

struct DeviceTensor {
  DType type = DType::F32;
  Shape shape;
  std::shared_ptr<Memory> memory;
  /// Whether the memory is the host program's.
  bool borrowed = false;
  /// Whoever writes the memory, or gives its address away, must tell this.
  std::shared_ptr<PackedCopies> packed = std::make_shared<PackedCopies>();

  Bytes bytes() const { return bytes_of(type, shape); }
  Placement at(Bytes offset = 0) const { return {memory.get(), offset}; }
};

class TensorStore {
 public:
  using Tensors = std::map<std::string, DeviceTensor, std::less<>>;

  explicit TensorStore(Device& device) : device_(device) {}

  const Tensors& tensors() const { return tensors_; }
  const DeviceTensor* find(std::string_view name) const;
  /// Throws if there is none.
  const DeviceTensor& get(std::string_view name) const;
  /// The same, for a caller that changes its contents before the next run.
  const DeviceTensor& get_for_writing(std::string_view name);

  /// Makes `name` a tensor of this type and shape. Its contents are kept if it already is one, and are
  /// otherwise undefined. If this fails, the store is as it was.
  const DeviceTensor& allocate(std::string_view name, DType type, const Shape& shape);
  /// The same, but never in borrowed memory: for what replaces a tensor, as opposed to an output of a run.
  const DeviceTensor& allocate_own(std::string_view name, DType type, const Shape& shape);
  void insert(std::string_view name, DeviceTensor tensor);
  void erase(std::string_view name);
  /// Exchanges the tensors of two names, of which one may have none. No memory is touched.
  void exchange(std::string_view left, std::string_view right);

  void write(std::string_view name, const HostTensor& tensor);
  HostTensor read(std::string_view name) const;

  /// Changes whenever any name's type, shape or memory does.
  std::uint64_t version() const { return version_; }

 private:
  void release(std::string_view name);

  Device& device_;
  Tensors tensors_;
  std::uint64_t version_ = 1;
};

}  // namespace tape

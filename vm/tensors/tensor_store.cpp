#include "vm/tensors/tensor_store.h"

#include <array>

namespace tape {

const DeviceTensor* TensorStore::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const DeviceTensor& TensorStore::get(std::string_view name) const {
  const DeviceTensor* tensor = find(name);
  if (tensor == nullptr) {
    std::vector<std::string> names;
    for (const auto& entry : tensors_) {
      names.push_back(entry.first);
    }
    fail(ErrorCode::BadInput, "there is no tensor named '{}'{}", name, suggestion(name, names));
  }
  return *tensor;
}

const DeviceTensor& TensorStore::get_for_writing(std::string_view name) {
  const DeviceTensor& tensor = get(name);
  tensor.packed->note_write();
  return tensor;
}

const DeviceTensor& TensorStore::allocate(std::string_view name, DType type, const Shape& shape) {
  const DeviceTensor* old = find(name);
  if (old != nullptr && old->type == type && old->shape == shape) {
    old->packed->note_write();
    return *old;
  }
  // Keeping the memory keeps what was prepared for it valid, as when a last batch is short.
  const Bytes bytes = bytes_of(type, shape);
  const bool fits =
      old != nullptr && !old->borrowed && old->memory.use_count() == 1 && old->memory->size() >= bytes;
  insert(name, {type, shape, fits ? old->memory : device_.allocate(bytes)});
  return get(name);
}

const DeviceTensor& TensorStore::allocate_own(std::string_view name, DType type, const Shape& shape) {
  if (const DeviceTensor* old = find(name); old != nullptr && old->borrowed) {
    insert(name, {type, shape, device_.allocate(bytes_of(type, shape))});
  }
  return allocate(name, type, shape);
}

/// Freeing our own memory waits for the device. Memory that someone else holds needs the same wait.
void TensorStore::release(std::string_view name) {
  if (const DeviceTensor* old = find(name); old != nullptr && old->borrowed) {
    device_.synchronize();
  }
}

void TensorStore::insert(std::string_view name, DeviceTensor tensor) {
  release(name);
  if (tensor.borrowed) {
    tensor.packed->stop_tracking();
  }
  tensors_.insert_or_assign(std::string(name), std::move(tensor));
  ++version_;
}

void TensorStore::erase(std::string_view name) {
  get(name);
  release(name);
  tensors_.erase(tensors_.find(name));
  ++version_;
}

void TensorStore::exchange(std::string_view left, std::string_view right) {
  if (find(right) == nullptr) {
    get(left);
  }
  std::array nodes = {tensors_.extract(std::string(left)), tensors_.extract(std::string(right))};
  for (std::size_t side = 0; side < nodes.size(); ++side) {
    if (nodes.at(side)) {
      nodes.at(side).key() = side == 0 ? right : left;
      tensors_.insert(std::move(nodes.at(side)));
    }
  }
  ++version_;
}

void TensorStore::write(std::string_view name, const HostTensor& tensor) {
  device_.upload(allocate_own(name, tensor.type(), tensor.shape()).at(), tensor.bytes());
}

HostTensor TensorStore::read(std::string_view name) const {
  const DeviceTensor& stored = get(name);
  HostTensor tensor(stored.type, stored.shape);
  device_.download(tensor.mutable_bytes(), stored.at());
  return tensor;
}

}  // namespace tape

#include "bindings/c/descriptions.h"

namespace tape::api {

Descriptions& Descriptions::fresh() {
  thread_local Descriptions descriptions;
  descriptions.kept_.clear();
  return descriptions;
}

const tape_device_info* Descriptions::device(const DeviceInfo& device) {
  return keep(tape_device_info{text(device.id), text(device.name), text(device.architecture),
                               text(device.driver), text(device.uuid), text(device.problem), device.memory});
}

const tape_tensor_info* Descriptions::tensor(std::string_view name, DType type, const Sizes& shape) {
  Shape sizes;
  std::vector<const char*> texts;
  for (const Size& size : shape) {
    sizes.push_back(size.is_constant() ? size.constant() : -1);
    texts.push_back(text(to_string(size)));
  }
  return keep(tape_tensor_info{text(name), static_cast<tape_dtype>(type), shape.size(), keep(sizes)->data(),
                               keep(texts)->data(), is_static(shape) ? bytes_of(type, sizes) : -1});
}

}  // namespace tape::api

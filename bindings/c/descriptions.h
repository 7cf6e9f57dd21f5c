// Owns the *_info structs that one call gives, until the thread asks for others.
#pragma once

#include <memory>

#include "ops/device.h"
#include "tape/tape.h"

namespace tape::api {

class Descriptions {
 public:
  /// The thread's, emptied. Arguments may point into the old ones, so read them first.
  static Descriptions& fresh();

  template <typename Item>
  const Item* keep(Item item) {
    return static_cast<const Item*>(kept_.emplace_back(std::make_shared<const Item>(std::move(item))).get());
  }

  const char* text(std::string_view text) { return keep(std::string(text))->c_str(); }
  const tape_device_info* device(const DeviceInfo& device);
  const tape_tensor_info* tensor(std::string_view name, DType type, const Sizes& shape);

 private:
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace tape::api

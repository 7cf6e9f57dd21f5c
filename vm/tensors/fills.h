// Writes first values and seeded draws into device tensors.
#pragma once

#include "vm/tensors/tensor_store.h"

namespace tape {

/// `fill` must suit the tensor's type and shape, and must not be FillKind::None.
void fill_tensor(Device& device, const DeviceTensor& tensor, const Fill& fill, std::uint64_t seed);

}  // namespace tape

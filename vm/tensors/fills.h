// Writes first values and seeded draws into device tensors.
#pragma once

#include "vm/tensors/tensor_store.h"

namespace tape {

/// `fill` must suit the tensor's type and shape, and must not be FillKind::None.
void fill_tensor(Device& device, const DeviceTensor& tensor, const Fill& fill, std::uint64_t seed);

/// Likewise with a buffer's first value. Draws for a packed matrix are quantised, so no more than this one is
/// ever held as floats.
void fill_buffer(Device& device, const DeviceTensor& tensor, const Buffer& buffer, std::uint64_t seed);

}  // namespace tape

// Work on device tensors outside any tape. Each call waits for its result. Sizes reach the kernels as
// arguments, so few are ever compiled.
#pragma once

#include "vm/tensors/tensor_store.h"

namespace tape {

/// Runs an operation whose buffer n is tensors[n]. It must be valid, and stay inside them.
void run_operation(Device& device, const Operation& operation, const std::vector<DeviceTensor>& tensors,
                   const SymbolValues& symbols);

/// Appends a symbol with this value, and gives its size.
Size new_symbol(SymbolValues& symbols, std::int64_t value);

/// Adds all of `from` to the elements of `to` that start at `offset`. They have one type, other than bool.
void accumulate(Device& device, const DeviceTensor& to, std::int64_t offset, const DeviceTensor& from);

/// Fills `to` from the view of `from` that has its shape and these strides.
void gather_strided(Device& device, const DeviceTensor& to, const DeviceTensor& from, std::int64_t offset,
                    const Shape& strides);

}  // namespace tape

// Reads the JSON that users write, such as a model's config.
#pragma once

#include <nlohmann/json.hpp>

#include "base/host_tensor.h"

namespace tape {

/// It takes a byte-order mark, and refuses nesting that could overflow the stack.
nlohmann::json parse_json(const SharedBytes& file);

}  // namespace tape

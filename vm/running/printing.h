// The command `print`, which passes through the host, and the text of a tensor's elements.
#pragma once

#include "vm/running/engine.h"

namespace tape {

/// `block` holds that one command. It waits for the device, and gives a line to the engine's printer.
std::unique_ptr<Executable> host_print(const Block& block, Engine& engine);

/// Nested lists of what `text` gives for each element. The middle of a large tensor is left out.
std::string elements_text(const HostTensor& tensor, const std::function<std::string(Scalar)>& text);

}  // namespace tape

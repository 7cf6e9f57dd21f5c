// Checks a function as a ring on a device, against plain runs on the CPU.
#pragma once

#include "verify/verify.h"

namespace tape {

/// Sends request.steps requests, or 100, a few at a time. Each side keeps its own state throughout. The
/// findings are each output at its worst step, and the state at the end. The engines are as for verify().
Verification verify_ring(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu);

/// The engine's tensors of these names, one after another, as a ring's request.
std::vector<std::byte> packed_tensors(Engine& engine, const std::vector<Buffer>& buffers);

}  // namespace tape

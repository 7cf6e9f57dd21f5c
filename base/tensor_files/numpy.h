// NumPy's .npy and .npz formats: any version, byte order and memory order. Pickles are refused.
// NumPy has no bf16, so that is written as f32.
#pragma once

#include "base/file.h"

namespace tape {

bool looks_like_npy(std::string_view file);
HostTensor decode_npy(const SharedBytes& file);
void encode_npy(const HostTensor& tensor, const ByteSink& sink);

bool looks_like_zip(std::string_view file);
/// `wanted` is asked about each array in turn, and only those that it picks are inflated.
NamedTensors decode_npz(const SharedBytes& file, const std::function<bool(const std::string&)>& wanted);
void encode_npz(const NamedTensors& tensors, const ByteSink& sink);

/// The tensor with the bytes of each element reversed.
HostTensor byte_swapped(HostTensor tensor);

}  // namespace tape

// Tensor files of every format that Tape knows. Errors name the path.
#pragma once

#include "base/tensor_files/csv.h"
#include "base/tensor_files/safetensors.h"

namespace tape {

/// Reads .npy, .npz, safetensors, IDX or CSV, gzipped or not, telling them apart by content; or a model
/// folder. A format without names gives one tensor, named "".
TensorArchive read_tensors(const std::string& path);
TensorArchive decode_tensors(const SharedBytes& stored);
/// The cells of a CSV file, or nothing if the file has another format.
std::optional<CsvTable> read_table(const std::string& path);

/// Writes the format that the extension names: .safetensors, .npz, .npy or .csv.
void write_tensors(const std::string& path, const TensorArchive& archive, const ClassNames& classes = {});

/// Throws now if write_tensors would refuse to put `count` tensors at `path`.
void check_tensor_output(const std::string& path, std::size_t count);

}  // namespace tape

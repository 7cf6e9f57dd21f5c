// Tensor files of every format that Tape knows. Errors name the path.
#pragma once

#include "base/tensor_files/csv.h"
#include "base/tensor_files/safetensors.h"

namespace tape {

/// A .npy, .npz, safetensors, IDX or CSV file, gzipped or not, told apart by content; or a GGUF file or a
/// model folder. Arrays are inflated and cells parsed only when they are asked for.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path, const CsvOptions& options = {});
  /// These two are for what has already been read from `path`.
  TensorFile(std::string path, const SharedBytes& stored, const CsvOptions& options);
  TensorFile(std::string path, TensorArchive archive);

  const std::string& path() const { return path_; }
  /// A format without names has one tensor, named "".
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const;
  /// Nothing unless the file is CSV.
  const std::optional<CsvTable>& table() const { return table_; }

  /// The file's only tensor, or the one called `name`.
  HostTensor read(const std::string& name) const;
  TensorArchive read_all() const;

 private:
  /// At least the tensors that `wanted` picks.
  NamedTensors read_if(const std::function<bool(const std::string&)>& wanted) const;

  std::string path_;
  TensorArchive archive_;
  std::optional<SharedBytes> npz_;
  std::optional<CsvTable> table_;
  std::vector<std::string> names_;
};

TensorArchive read_tensors(const std::string& path);
TensorArchive decode_tensors(const SharedBytes& stored);

/// Writes the format that the extension names: .safetensors, .npz, .npy or .csv. Only the last has text.
void write_tensors(const std::string& path, const TensorArchive& archive, const ClassNames& classes = {},
                   const TextColumns& leading = {});

/// Throws now if write_tensors would refuse to put `count` tensors at `path`.
void check_tensor_output(const std::string& path, std::size_t count);

}  // namespace tape

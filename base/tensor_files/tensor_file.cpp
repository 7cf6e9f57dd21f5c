#include "base/tensor_files/tensor_file.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/quantised/gguf_file.h"
#include "base/tensor_files/csv.h"
#include "base/tensor_files/gzip.h"
#include "base/tensor_files/model_folder.h"
#include "base/tensor_files/numpy.h"

namespace tape {
namespace {

std::optional<DType> idx_type(std::string_view file) {
  if (file.size() < 4 || file[0] != 0 || file[1] != 0) {
    return std::nullopt;
  }
  switch (file[2]) {
    case 0x08: return DType::U8;
    case 0x09: return DType::I8;
    case 0x0b: return DType::I16;
    case 0x0c: return DType::I32;
    case 0x0d: return DType::F32;
    case 0x0e: return DType::F64;
    default: return std::nullopt;
  }
}

/// IDX, the format of MNIST: a type, a rank, the dimensions as u32 and the elements, all big-endian.
HostTensor decode_idx(DType type, const SharedBytes& file) {
  const auto rank = std::to_integer<std::int64_t>(file.bytes[3]);
  if (std::ssize(file.bytes) < 4 + 4 * rank) {
    fail(ErrorCode::BadInput, "the file is cut off in its IDX header");
  }
  const HostTensor dimensions =
      byte_swapped({DType::U32, {rank}, {file.owner, file.bytes.subspan(4, 4 * rank)}});
  Shape shape;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    shape.push_back(dimensions.at(axis).as<std::int64_t>());
  }
  return byte_swapped({type, shape, {file.owner, file.bytes.subspan(4 + 4 * rank)}});
}

std::string extension_of(const std::string& path) { return std::filesystem::path(path).extension().string(); }

TensorArchive unnamed(const HostTensor& tensor) { return {{{"", tensor}}}; }

SharedBytes unzipped(const SharedBytes& stored) {
  return stored.text().starts_with(kGzipMagic) ? SharedBytes::from(gunzipped(stored.text())) : stored;
}

/// Nothing if it is text. A zip archive is not for this.
std::optional<TensorArchive> decode_binary(const SharedBytes& file) {
  const std::string_view text = file.text();
  if (looks_like_npy(text)) {
    return unnamed(decode_npy(file));
  }
  if (const std::optional<DType> type = idx_type(text); type && text[3] != 0) {
    return unnamed(decode_idx(*type, file));
  }
  if (looks_like_safetensors(file.bytes)) {
    return decode_safetensors(file);
  }
  if (looks_like_gguf(file.bytes)) {
    fail(ErrorCode::BadInput, "a GGUF model must be a plain file, and not gzipped or piped");
  }
  if (text.size() > 1 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5) {
    fail(ErrorCode::BadInput, "this is a Python pickle, which Tape does not load; {}", kPickleCure);
  }
  return std::nullopt;
}

}  // namespace

TensorFile::TensorFile(const std::string& path, const CsvOptions& options) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error) || path.ends_with(".index.json") || is_gguf_file(path)) {
    *this = TensorFile(path, read_weights(path));
  } else {
    *this = TensorFile(path, read_file(path), options);
  }
}

TensorFile::TensorFile(std::string path, TensorArchive archive)
    : path_(std::move(path)), archive_(std::move(archive)), names_(names_of(archive_.tensors)) {}

TensorFile::TensorFile(std::string path, const SharedBytes& stored, const CsvOptions& options)
    : path_(std::move(path)) {
  with_context(path_, [&] {
    const SharedBytes file = unzipped(stored);
    if (looks_like_zip(file.text())) {
      npz_ = file;
      decode_npz(file, [&](const std::string& name) {
        names_.push_back(name);
        return false;
      });
    } else if (std::optional<TensorArchive> archive = decode_binary(file)) {
      archive_ = std::move(*archive);
      names_ = names_of(archive_.tensors);
    } else {
      table_.emplace(file, options);
      names_ = {""};
    }
  });
}

bool TensorFile::contains(const std::string& name) const { return std::ranges::count(names_, name) > 0; }

HostTensor TensorFile::read(const std::string& name) const {
  if (names_.size() != 1 && !contains(name)) {
    fail(ErrorCode::BadInput, "{} has no tensor '{}'; it has [{}]", path_, name, join(names_));
  }
  const std::string& stored = names_.size() == 1 ? names_[0] : name;
  return read_if([&](const std::string& each) { return each == stored; }).at(stored);
}

TensorArchive TensorFile::read_all() const {
  return {read_if([](const std::string& /*name*/) { return true; }), archive_.metadata};
}

NamedTensors TensorFile::read_if(const std::function<bool(const std::string&)>& wanted) const {
  return with_context(path_, [&] {
    return table_ ? NamedTensors{{"", table_->numbers(table_->all_columns())}}
           : npz_ ? decode_npz(*npz_, wanted)
                  : archive_.tensors;
  });
}

TensorArchive read_tensors(const std::string& path) { return TensorFile(path).read_all(); }

TensorArchive decode_tensors(const SharedBytes& stored) {
  return TensorFile("<bytes>", stored, {}).read_all();
}

void check_tensor_output(const std::string& path, std::size_t count) {
  const std::string extension = extension_of(path);
  if (extension != ".safetensors" && extension != ".npz" && extension != ".npy" && extension != ".csv") {
    fail(ErrorCode::BadInput, "cannot tell the format of '{}': end it in .safetensors, .npz, .npy or .csv",
         path);
  }
  if (extension == ".npy" && count != 1) {
    fail(ErrorCode::BadInput, "'{}' can hold one tensor, and there are {}; use .safetensors or .npz", path,
         count);
  }
  check_writable(path);
}

void write_tensors(const std::string& path, const TensorArchive& archive, const ClassNames& classes,
                   const TextColumns& leading) {
  check_tensor_output(path, archive.tensors.size());
  const std::string extension = extension_of(path);
  write_file(path, [&](const ByteSink& sink) {
    if (extension == ".safetensors") {
      encode_safetensors(archive, sink);
    } else if (extension == ".npz") {
      encode_npz(archive.tensors, sink);
    } else if (extension == ".npy") {
      encode_npy(archive.tensors.begin()->second, sink);
    } else {
      encode_csv(archive.tensors, sink, classes, leading);
    }
  });
}

}  // namespace tape

#include <zip.h>

#include <deque>

#include "base/error.h"
#include "base/tensor_files/numpy.h"
#include "base/tensor_files/safetensors.h"

namespace tape {
namespace {

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

constexpr std::string_view kSuffix = ".npy";
constexpr std::size_t kPieceBytes = 1U << 20U;

[[noreturn]] void fail_zip(const char* reason) {
  fail(ErrorCode::BadInput, "the .npz archive failed: {}", reason);
}

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) {
    throw std::bad_alloc();
  }
  return source;
}

Archive open(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) {
    fail(ErrorCode::BadInput, "the .npz archive is cut off or damaged: {}", reason);
  }
  zip_source_keep(source.get());
  return archive;
}

/// The archive's own record of the length is not trusted, so memory grows only as data arrives.
std::string read_member(zip_t* archive, zip_uint64_t index) {
  const Member member(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) {
    fail_zip(zip_strerror(archive));
  }
  std::string bytes;
  for (zip_int64_t count = 1; count > 0;) {
    const std::size_t used = bytes.size();
    bytes.resize(used + std::clamp<std::size_t>(used, 4096, kPieceBytes));
    count = zip_fread(member.get(), &bytes[used], bytes.size() - used);
    if (count < 0) {
      fail_zip(zip_file_strerror(member.get()));
    }
    bytes.resize(used + count);
  }
  return bytes;
}

}  // namespace

bool looks_like_zip(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");
}

NamedTensors decode_npz(const SharedBytes& file, const std::function<bool(const std::string&)>& wanted) {
  const Source source = source_of(file.text());
  const Archive archive = open(source, ZIP_RDONLY);
  NamedTensors tensors;
  bool has_arrays = false;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* stored_name = zip_get_name(archive.get(), index, 0);
    const std::string name = stored_name == nullptr ? "" : stored_name;
    if (name.ends_with(".pkl")) {
      fail(ErrorCode::BadInput, "this is a PyTorch pickle, which Tape does not load; {}", kPickleCure);
    }
    if (!name.ends_with(kSuffix) || name.starts_with("__MACOSX/")) {
      continue;
    }
    has_arrays = true;
    if (const std::string stem = name.substr(0, name.size() - kSuffix.size()); wanted(stem)) {
      tensors[stem] = with_context(
          name, [&] { return decode_npy(SharedBytes::from(read_member(archive.get(), index))); });
    }
  }
  if (!has_arrays && zip_get_num_entries(archive.get(), 0) > 0) {
    fail(ErrorCode::BadInput, "the archive holds no .npy arrays; save a spreadsheet as CSV");
  }
  return tensors;
}

void encode_npz(const NamedTensors& tensors, const ByteSink& sink) {
  if (tensors.empty()) {
    // libzip writes nothing for an archive with no members; this is its bare end record.
    sink(bytes_of(std::string("PK\5\6") + std::string(18, '\0')));
    return;
  }
  const Source target = source_of({});
  std::deque<std::string> members;
  Archive archive = open(target, ZIP_TRUNCATE);
  for (const auto& [name, tensor] : tensors) {
    std::string& bytes = members.emplace_back();
    encode_npy(tensor, [&](std::span<const std::byte> piece) { bytes += SharedBytes{{}, piece}.text(); });
    const Source member = source_of(bytes);
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), member.get(), ZIP_FL_ENC_UTF_8);
    if (index < 0) {
      fail_zip(zip_strerror(archive.get()));
    }
    zip_source_keep(member.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) {
    fail_zip(zip_strerror(archive.get()));
  }
  static_cast<void>(archive.release());
  std::string piece(kPieceBytes, '\0');
  zip_int64_t count = zip_source_open(target.get());
  while (count >= 0 && (count = zip_source_read(target.get(), piece.data(), piece.size())) > 0) {
    sink(bytes_of(piece).first(count));
  }
  if (count < 0) {
    fail_zip(zip_error_strerror(zip_source_error(target.get())));
  }
}

}  // namespace tape

#include "base/tensor_files/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace tape {

std::string gunzipped(std::string_view file) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  const std::size_t piece = std::min<std::size_t>(4 * file.size() + 1, 1U << 20U);
  std::string bytes;
  for (int status = Z_OK; status != Z_STREAM_END || file.starts_with(kGzipMagic);) {
    if (status == Z_STREAM_END) {
      inflateReset(&stream);
    }
    bytes.resize(bytes.size() + piece);
    stream.next_out = reinterpret_cast<Bytef*>(&bytes[bytes.size() - piece]);
    stream.avail_out = piece;
    stream.next_in = reinterpret_cast<const Bytef*>(file.data());
    stream.avail_in = static_cast<uInt>(std::min(file.size(), piece));
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      fail(ErrorCode::BadInput, "the gzip data is {}", status == Z_BUF_ERROR ? "cut off" : "damaged");
    }
    file.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - file.data());
    bytes.resize(bytes.size() - stream.avail_out);
  }
  return bytes;
}

}  // namespace tape

#include "compiler/frontends/onnx/file/external_data.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file.h"

namespace tape::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

Bytes entry_number(const std::map<std::string, std::string>& entries, const char* key, Bytes otherwise) {
  const auto found = entries.find(key);
  if (found == entries.end()) {
    return otherwise;
  }
  const std::string& text = found->second;
  Bytes number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) {
    fail(ErrorCode::BadInput, "its external data has the {} '{}', which is not a count of bytes", key, text);
  }
  return number;
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail(ErrorCode::BadInput, "its external data has no valid location");
  }
  if (relative.has_root_path() || *relative.begin() == "..") {
    fail(ErrorCode::BadInput, "its external data '{}' lies outside the model's folder", location);
  }
  std::error_code error;
  const std::array folders = {fs::canonical(fs::absolute(model_path_, error).parent_path(), error),
                              fs::canonical(model_path_, error).parent_path()};
  for (const fs::path& folder : folders) {
    fs::path file = folder.empty() ? folder : fs::canonical(folder / relative, error);
    if (file.empty()) {
      continue;
    }
    if (!lies_under(file, folders[0]) && !lies_under(file, folders[1])) {
      fail(ErrorCode::BadInput, "its external data '{}' is a link that leads outside the model's folder",
           location);
    }
    if (!fs::is_regular_file(file, error)) {
      fail(ErrorCode::BadInput, "its external data '{}' is not a regular file", location);
    }
    return file;
  }
  fail(ErrorCode::BadInput, "its external data '{}' is missing from {}", location, folders[0].string());
}

SharedBytes ExternalData::read(const std::map<std::string, std::string>& entries, Bytes size) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (!files_.contains(location)) {
    files_.emplace(location, read_file(resolve(location).string()));
  }
  const SharedBytes& file = files_.at(location);
  const Bytes offset = entry_number(entries, "offset", 0);
  // Some writers give a length of 0 for "all of it".
  if (const Bytes length = entry_number(entries, "length", size); length != size && length != 0) {
    fail(ErrorCode::BadInput, "it needs {} bytes, but its external data has the length {}", size, length);
  }
  if (size > std::ssize(file.bytes) - offset) {
    fail(ErrorCode::BadInput, "it needs {} bytes from offset {}, but '{}' has only {}", size, offset,
         location, file.bytes.size());
  }
  return {file.owner, file.bytes.subspan(offset, size)};
}

}  // namespace tape::onnx

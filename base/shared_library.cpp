#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tape {

SharedLibrary::SharedLibrary(std::string what, const std::string& file,
                             const std::vector<std::string>& folders)
    : what_(std::move(what)), handle_(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  const std::string reason = handle_ == nullptr ? dlerror() : "";  // NOLINT(concurrency-mt-unsafe)
  for (auto folder = folders.begin(); handle_ == nullptr && folder != folders.end(); ++folder) {
    handle_ = dlopen(fmt::format("{}/{}", *folder, file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  if (handle_ == nullptr) {
    fail(ErrorCode::Device, "{} is not installed ({})", what_, reason);
  }
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    fail(ErrorCode::Device, "{} is too old: it lacks {}", what_, name);
  }
  return address;
}

}  // namespace tape

#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace tape {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, const std::string& path) {
  fail(ErrorCode::BadInput, "cannot {} '{}': {}", action, path, std::generic_category().message(errno));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) {
      ::close(number_);
    }
  }
  int number() const { return number_; }

 private:
  int number_;
};

void write_pieces(const Descriptor& file, const std::string& path,
                  const std::function<void(const ByteSink&)>& produce) {
  if (file.number() < 0) {
    fail_with_errno("write", path);
  }
  produce([&](std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file.number(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) {
        fail_with_errno("write", path);
      }
      bytes = bytes.subspan(std::max<ssize_t>(written, 0));
    }
  });
}

std::atomic<const ReservedOutputs*> reserved_outputs = nullptr;

/// A pipe or a terminal loses nothing by being written, so it is never the same file.
bool is_same_file(const std::filesystem::path& left, const std::filesystem::path& right) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::exists(left, error)) {
    return fs::is_regular_file(left, error) && fs::equivalent(left, right, error);
  }
  return left.filename() == right.filename() &&
         fs::equivalent(left.parent_path() / ".", right.parent_path() / ".", error);
}

}  // namespace

ReservedOutputs::ReservedOutputs(std::vector<Output> outputs)
    : outputs_(std::move(outputs)), outer_(reserved_outputs) {
  for (const Output& output : outputs_) {
    check_writable(output.path);
    for (const Output& earlier : std::span<const Output>(outputs_.data(), &output)) {
      if (is_same_file(earlier.path, output.path)) {
        fail(ErrorCode::BadInput, "{} and {} both name '{}'; each needs a file of its own", earlier.flag,
             output.flag, output.path);
      }
    }
  }
  reserved_outputs = this;
}

ReservedOutputs::~ReservedOutputs() { reserved_outputs = outer_; }

void ReservedOutputs::check_unreserved(const std::string& path) const {
  for (const Output& output : outputs_) {
    if (is_same_file(path, output.path)) {
      fail(ErrorCode::BadInput, "{} {} would overwrite '{}', which this command reads", output.flag,
           output.path, path);
    }
  }
}

SharedBytes read_file(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) {
    fail_with_errno("read", path);
  }
  if (const ReservedOutputs* reserved = reserved_outputs) {
    reserved->check_unreserved(path);
  }
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    const auto size = static_cast<std::size_t>(status.st_size);
    void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (start != MAP_FAILED) {
      const std::shared_ptr<void> owner(start, [size](void* mapped) { ::munmap(mapped, size); });
      return {owner, {static_cast<const std::byte*>(start), size}};
    }
  }
  std::string text;
  std::array<char, 16384> piece{};
  while (const ssize_t count = ::read(file.number(), piece.data(), piece.size())) {
    if (count < 0 && errno != EINTR) {
      fail_with_errno("read", path);
    }
    text.append(piece.data(), std::max<ssize_t>(count, 0));
  }
  return SharedBytes::from(std::move(text));
}

void write_file(const std::string& path, const std::function<void(const ByteSink&)>& produce) {
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    write_pieces(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC)), path, produce);
    return;
  }
  // Writing beside a link's target keeps the link, and keeps the rename on one file system.
  std::error_code unresolved;
  const std::string resolved = std::filesystem::canonical(path, unresolved).string();
  const std::string& target = unresolved ? path : resolved;
  static std::atomic<unsigned> serial = 0;
  const std::string draft = fmt::format("{}.{}-{}.part", target, ::getpid(), serial++);
  const mode_t mode = exists ? status.st_mode & 0777U : 0666U;
  try {
    const Descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode));
    write_pieces(file, path, produce);
    if (::fsync(file.number()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) {
      fail_with_errno("write", path);
    }
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

void write_file(const std::string& path, std::string_view text) {
  write_file(path, [&](const ByteSink& sink) { sink(bytes_of(text)); });
}

void check_writable(const std::string& path) {
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    fail_with_errno("write", path);
  }
  const std::string folder = (std::filesystem::path(path).parent_path() / ".").string();
  if (::access((exists && !S_ISREG(status.st_mode) ? path : folder).c_str(), W_OK) != 0) {
    fail_with_errno("write", path);
  }
}

}  // namespace tape

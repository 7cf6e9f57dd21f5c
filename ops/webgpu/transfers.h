// Copies of any range of bytes, on a device that copies only whole words.
#pragma once

#include "ops/webgpu/context.h"

namespace tape::webgpu {

/// The transfers of one Device, with the meanings that it gives them.
class Transfers {
 public:
  explicit Transfers(Context& context) : context_(context) {}

  void upload(Placement to, std::span<const std::byte> from);
  void start_download(std::span<std::byte> to, Placement from);
  void copy(Placement to, Placement from, Bytes size);
  /// Waits for all work, and completes the downloads.
  void finish();

 private:
  struct Download {
    Owned<WGPUBuffer> staging;
    Bytes skew;
    std::span<std::byte> to;

    Bytes size() const { return rounded_up(skew + std::ssize(to), 4); }
  };

  void upload_inside_word(Placement to, std::span<const std::byte> from);
  bool ends_buffer(Placement start, Bytes size) const;

  Context& context_;
  std::vector<Download> downloads_;
  /// Staging for small downloads. Making and freeing one takes a driver far longer than the download.
  std::vector<Owned<WGPUBuffer>> spares_;
};

}  // namespace tape::webgpu

#include "ops/webgpu/transfers.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tape::webgpu {
namespace {

constexpr Bytes kWord = 4;
constexpr Bytes kSpareBytes = 1 << 20;
constexpr std::size_t kMostSpares = 4;

Placement after(Placement place, Bytes bytes) { return {place.memory, place.offset + bytes}; }

}  // namespace

/// The rest of such a range's last word is padding.
bool Transfers::ends_buffer(Placement start, Bytes size) const {
  return start.offset + size == context_.allocations().size_of(*start.memory);
}

void Transfers::upload_inside_word(Placement to, std::span<const std::byte> from) {
  if (from.empty()) {
    return;
  }
  const Bytes skew = to.offset % kWord;
  std::array<std::byte, kWord> word{};
  if (skew != 0 || !ends_buffer(to, std::ssize(from))) {
    start_download(word, after(to, -skew));
    finish();
  }
  std::ranges::copy(from, word.begin() + skew);
  context_.write(range_at(after(to, -skew), kWord), word.data());
}

void Transfers::upload(Placement to, std::span<const std::byte> from) {
  // An earlier download may be what fills `from`.
  if (!downloads_.empty()) {
    finish();
  }
  const Bytes head = std::min(rounded_up(to.offset, kWord) - to.offset, std::ssize(from));
  const Bytes middle = (std::ssize(from) - head) / kWord * kWord;
  upload_inside_word(to, from.first(head));
  context_.write(range_at(after(to, head), middle), from.data() + head);
  upload_inside_word(after(to, head + middle), from.subspan(head + middle));
}

void Transfers::start_download(std::span<std::byte> to, Placement from) {
  if (to.empty()) {
    return;
  }
  Download download{nullptr, from.offset % kWord, to};
  const Bytes size = download.size();
  if (size <= kSpareBytes && !spares_.empty()) {
    download.staging = std::move(spares_.back());
    spares_.pop_back();
  } else {
    download.staging = context_.create_buffer(std::max(size, kSpareBytes),
                                              WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
  }
  context_.submit([&] {
    context_.copy({download.staging.get(), 0, size}, range_at(after(from, -download.skew), size));
  });
  downloads_.push_back(std::move(download));
}

void Transfers::copy(Placement to, Placement from, Bytes size) {
  const bool same_buffer = to.memory->handle() == from.memory->handle();
  if (size == 0 || (same_buffer && to.offset == from.offset)) {
    return;
  }
  const Bytes direct = same_buffer || to.offset % kWord != 0 || from.offset % kWord != 0 ? 0
                       : ends_buffer(to, size) ? rounded_up(size, kWord)
                                               : size / kWord * kWord;
  if (direct > 0) {
    context_.submit([&] { context_.copy(range_at(to, direct), range_at(from, direct)); });
  }
  if (direct < size) {
    std::vector<std::byte> rest(size - direct);
    start_download(rest, after(from, direct));
    upload(after(to, direct), rest);
  }
}

void Transfers::finish() {
  if (portable::is_exiting()) {
    return;
  }
  const std::vector<Download> started = std::exchange(downloads_, {});
  context_.wait();
  for (const Download& each : started) {
    context_.read({each.staging.get(), 0, each.size()}, [&](const std::byte* start) {
      std::memcpy(each.to.data(), start + each.skew, each.to.size());
    });
    if (each.size() <= kSpareBytes && spares_.size() < kMostSpares) {
      spares_.push_back(each.staging);
    }
  }
}

}  // namespace tape::webgpu

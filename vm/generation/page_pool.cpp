#include "vm/generation/page_pool.h"

#include <algorithm>

namespace tape {

PagePool::PagePool(std::int64_t pages, std::int64_t page_size) : page_size_(page_size), pages_(pages + 1) {
  for (PageId page = 1; page <= pages; ++page) {
    pages_[page].place_in_idle = idle_.insert(idle_.end(), page);
  }
}

PagePool::Prefix PagePool::find(std::span<const TokenId> tokens) const {
  Prefix prefix;
  for (std::uint64_t serial = 0; !tokens.empty(); tokens = tokens.subspan(page_size_)) {
    const Key key{serial, {tokens.begin(), tokens.begin() + std::min(page_size_, std::ssize(tokens))}};
    // In sorted order, the longest common prefix is with one of the two neighbours.
    const auto after = index_.lower_bound(key);
    std::int64_t most = 0;
    PageId best = kSparePage;
    for (const auto entry : {after, after == index_.begin() ? after : std::prev(after)}) {
      if (entry != index_.end() && entry->first.first == serial) {
        const auto common = std::ranges::mismatch(key.second, entry->first.second).in1 - key.second.begin();
        best = common > most ? entry->second : best;
        most = std::max(most, common);
      }
    }
    prefix.tokens += most;
    if (most < page_size_) {
      prefix.partial_page = best;
      break;
    }
    prefix.whole_pages.push_back(best);
    serial = pages_[best].serial;
  }
  return prefix;
}

PageId PagePool::allocate() {
  const PageId id = idle_.front();
  share(id);
  Page& page = pages_[id];
  if (page.published) {
    index_.erase(*page.published);
    page.published.reset();
  }
  page.serial = ++last_serial_;
  return id;
}

void PagePool::share(PageId page) {
  if (pages_[page].users++ == 0) {
    idle_.erase(pages_[page].place_in_idle);
    cached_ -= pages_[page].published ? 1 : 0;
  }
}

/// The last pages go first, since no page can be found once one before it is gone.
void PagePool::release(std::span<const PageId> pages) {
  for (auto id = pages.rbegin(); id != pages.rend(); ++id) {
    if (Page& page = pages_[*id]; --page.users == 0) {
      page.place_in_idle = idle_.insert(page.published ? idle_.end() : idle_.begin(), *id);
      cached_ += page.published ? 1 : 0;
    }
  }
}

PageId PagePool::publish(PageId page, PageId previous, std::span<const TokenId> tokens) {
  const auto [entry, is_new] =
      index_.try_emplace({pages_[previous].serial, {tokens.begin(), tokens.end()}}, page);
  if (is_new) {
    pages_[page].published = entry;
  } else {
    share(entry->second);
    release({&page, 1});
  }
  return entry->second;
}

}  // namespace tape

// The bookkeeping of a paged KV cache: which pages are in use, and which tokens each page holds.
//
// A published page is found by its tokens and the page before it, so published pages form a trie of prefixes.
// Tokens are compared, and never hashed. A page that nothing uses keeps its contents until it is the least
// recently used.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>

#include "vm/generation/request.h"

namespace tape {

using PageId = std::int32_t;

/// It is never given out, and stands for no page.
inline constexpr PageId kSparePage = 0;

class PagePool {
 public:
  /// The pages are numbered from 1.
  PagePool(std::int64_t pages, std::int64_t page_size);

  /// The pages that nothing uses, and those of them that are published.
  std::int64_t available() const { return std::ssize(idle_); }
  std::int64_t cached() const { return cached_; }
  bool is_available(PageId page) const { return pages_[page].users == 0; }

  struct Prefix {
    std::vector<PageId> whole_pages;
    /// A further page that starts with some more of the tokens. It can be copied, but not shared.
    PageId partial_page = kSparePage;
    std::int64_t tokens = 0;
  };
  /// The longest prefix of `tokens` that is published.
  Prefix find(std::span<const TokenId> tokens) const;

  /// One must be available.
  PageId allocate();
  void share(PageId page);
  /// Takes one sequence's pages, in order.
  void release(std::span<const PageId> pages);

  /// Says that `page`, which follows `previous`, holds `tokens` and will not be written again. If another
  /// page already does, the caller's use moves to that one. Gives the page to use.
  PageId publish(PageId page, PageId previous, std::span<const TokenId> tokens);

 private:
  /// The previous page's serial number, and the tokens.
  using Key = std::pair<std::uint64_t, std::vector<TokenId>>;
  using Index = std::map<Key, PageId>;

  struct Page {
    std::int64_t users = 0;
    /// It differs each time that the page is given out.
    std::uint64_t serial = 0;
    std::optional<Index::iterator> published = {};
    std::list<PageId>::iterator place_in_idle = {};
  };

  std::int64_t page_size_;
  std::vector<Page> pages_;
  Index index_;
  /// The next to be given out comes first.
  std::list<PageId> idle_;
  std::int64_t cached_ = 0;
  std::uint64_t last_serial_ = 0;
};

}  // namespace tape

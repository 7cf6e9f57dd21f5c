// One request's tokens so far, and the pages that hold their keys and values.
#pragma once

#include "vm/generation/served_model.h"

namespace tape {

class Sequence {
 public:
  Sequence(RequestId id, GenerationRequest request, const ServingLimits& limits);

  RequestId id() const { return id_; }
  /// The tokens that have not been through the model. There is always one, until the request ends.
  std::int64_t pending() const { return std::ssize(tokens_) - computed_; }
  std::int64_t missing_pages() const {
    return divide_rounding_up(std::ssize(tokens_), page_size_) - std::ssize(pages_);
  }

  /// What the pool has of a sequence that has no pages. It leaves a token to compute, for the next one's
  /// logits.
  PagePool::Prefix find_in(const PagePool& pool) const;
  /// Takes that prefix, and pages for the rest. Gives the page that the partial one must be copied to.
  PageId start_from(const PagePool::Prefix& prefix, PagePool& pool);
  void take_missing_pages(PagePool& pool);
  /// What it has computed stays in the pool for a while. A page that is not full does so only if `is_sound`.
  void give_up_pages(PagePool& pool, bool is_sound = true);

  SequencePiece next_piece(std::int64_t count) const;
  DrawRequest draw_request(std::int64_t row) const;
  /// Notes that so many more tokens have been through the model.
  void advance(std::int64_t count, PagePool& pool);
  GenerationEvent append(DrawnToken drawn);
  GenerationEvent cancellation() const { return {id_, {}, Finish::Cancelled, reused_.value_or(0)}; }

 private:
  struct TokenUse {
    bool seen = false;
    std::int64_t generated = 0;
    float bias = 0;
  };

  void publish(std::int64_t page, std::int64_t count, PagePool& pool);

  RequestId id_;
  std::int64_t page_size_;
  /// Its prompt has moved to `tokens_`.
  GenerationRequest request_;
  std::vector<TokenId> tokens_;
  std::int64_t generated_ = 0;
  std::int64_t computed_ = 0;
  std::optional<std::int64_t> reused_;
  std::vector<PageId> pages_;
  /// Only of the tokens whose logits a penalty or a bias changes.
  std::map<TokenId, TokenUse> uses_;
};

}  // namespace tape

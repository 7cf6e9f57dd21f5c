#include "vm/generation/sequence.h"

#include <algorithm>

namespace tape {

Sequence::Sequence(RequestId id, GenerationRequest request, const ServingLimits& limits)
    : id_(id),
      page_size_(limits.page_size),
      request_(std::move(request)),
      tokens_(std::move(request_.prompt)) {
  if (request_.max_tokens == 0) {
    request_.max_tokens = limits.context - std::ssize(tokens_);
  }
  if (!request_.ignore_eos) {
    std::ranges::copy(limits.stop_tokens, std::back_inserter(request_.stop_tokens));
  }
  std::ranges::sort(request_.stop_tokens);
  for (const auto& [token, bias] : request_.penalties.biases) {
    uses_[token].bias += bias;
  }
  if (request_.penalties.repetition != 1) {
    std::ranges::for_each(tokens_, [&](TokenId token) { uses_[token].seen = true; });
  }
}

PagePool::Prefix Sequence::find_in(const PagePool& pool) const {
  return pool.find(std::span(tokens_).first(tokens_.size() - 1));
}

PageId Sequence::start_from(const PagePool::Prefix& prefix, PagePool& pool) {
  pages_ = prefix.whole_pages;
  std::ranges::for_each(pages_, [&](PageId page) { pool.share(page); });
  take_missing_pages(pool);
  computed_ = prefix.tokens;
  reused_ = reused_.value_or(prefix.tokens);
  return pages_[prefix.whole_pages.size()];
}

void Sequence::take_missing_pages(PagePool& pool) {
  while (missing_pages() > 0) {
    pages_.push_back(pool.allocate());
  }
}

void Sequence::publish(std::int64_t page, std::int64_t count, PagePool& pool) {
  pages_[page] = pool.publish(pages_[page], page == 0 ? kSparePage : pages_[page - 1],
                              std::span(tokens_).subspan(page * page_size_, count));
}

void Sequence::give_up_pages(PagePool& pool, bool is_sound) {
  if (is_sound && computed_ % page_size_ != 0) {
    publish(computed_ / page_size_, computed_ % page_size_, pool);
  }
  pool.release(pages_);
  pages_.clear();
  computed_ = 0;
}

SequencePiece Sequence::next_piece(std::int64_t count) const {
  return {std::span(tokens_).subspan(computed_, count), computed_, pages_};
}

DrawRequest Sequence::draw_request(std::int64_t row) const {
  DrawRequest draw{row, request_.sampling, generated_, {}, request_.top_logprobs};
  const Penalties& penalties = request_.penalties;
  for (const auto& [token, use] : uses_) {
    const float presence = use.generated > 0 ? penalties.presence : 0;
    draw.penalties.push_back({token, use.seen ? penalties.repetition : 1,
                              use.bias - presence - penalties.frequency * static_cast<float>(use.generated)});
  }
  return draw;
}

void Sequence::advance(std::int64_t count, PagePool& pool) {
  for (std::int64_t page = computed_ / page_size_; page < (computed_ + count) / page_size_; ++page) {
    publish(page, page_size_, pool);
  }
  computed_ += count;
}

GenerationEvent Sequence::append(DrawnToken drawn) {
  tokens_.push_back(drawn.token);
  ++generated_;
  if (const Penalties& penalties = request_.penalties;
      penalties.repetition != 1 || penalties.presence != 0 || penalties.frequency != 0) {
    uses_[drawn.token].seen = true;
    ++uses_[drawn.token].generated;
  }
  const Finish finish = std::ranges::binary_search(request_.stop_tokens, drawn.token) ? Finish::Stop
                        : generated_ == request_.max_tokens                           ? Finish::Length
                                                                                      : Finish::NotYet;
  return {id_, std::move(drawn), finish, reused_.value_or(0)};
}

}  // namespace tape

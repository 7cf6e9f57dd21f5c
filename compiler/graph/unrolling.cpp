#include "compiler/graph/unrolling.h"

namespace tape::compiler {

Value item_of(Value sequence, std::int64_t index) {
  return reshape(narrow(sequence, 0, index, 1), {sequence.shape().begin() + 1, sequence.shape().end()});
}

bool is_worth_unrolling(const Size& length) {
  constexpr std::int64_t kMostUnrolled = 128;
  return length.is_constant() && length.constant() > 0 && length.constant() <= kMostUnrolled;
}

Values unrolled_scan(const Values& carried, const Values& sequences, bool backwards, const Body& body) {
  const std::int64_t length = sequences[0].shape()[0].constant();
  Values carry = carried;
  std::vector<Values> stacks;
  for (std::int64_t count = 0; count < length; ++count) {
    for (const Value sequence : sequences) {
      carry.push_back(item_of(sequence, backwards ? length - 1 - count : count));
    }
    const Values results = body(carry);
    carry.assign(results.begin(), results.begin() + std::ssize(carried));
    stacks.resize(results.size() - carry.size());
    for (std::size_t index = 0; index < stacks.size(); ++index) {
      stacks[index].push_back(results[carry.size() + index]);
    }
  }
  for (Values& items : stacks) {
    carry.push_back(stack(backwards ? Values(items.rbegin(), items.rend()) : items));
  }
  return carry;
}

Values sweep(const Values& carried, const Values& sequences, bool backwards, const Body& body) {
  return (is_worth_unrolling(sequences[0].shape()[0]) ? unrolled_scan : scan)(carried, sequences, backwards,
                                                                              body);
}

}  // namespace tape::compiler

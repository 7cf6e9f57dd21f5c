#include "compiler/graph/searching.h"

namespace tape::compiler {

Value sorts_before(Value left, Value right, bool descending) {
  if (descending) {
    std::swap(left, right);
  }
  return is_float(left.type()) ? both(equal(left, left), negated(map(Opcode::LessEqual, {right, left})))
                               : less(left, right);
}

Value leading_count(Value keys, Value start, Value count, std::int64_t most,
                    const std::function<Value(Value)>& test) {
  Value found = number(start, 0);
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(most)); step > 0; step /= 2) {
    const Value last = found + dimension(keys.graph(), step - 1);
    found = where(both(less(last, count), test(gather(keys, start + last, -1))), last + 1, found);
  }
  return found;
}

}  // namespace tape::compiler

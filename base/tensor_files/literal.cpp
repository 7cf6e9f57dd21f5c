#include "base/tensor_files/literal.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor_files/csv_numbers.h"

namespace tape {
namespace {

class LiteralParser {
 public:
  explicit LiteralParser(std::string_view text) : rest_(text) {}

  HostTensor run() {
    const Shape shape = item(0);
    skip_spaces();
    if (!rest_.empty()) {
      fail(ErrorCode::BadInput, "{} follows the end of the value", quote(rest_.substr(0, 40)));
    }
    const auto all_are = [&](DType type) {
      return std::ranges::all_of(numbers_, [&](Scalar each) { return each.type == type; });
    };
    HostTensor tensor(all_are(DType::I64)   ? DType::I64
                      : all_are(DType::U64) ? DType::U64
                                            : DType::F64,
                      shape);
    for (std::int64_t index = 0; index < tensor.count(); ++index) {
      tensor.set(index, numbers_[index].cast(tensor.type()));
    }
    return tensor;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(char mark) {
    skip_spaces();
    const bool found = rest_.starts_with(mark);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  void number() {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(",[] \t\r\n"));
    const std::optional<Scalar> value = CsvNumbers('.').parse(word);
    if (!value) {
      fail(ErrorCode::BadInput, "expected a number, found {}",
           rest_.empty() ? "the end; quote a list that has spaces" : quote(rest_.substr(0, 40)));
    }
    numbers_.push_back(*value);
    rest_.remove_prefix(word.size());
  }

  Shape item(std::size_t depth) {
    if (!accept('[')) {
      number();
      return {};
    }
    if (depth == kMaxRank) {
      fail(ErrorCode::BadInput, "a tensor has at most {} axes", kMaxRank);
    }
    Shape shape;
    std::int64_t count = 0;
    for (; !accept(']'); ++count) {
      if (count > 0 && !accept(',')) {
        fail(ErrorCode::BadInput, "expected ',' or ']', found {}",
             rest_.empty() ? "the end" : quote(rest_.substr(0, 40)));
      }
      const Shape own = item(depth + 1);
      if (count > 0 && own != shape) {
        fail(ErrorCode::BadInput, "the rows of this list differ in length");
      }
      shape = own;
    }
    shape.insert(shape.begin(), count);
    return shape;
  }

  std::string_view rest_;
  std::vector<Scalar> numbers_;
};

}  // namespace

bool looks_like_literal(std::string_view text) {
  return text.starts_with('[') || CsvNumbers::could_be_number(text);
}

HostTensor parse_literal(std::string_view text) { return LiteralParser(text).run(); }

}  // namespace tape

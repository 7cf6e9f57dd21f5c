#include <algorithm>
#include <map>

#include "compiler/graph/builder.h"

namespace tape::compiler {
namespace {

/// A tensor with a letter for each axis. The axes under an ellipsis are digits, counted from the right.
struct Lettered {
  Value value;
  std::string letters;

  Size size(char letter) const { return value.shape()[letters.find(letter)]; }

  Sizes sizes(std::string_view some) const {
    Sizes shape;
    std::ranges::transform(some, std::back_inserter(shape), [&](char letter) { return size(letter); });
    return shape;
  }

  Value arranged(std::string_view order) const {
    Axes axes;
    std::ranges::transform(order, std::back_inserter(axes),
                           [&](char letter) { return letters.find(letter); });
    return permute(value, axes);
  }
};

std::string filtered(std::string letters, std::string_view others, bool among) {
  std::erase_if(letters, [&](char letter) { return (others.find(letter) != std::string::npos) != among; });
  return letters;
}

std::string without_ellipsis(std::string term, std::int64_t axes) {
  const std::size_t at = term.find("...");
  const std::string bare = at == std::string::npos ? term : term.substr(0, at) + term.substr(at + 3);
  if (!std::ranges::all_of(bare, [](char letter) {
        return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
      })) {
    fail(ErrorCode::BadInput, "'{}' may have only letters and one '...'", term);
  }
  return at == std::string::npos || axes < 0
             ? bare
             : term.replace(at, 3, std::string("76543210").substr(kMaxRank - axes));
}

/// A letter that appears twice takes the diagonal.
Lettered on_diagonals(Lettered term) {
  for (std::size_t axis = term.letters.size(); axis-- > 0;) {
    const std::size_t first = term.letters.find(term.letters[axis]);
    if (first == axis) {
      continue;
    }
    Sizes shape = term.value.shape();
    if (shape[first] != shape[axis]) {
      fail(ErrorCode::BadInput, "'{}' has two sizes in {}", term.letters[axis], describe(term.value));
    }
    const Value diagonal =
        gather(term.value, iota_along(term.value.graph(), shape[axis], first, term.value.rank()), axis);
    shape.erase(shape.begin() + axis);
    term = {reshape(diagonal, shape), term.letters.erase(axis, 1)};
  }
  return term;
}

Lettered summed_to(const Lettered& term, std::string_view needed) {
  Axes axes = all_axes(term.value);
  std::erase_if(axes,
                [&](std::int64_t axis) { return needed.find(term.letters[axis]) != std::string::npos; });
  const std::string kept = filtered(term.letters, needed, true);
  return axes.empty() ? term : Lettered{reshape(sum(term.value, axes), term.sizes(kept)), kept};
}

Lettered contracted(Lettered left, Lettered right, const std::string& needed) {
  left = summed_to(left, needed + right.letters);
  right = summed_to(right, needed + left.letters);
  const std::string shared = filtered(left.letters, right.letters, true);
  const std::string batch = filtered(shared, needed, true);
  const std::string inner = filtered(shared, needed, false);
  const std::string rows = filtered(left.letters, shared, false);
  const std::string columns = filtered(right.letters, shared, false);
  const auto matrices = [&](const Lettered& term, const std::string& first, const std::string& second) {
    return reshape(
        term.arranged(batch + first + second),
        {product_of(term.sizes(batch)), product_of(term.sizes(first)), product_of(term.sizes(second))});
  };
  const Value one = matrices(left, rows, inner);
  const Value other = matrices(right, inner, columns);
  Sizes shape = left.sizes(batch + rows);
  std::ranges::copy(right.sizes(columns), std::back_inserter(shape));
  return {reshape(inner.empty() ? one * other : matmul(one, other), shape), batch + rows + columns};
}

/// Sizes of 1 broadcast.
void match_sizes(std::vector<Lettered>& terms) {
  std::map<char, Size> sizes;
  for (const Lettered& term : terms) {
    for (const char letter : term.letters) {
      Size& known = sizes.try_emplace(letter, 1).first->second;
      if (known != 1 && term.size(letter) != 1 && known != term.size(letter)) {
        fail(ErrorCode::BadInput, "'{}' has the sizes {} and {}",
             letter < 'A' ? "..." : std::string(1, letter), to_string(known), to_string(term.size(letter)));
      }
      known = known == 1 ? term.size(letter) : known;
    }
  }
  for (Lettered& term : terms) {
    Sizes shape;
    std::ranges::transform(term.letters, std::back_inserter(shape),
                           [&](char letter) { return sizes.at(letter); });
    term.value = broadcast_to(term.value, shape);
  }
}

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  std::string text = filtered(std::string(equation), " ", false);
  const std::size_t arrow = text.find("->");
  std::string rest = text.substr(0, arrow);
  if (std::ranges::count(rest, ',') + 1 != std::ssize(operands)) {
    fail(ErrorCode::BadInput, "'{}' does not have a term for each of the {} operands", equation,
         operands.size());
  }
  std::vector<Lettered> terms;
  std::string all;
  std::int64_t unnamed = 0;
  for (const Value operand : operands) {
    const std::string term = rest.substr(0, rest.find(','));
    rest.erase(0, term.size() + 1);
    const std::int64_t spare = operand.rank() - std::ssize(without_ellipsis(term, 0));
    const std::string letters = without_ellipsis(term, spare);
    if (std::ssize(letters) != operand.rank()) {
      fail(ErrorCode::BadInput, "'{}' does not name each axis of {}", term, describe(operand));
    }
    unnamed = std::max(unnamed, spare);
    all += letters;
    terms.push_back(on_diagonals({operand, letters}));
  }
  match_sizes(terms);
  std::string once = all;
  std::erase_if(once, [&](char letter) { return letter < 'A' || std::ranges::count(all, letter) > 1; });
  std::ranges::sort(once);
  const std::string output =
      without_ellipsis(arrow == std::string::npos ? "..." + once : text.substr(arrow + 2), unnamed);
  if (std::ranges::any_of(output, [&](char letter) {
        return std::ranges::count(output, letter) > 1 || all.find(letter) == std::string::npos;
      })) {
    fail(ErrorCode::BadInput, "each letter of the result in '{}' must be an operand's, and appear once",
         equation);
  }
  Lettered result = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    const auto later = std::span(terms).subspan(next + 1);
    result = contracted(result, terms[next],
                        output + join(later, "", [](const Lettered& term) { return term.letters; }));
  }
  return summed_to(result, output).arranged(output);
}

}  // namespace tape::compiler

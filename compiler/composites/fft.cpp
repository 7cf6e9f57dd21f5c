// A fixed length is split by Cooley and Tukey into factors whose transforms are small matrix products. A
// large prime, or a symbolic length, becomes a convolution of a power-of-two length, by Bluestein's chirps.
#include "ops/definitions/composites/fft.h"

#include <numbers>

#include "compiler/composites/rules.h"
#include "compiler/graph/computed_sizes.h"
#include "compiler/graph/regions.h"

namespace tape::compiler {
namespace {

/// A matrix product makes good use of the hardware at this size, and so beats further rounds.
constexpr std::int64_t kUsualRadix = 32;
/// Bluestein's three transforms of at least twice the length cost about as much as a product of this size.
constexpr std::int64_t kLargestRadix = 256;

// Complex tensors have a last axis of 2.

Value real_part(Value z) { return narrow(z, -1, 0, 1); }
Value imaginary_part(Value z) { return narrow(z, -1, 1, 1); }
Value complex_of(Value real, Value imaginary) { return concat({real, imaginary}, -1); }
Value conjugate(Value z) { return complex_of(real_part(z), -imaginary_part(z)); }

Value complex_product(Value a, Value b) {
  return complex_of(real_part(a) * real_part(b) - imaginary_part(a) * imaginary_part(b),
                    real_part(a) * imaginary_part(b) + imaginary_part(a) * real_part(b));
}

Value modulo(Value left, Value right) { return map(Opcode::Remainder, {left, right}); }

/// exp(-2 pi i power / order), on a new last axis. Whole quarter turns are taken out as integers, so that
/// they are exact and what is left is a small angle.
Value root_of_unity(Value powers, Value order, DType type) {
  const Value fourfold = unsqueeze(modulo(powers, order), -1) * 4;
  const Value quarters = map(Opcode::Divide, {fourfold * 2 + order, order * 2});
  const Value angle = cast(fourfold - quarters * order, type) / cast(order, type) * (std::numbers::pi / 2);
  const auto has_bit = [](Value integers, double bit) {
    return cast(map(Opcode::And, {integers, number(integers, bit)}), DType::Bool);
  };
  const auto negated_if = [](Value condition, Value x) { return where(condition, -x, x); };
  const Value cosine = map(Opcode::Cos, {angle});
  const Value sine = map(Opcode::Sin, {angle});
  return complex_of(negated_if(has_bit(quarters + 1, 2), where(has_bit(quarters, 1), sine, cosine)),
                    negated_if(has_bit(quarters + 2, 2), where(has_bit(quarters, 1), cosine, sine)));
}

/// [rows, columns, 2], of the roots to the power of row times column.
Value root_table(Value like, std::int64_t rows, std::int64_t columns, std::int64_t order) {
  Graph& graph = like.graph();
  return root_of_unity(iota_along(graph, rows, 0, 2) * iota_along(graph, columns, 1, 2),
                       dimension(graph, order), like.type());
}

// Each transform below is forward, and takes and gives [rows, n, 2].

Value by_matrix(Value x) {
  const std::int64_t length = x.shape()[1].constant();
  const Value roots = root_table(x, length, length, length);
  const Value matrix =
      concat({unsqueeze(roots, 1), unsqueeze(complex_of(-imaginary_part(roots), real_part(roots)), 1)}, 1);
  return reshape(matmul(reshape(x, {x.shape()[0], 2 * length}), reshape(matrix, {2 * length, 2 * length})),
                 x.shape());
}

/// Stockham's radix-2 rounds in a loop, for a symbolic power of two.
Value by_rounds(Value x) {
  Graph& graph = x.graph();
  const Value length = dimension(graph, x.shape()[1]);
  const Value half = map(Opcode::Divide, {length, number(length, 2)});
  return while_loop({less(number(length, 1), length), number(length, 1), x}, [&](const Values& before) {
    const Value done = before[1];
    const Value place = iota(graph, x.shape()[1]);
    const Value source = map(Opcode::Divide, {place, done * 2}) * done + modulo(place, done);
    const auto at = [&](Value places) { return gather(before[2], reshape(places, {1, x.shape()[1], 1}), 1); };
    return Values{less(done * 2, length), done * 2,
                  at(source) + complex_product(at(source + half), root_of_unity(place, done * 2, x.type()))};
  })[2];
}

/// The least power of two that is at least 2 * length - 1.
Size convolution_length(const Size& length) {
  Size padded = 1;
  for (std::int64_t power = 1; power < std::min(length.range().upper, kMaxComputedSize); power *= 2) {
    // A length above `power` needs four times that. The sum telescopes.
    padded = padded + minimum(maximum(length - power, 0), 1) * (power == 1 ? 3 : 2 * power);
  }
  // As one factor, it does not multiply out in the sizes that are made of it.
  return maximum(padded, length);
}

Value transformed(Value x);

/// j k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution between two products by a chirp.
Value by_chirps(Value x) {
  Graph& graph = x.graph();
  const Size rows = x.shape()[0];
  const Size length = x.shape()[1];
  const Size padded = convolution_length(length);
  const auto transform = [&](Value z) { return padded.is_constant() ? transformed(z) : by_rounds(z); };
  const auto chirp_at = [&](Value places) {
    return unsqueeze(root_of_unity(places * places, dimension(graph, maximum(length, 1) * 2), x.type()), 0);
  };
  const Value chirp = chirp_at(iota(graph, length));
  const Value places = iota(graph, padded);
  const Value filter = conjugate(chirp_at(map(Opcode::Minimum, {places, dimension(graph, padded) - places})));
  const Value signal =
      pad(complex_product(x, chirp), {0, 0, 0}, {1, 1, 1}, {rows, padded, 2}, Scalar::of(x.type(), 0));
  const Value convolved =
      conjugate(transform(conjugate(complex_product(transform(signal), transform(filter)))));
  return complex_product(narrow(convolved, 1, 0, length), chirp) / cast(dimension(graph, padded), x.type());
}

/// The largest factor up to the usual radix, or else the smallest up to the largest radix, or else 1.
std::int64_t radix_of(std::int64_t length) {
  std::int64_t radix = 1;
  for (std::int64_t factor = 2; factor <= (radix == 1 ? kLargestRadix : kUsualRadix); ++factor) {
    radix = length % factor == 0 ? factor : radix;
  }
  return radix;
}

Value transformed(Value x) {
  const Size rows = x.shape()[0];
  const std::int64_t length = x.shape()[1].constant();
  const std::int64_t radix = x.shape()[1].is_constant() ? radix_of(length) : 1;
  if (radix == 1 || radix == length) {
    return radix == 1 ? by_chirps(x) : by_matrix(x);
  }
  const std::int64_t rest = length / radix;
  const auto turned = [&](Value z, std::int64_t outer, std::int64_t inner) {
    return transpose(reshape(z, {rows, outer, inner, 2}), 1, 2);
  };
  const Value columns = by_matrix(reshape(turned(x, radix, rest), {rows * rest, radix, 2}));
  const Value twiddled = complex_product(turned(columns, rest, radix), root_table(x, radix, rest, length));
  return reshape(turned(transformed(reshape(twiddled, {rows * radix, rest, 2})), radix, rest), x.shape());
}

Values decompose_fft(const Node& node, const Values& inputs) {
  const Sizes shape = inputs[0].shape();
  if (known_at_most(shape.end()[-2], 1)) {
    return inputs;
  }
  const Value x =
      reshape(inputs[0], {product_of(std::span(shape).first(shape.size() - 2)), shape.end()[-2], 2});
  // Swapping the two parts on the way in and out reverses the direction.
  return {reshape(
      FftSettings::of(node.attributes).inverse ? flip(transformed(flip(x, 2)), 2) : transformed(x), shape)};
}

/// The adjoint is the transform in the other direction.
std::optional<Gradients> fft_gradient(Value whole, const Gradients& incoming,
                                      const std::vector<bool>& /*wanted*/) {
  const FftSettings adjoint{!FftSettings::of(whole.node().attributes).inverse};
  return Gradients{composite(kFft, {*incoming[0]}, adjoint.attributes())[0]};
}

}  // namespace

std::vector<CompositeRules> fft_rules() {
  return {{.name = kFft, .decompose = decompose_fft, .gradient = fft_gradient}};
}

}  // namespace tape::compiler

#include "verify/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace tape {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr std::int64_t kChunk = 1024;
using Chunk = std::array<double, kChunk>;

void read_chunk(const HostTensor& tensor, std::int64_t first, Chunk& values) {
  visit_dtype(tensor.type() == DType::Bool ? DType::U8 : tensor.type(), [&](auto stored) {
    const std::byte* next = tensor.bytes().data() + first * sizeof stored;
    for (double& value : std::span(values).first(std::min(kChunk, tensor.count() - first))) {
      std::memcpy(static_cast<void*>(&stored), std::exchange(next, next + sizeof stored), sizeof stored);
      value = convert<double>(stored);
    }
  });
}

/// A wider expected value that rounds to the actual one, as on overflow, has no error.
double error_of(Scalar actual, Scalar expected) {
  const auto got = actual.as<double>();
  const auto wanted = expected.as<double>();
  if (!is_float(actual.type)) {
    const bool equal = got == wanted && expected.cast(actual.type) == actual;
    return equal ? 0 : std::max(1.0, std::isnan(wanted) ? kInfinity : std::abs(got - wanted));
  }
  if (got == expected.cast(actual.type).as<double>() || (std::isnan(got) && std::isnan(wanted))) {
    return 0;
  }
  return std::isnan(got - wanted) ? kInfinity : std::abs(got - wanted);
}

}  // namespace

bool same_bytes(const HostTensor& left, const HostTensor& right) {
  return left.shape() == right.shape() &&
         SharedBytes{nullptr, left.bytes()}.text() == SharedBytes{nullptr, right.bytes()}.text();
}

/// A value at the edge of a jump crosses it in about half of the trials, so sixteen seldom all miss.
std::vector<std::string> unexplained(const NamedTensors& actual, const NamedTensors& expected,
                                     const std::function<double(const std::string&)>& tolerance,
                                     const std::function<NamedTensors(std::uint64_t)>& trial) {
  constexpr std::uint64_t kTrials = 16;
  std::map<std::string, Comparison> open;
  for (const auto& [name, tensor] : expected) {
    open.emplace(name, compare(actual.at(name), tensor, {}));
  }
  NamedTensors noisy;
  for (std::uint64_t number = 0; number <= kTrials && !open.empty(); ++number) {
    noisy = number == 0 ? NamedTensors() : trial(number);
    std::erase_if(open, [&](const auto& entry) {
      const auto& [name, error] = entry;
      const Comparison noise =
          noisy.contains(name) ? compare(noisy.at(name), expected.at(name), {}) : Comparison();
      const double share = is_float(actual.at(name).type()) ? tolerance(name) : 0;
      return error.error_norm <= share * error.norm + 2 * noise.error_norm &&
             error.largest_error <= std::min(8 * share, 0.25) * error.largest + 2 * noise.largest_error;
    });
  }
  std::vector<std::string> names;
  std::ranges::transform(open, std::back_inserter(names), [](const auto& entry) { return entry.first; });
  return names;
}

Comparison compare(const HostTensor& actual, const HostTensor& expected, const Tolerance& tolerance) {
  if (actual.shape() != expected.shape()) {
    return {false,
            kInfinity,
            kInfinity,
            0,
            0,
            kInfinity,
            fmt::format("the shape is {}, and {} was expected", to_string(actual.shape()),
                        to_string(expected.shape()))};
  }
  const bool by_element = is_float(actual.type()) && (tolerance.rtol || tolerance.atol);
  Comparison result;
  long double squared_error = 0;
  long double squared_size = 0;
  double largest_size = 0;
  double worst_excess = -kInfinity;
  std::int64_t worst = -1;
  Chunk got{};
  Chunk wanted_chunk{};
  for (std::int64_t index = 0, count = actual.count(); index < count; ++index) {
    if (index % kChunk == 0) {
      read_chunk(actual, index, got);
      read_chunk(expected, index, wanted_chunk);
    }
    const double wanted = wanted_chunk[index % kChunk];
    const double plain = std::abs(got[index % kChunk] - wanted);
    const double error = plain < kInfinity && is_float(actual.type()) && is_float(expected.type()) &&
                                 (actual.type() == expected.type() || plain == 0)
                             ? plain
                             : error_of(actual.at(index), expected.at(index));
    const double size = std::isfinite(wanted) ? std::abs(wanted) : 0;
    const double excess =
        error - (by_element ? tolerance.atol.value_or(0) + tolerance.rtol.value_or(0) * size : 0);
    if (error > 0 && excess > worst_excess) {
      worst_excess = excess;
      worst = index;
    }
    squared_error += static_cast<long double>(error) * error;
    squared_size += static_cast<long double>(size) * size;
    largest_size = std::max(largest_size, size);
    result.largest_error = std::max(result.largest_error, error);
  }
  result.norm = static_cast<double>(std::sqrt(squared_size));
  result.largest = largest_size;
  result.error_norm = static_cast<double>(std::sqrt(squared_error));
  if (worst >= 0) {
    result.relative_l2 = static_cast<double>(std::sqrt(squared_error / squared_size));
    result.passed = by_element
                        ? worst_excess <= 0
                        : is_float(actual.type()) && result.relative_l2 <= tolerance.l2 &&
                              result.largest_error <= std::min(100 * tolerance.l2, 0.25) * largest_size;
    result.worst =
        fmt::format("at {} it is {}, and {} was expected", to_string(position_of(worst, actual.shape())),
                    to_string(actual.at(worst)), to_string(expected.at(worst)));
  }
  return result;
}

}  // namespace tape

#include "tools/cli/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/definitions/philox.h"
#include "vm/planning/symbols.h"

namespace tape::cli {
namespace {

/// std::shuffle's order differs between standard libraries, and a resumed run must repeat it.
std::vector<std::int64_t> shuffled_order(std::int64_t count, std::uint64_t seed, std::int64_t round) {
  constexpr std::uint64_t kFirstBlock = std::uint64_t{1} << 59U;
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t index = 1; index < count; ++index) {
    const std::array<std::uint32_t, 4> words =
        philox_block(seed, kFirstBlock + static_cast<std::uint64_t>(round) * count + index);
    std::swap(order[index], order[(std::uint64_t{words[0]} << 32U | words[1]) % (index + 1)]);
  }
  return order;
}

/// A scalar has no rows, and is given as it is.
HostTensor rows_of(const HostTensor& tensor, std::span<const std::int64_t> rows) {
  Shape shape = tensor.shape();
  if (shape.empty()) {
    return tensor;
  }
  const std::size_t row_bytes = tensor.bytes().size() / std::exchange(shape[0], std::ssize(rows));
  HostTensor picked(tensor.type(), shape);
  for (std::byte* next = picked.mutable_bytes().data(); const std::int64_t row : rows) {
    next = std::ranges::copy(tensor.bytes().subspan(row * row_bytes, row_bytes), next).out;
  }
  return picked;
}

}  // namespace

NamedTensors hold_out(NamedTensors& data, double share, std::uint64_t seed) {
  NamedTensors held;
  for (auto& [name, tensor] : data) {
    const std::int64_t rows = tensor.shape().empty() ? 0 : tensor.shape()[0];
    const std::int64_t count = std::llround(share * static_cast<double>(rows));
    if (!tensor.shape().empty() && (count == 0 || count == rows)) {
      fail(ErrorCode::BadInput, "--validation {} of {} rows leaves none to {}", share, rows,
           count == 0 ? "evaluate" : "train on");
    }
    const std::vector<std::int64_t> order = shuffled_order(rows, seed, -1);
    held.emplace(name, rows_of(tensor, std::span(order).first(count)));
    tensor = rows_of(tensor, std::span(order).subspan(count));
  }
  return held;
}

void Means::add(const std::vector<std::pair<std::string, double>>& values, std::int64_t samples) {
  sums_.resize(values.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    sums_[index] = {values[index].first,
                    sums_[index].second + values[index].second * static_cast<double>(samples)};
  }
  samples_ += samples;
}

std::vector<std::pair<std::string, double>> Means::values() const {
  std::vector<std::pair<std::string, double>> means = sums_;
  for (auto& entry : means) {
    entry.second /= static_cast<double>(samples_);
  }
  return means;
}

std::optional<double> Means::loss() const {
  const auto found = std::ranges::find(sums_, "loss", &std::pair<std::string, double>::first);
  return found == sums_.end() ? std::nullopt : std::optional(found->second / static_cast<double>(samples_));
}

Batches::Batches(const Tape& tape, FunctionId function, NamedTensors data, std::int64_t batch, const Job* job)
    : job_(job), function_(function), data_(std::move(data)), batch_(batch) {
  const Function& fed = tape.functions[function];
  std::vector<Shape> shapes;
  std::string first;
  bool fixed_size = false;
  for (const BufferId id : fed.inputs) {
    const Buffer& input = tape.buffers[id];
    if (!data_.contains(input.name)) {
      fail(ErrorCode::BadInput, "the input '{}' is missing; the function is {}", input.name,
           signature_of(tape, fed));
    }
    Shape& shape = shapes.emplace_back(data_.at(input.name).shape());
    if (shape.empty() || input.shape.empty()) {
      continue;
    }
    if (samples_ >= 0 && shape[0] != samples_) {
      fail(ErrorCode::BadInput, "for {}, '{}' has {} rows and '{}' has {}", fed.name, first, samples_,
           input.name, shape[0]);
    }
    first = input.name;
    samples_ = shape[0];
    fixed_size = fixed_size || input.shape[0].is_constant();
    shape[0] = divide_rounding_up(std::min(batch, samples_), ranks());
  }
  if (samples_ <= 0) {
    fail(ErrorCode::BadInput, "there are no samples for {}", fed.name);
  }
  with_context(
      fmt::format("with --batch {}{}", batch, ranks() > 1 ? fmt::format(" over {} ranks", ranks()) : ""),
      [&] { bind_symbols(tape, fed, shapes); });
  batch_ = std::min(batch, samples_);
  if (fixed_size && batch_ % ranks() != 0) {
    fail(ErrorCode::BadInput, "{} has a fixed batch size, so {} ranks cannot share a batch of {}", fed.name,
         ranks(), batch_);
  }
  usable_ = fixed_size ? samples_ / batch_ * batch_ : samples_;
  order_.resize(samples_);
  std::iota(order_.begin(), order_.end(), 0);
}

void Batches::shuffle(std::uint64_t seed, std::int64_t epoch) {
  order_ = shuffled_order(samples_, seed, epoch);
}

NamedTensors Batches::outputs_for_all(Engine& engine, Program& program) {
  const Function& function = program.tape().functions[function_];
  if (usable_ < samples_) {
    fail(ErrorCode::BadInput, "{} takes exactly {} rows, which do not divide {}", function.name, batch_,
         samples_);
  }
  std::map<std::string, std::string> joined;
  NamedTensors last;
  Means unused;
  for (std::int64_t position = 0; position < samples_;) {
    const std::int64_t size = run(engine, program, position, unused);
    position += size;
    last = program.read_outputs(function_);
    for (const auto& [name, tensor] : last) {
      if (tensor.shape().empty() || tensor.shape()[0] != size) {
        fail(ErrorCode::BadInput, "--batch needs a row of each output for each row of input, and '{}' is {}",
             name, to_string(tensor.type(), tensor.shape()));
      }
      joined[name] += SharedBytes{nullptr, tensor.bytes()}.text();
    }
  }
  for (auto& [name, tensor] : last) {
    Shape shape = tensor.shape();
    shape[0] = samples_;
    tensor = HostTensor(tensor.type(), shape, SharedBytes::from(std::move(joined[name])));
  }
  return last;
}

/// The first ranks take what is left over, so rank 0 is never idle.
Share Batches::share_of(std::int64_t size) const {
  const std::int64_t rank = job_ != nullptr ? job_->rank() : 0;
  return {rank * (size / ranks()) + std::min(rank, size % ranks()),
          size / ranks() + (rank < size % ranks() ? 1 : 0), size};
}

std::int64_t Batches::run(Engine& engine, Program& program, std::int64_t position, Means& means) {
  const std::int64_t size = std::min(batch_, usable_ - position);
  const Share share = share_of(size);
  // A rank with no samples must still join the collectives, so it runs one, which has no weight.
  const auto rows = share.count > 0 ? std::span(order_).subspan(position + share.first, share.count)
                                    : std::span(order_).subspan(position, 1);
  engine.set_share(share);
  own_samples_ += share.count;
  for (const BufferId id : program.tape().functions[function_].inputs) {
    const std::string& name = program.tape().buffers[id].name;
    engine.store().write(name, rows_of(data_.at(name), rows));
  }
  program.prepare(function_)->launch();
  engine.synchronize();
  std::vector<std::pair<std::string, double>> values;
  for (const BufferId id : program.tape().functions[function_].outputs) {
    const Buffer& output = program.tape().buffers[id];
    if (output.shape.empty()) {
      values.emplace_back(output.name, engine.store().read(output.name).at(0).as<double>());
    }
  }
  if (ranks() > 1) {
    std::vector<double> parts;
    std::ranges::transform(values, std::back_inserter(parts), [&](const auto& entry) {
      return share.count == 0 ? 0
                              : entry.second * static_cast<double>(share.count) / static_cast<double>(size);
    });
    job_->sum(parts);
    for (std::size_t index = 0; index < parts.size(); ++index) {
      values[index].second = parts[index];
    }
  }
  means.add(values, size);
  return size;
}

}  // namespace tape::cli

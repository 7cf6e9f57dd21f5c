#include "tools/cli/batches.h"

#include <algorithm>
#include <numeric>

#include "ops/philox.h"
#include "vm/symbols.h"

namespace tape::cli {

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

Batches::Batches(const Tape& tape, FunctionId function, NamedTensors data, std::int64_t batch)
    : function_(function), data_(std::move(data)), batch_(batch) {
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
    shape[0] = std::min(batch, samples_);
  }
  if (samples_ <= 0) {
    fail(ErrorCode::BadInput, "there are no samples for {}", fed.name);
  }
  with_context(fmt::format("with --batch {}", batch), [&] { bind_symbols(tape, fed, shapes); });
  batch_ = std::min(batch, samples_);
  usable_ = fixed_size ? samples_ / batch_ * batch_ : samples_;
  order_.resize(samples_);
  std::iota(order_.begin(), order_.end(), 0);
}

/// std::shuffle's order differs between standard libraries, and a resumed run must repeat it.
void Batches::shuffle(std::uint64_t seed, std::int64_t epoch) {
  constexpr std::uint64_t kFirstBlock = std::uint64_t{1} << 59U;
  std::iota(order_.begin(), order_.end(), 0);
  for (std::int64_t index = 1; index < samples_; ++index) {
    const std::array<std::uint32_t, 4> words = philox_block(seed, kFirstBlock + epoch * samples_ + index);
    std::swap(order_[index], order_[(std::uint64_t{words[0]} << 32U | words[1]) % (index + 1)]);
  }
}

std::int64_t Batches::run(Engine& engine, Program& program, std::int64_t position, Means& means) {
  const std::int64_t size = std::min(batch_, usable_ - position);
  for (const auto& [name, tensor] : data_) {
    Shape shape = tensor.shape();
    if (shape.empty()) {
      engine.store().write(name, tensor);
      continue;
    }
    shape[0] = size;
    const std::size_t row_bytes = tensor.bytes().size() / samples_;
    staging_.resize(size * row_bytes);
    for (std::int64_t row = 0; row < size; ++row) {
      std::ranges::copy(tensor.bytes().subspan(order_[position + row] * row_bytes, row_bytes),
                        staging_.data() + row * row_bytes);
    }
    engine.store().write(name, {tensor.type(), shape, {nullptr, staging_}});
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
  means.add(values, size);
  return size;
}

}  // namespace tape::cli

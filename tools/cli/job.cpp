#include "tools/cli/job.h"

#include <zlib.h>

#include "ops/selection/devices.h"

namespace tape::cli {

Job::Job() {
  if (MpiJob::is_launched()) {
    ranks_ = mpi_.emplace().world();
  }
}

Options Job::with_own_device(Options options) const {
  if (!mpi_ || ranks() == 1 || options.device == "cpu" || options.device.find(':') != std::string::npos) {
    return options;
  }
  Strings usable;
  for (const DeviceInfo& device : list_devices()) {
    const std::string back_end = device.id.substr(0, device.id.find(':'));
    if (device.problem.empty() && options.device == "auto" && !device.software) {
      options.device = back_end;
    }
    if (device.problem.empty() && options.device == back_end && back_end != "cpu") {
      usable.push_back(device.id);
    }
  }
  const auto own = static_cast<std::size_t>(mpi_->local_rank());
  // A launcher such as Slurm shows each rank only its own GPU.
  if (options.device == "cuda" && usable.size() > 1 && own >= usable.size()) {
    fail(ErrorCode::Device, "this machine has {} CUDA devices, and NCCL needs one for each of its ranks",
         usable.size());
  }
  options.device = usable.empty() ? options.device : usable[own % usable.size()];
  return options;
}

void Job::require_same(std::string_view what, std::string_view value) const {
  const std::vector<std::int64_t> checksums = gather(
      static_cast<std::int64_t>(crc32_z(0, reinterpret_cast<const Bytef*>(value.data()), value.size())));
  const auto other = std::ranges::find_if(checksums, [&](std::int64_t each) { return each != checksums[0]; });
  if (other != checksums.end()) {
    fail(ErrorCode::BadInput, "ranks 0 and {} differ in {}", other - checksums.begin(), what);
  }
}

void Job::sum(std::span<double> values) const { ranks_->sum(std::as_writable_bytes(values), DType::F64); }

std::vector<std::int64_t> Job::gather(std::int64_t own) const {
  std::vector<std::int64_t> all(ranks());
  ranks_->gather(std::as_writable_bytes(std::span(all)), std::as_bytes(std::span(&own, 1)));
  return all;
}

void Job::share_tensors(Engine& engine, const Tape& tape, bool all) const {
  for (const Buffer& buffer : tape.buffers) {
    const bool wanted = all ? buffer.persists() : buffer.storage == BufferClass::State && !buffer.parameter;
    if (ranks() > 1 && wanted && !buffer.name.empty()) {
      HostTensor tensor = engine.store().read(buffer.name);
      ranks_->broadcast(tensor.mutable_bytes(), 0);
      engine.store().write(buffer.name, tensor);
    }
  }
}

void Job::finish() {
  ranks_.reset();
  if (mpi_) {
    mpi_->finish();
  }
}

}  // namespace tape::cli

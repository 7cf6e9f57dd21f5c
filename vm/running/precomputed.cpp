#include "vm/running/precomputed.h"

#include <algorithm>

#include "vm/running/expansion.h"

namespace tape {
namespace {

/// One function's results may take this part of the device's memory. WebGPU does not say how much it has.
constexpr Bytes kPrecomputedShare = 32;
constexpr Bytes kLeastBudget = 64 << 20;

std::map<BufferId, DeviceTensor> allocate_results(const SplitFunction& split, Device& device) {
  std::map<BufferId, DeviceTensor> results;
  for (BufferId id = 0; id < split.buffers.size(); ++id) {
    if (const Buffer& buffer = split.invariants.buffers[id]; buffer.storage == BufferClass::Output) {
      const Shape shape = evaluate(buffer.shape);
      results.emplace(split.buffers[id],
                      DeviceTensor{buffer.type, shape, device.allocate(bytes_of(buffer.type, shape))});
    }
  }
  return results;
}

}  // namespace

std::optional<SplitFunction> split_on(Engine& engine, const Tape& tape, FunctionId function,
                                      const std::function<bool(BufferId)>& is_fixed) {
  const DeviceInfo& device = engine.device().info();
  return split_invariants(tape, function_to_run(engine, tape, function),
                          {is_fixed, std::max(device.memory / kPrecomputedShare, kLeastBudget),
                           device.packs_convolution_weights});
}

std::shared_ptr<Precomputed> Precomputed::of(Engine& engine, const Tape& tape, FunctionId function,
                                             const PlacedFunction::Finder& constants) {
  std::optional<SplitFunction> split =
      split_on(engine, tape, function, [&](BufferId id) { return constants(id).packed->is_tracked(); });
  try {
    return split ? std::make_shared<Precomputed>(engine, std::move(*split), constants) : nullptr;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory) {
      throw;
    }
    return nullptr;
  }
}

Precomputed::Precomputed(Engine& engine, SplitFunction split, PlacedFunction::Finder constants)
    : engine_(engine),
      split_(std::move(split)),
      constants_(std::move(constants)),
      results_(allocate_results(split_, engine.device())),
      function_(engine, split_.invariants, 0, {}) {
  for (const BufferId id : function_.prepared().external_buffers()) {
    if (find(split_.buffers[id]) == nullptr) {
      sources_.push_back({split_.buffers[id]});
    }
  }
}

const DeviceTensor* Precomputed::find(BufferId id) const {
  const auto found = results_.find(id);
  return found == results_.end() ? nullptr : &found->second;
}

void Precomputed::find_sources() {
  for (Source& source : sources_) {
    if (const std::shared_ptr<PackedCopies>& now = constants_(source.id).packed; now != source.changes) {
      source = {source.id, now};
    }
  }
  layout_version_ = engine_.layout_version();
}

void Precomputed::refresh(bool starts_run) {
  if (layout_version_ != engine_.layout_version() || !failed_runs_) {
    find_sources();
  }
  const bool are_tracked =
      std::ranges::all_of(sources_, [](const Source& source) { return source.changes->is_tracked(); });
  const bool are_unchanged = std::ranges::all_of(
      sources_, [](const Source& source) { return source.changes->version() == source.version; });
  if (failed_runs_ == engine_.failed_runs() && are_unchanged && (are_tracked || !starts_run)) {
    return;
  }
  failed_runs_.reset();
  std::ranges::for_each(sources_, [](Source& source) { source.version = source.changes->version(); });
  if (!function_.is_current()) {
    function_.place([&](BufferId id) -> const DeviceTensor& {
      const DeviceTensor* result = find(split_.buffers[id]);
      return result != nullptr ? *result : constants_(split_.buffers[id]);
    });
  }
  function_.prepared().launch();
  for (const auto& entry : results_) {
    are_tracked ? entry.second.packed->note_write() : entry.second.packed->stop_tracking();
  }
  failed_runs_ = engine_.failed_runs();
}

MemoryNeeds memory_needs(Engine& engine, const Tape& tape, FunctionId function, const SymbolValues& symbols) {
  const std::optional<SplitFunction> split = split_on(engine, tape, function);
  MemoryNeeds needs{
      .temporaries = PreparedFunction(engine, split ? split->rest : tape, function, symbols).arena_bytes()};
  if (split) {
    needs.temporaries =
        split->result_bytes +
        std::max(needs.temporaries, PreparedFunction(engine, split->invariants, 0, {}).arena_bytes());
  }
  const auto size_of = [&](const Buffer& buffer) {
    return bytes_of(buffer.type, evaluate(buffer.shape, symbols));
  };
  for (const Buffer& buffer : tape.buffers) {
    needs.persistent += buffer.persists() ? size_of(buffer) : 0;
  }
  for (const std::vector<BufferId>* list :
       {&tape.functions[function].inputs, &tape.functions[function].outputs}) {
    std::ranges::for_each(*list, [&](BufferId id) { needs.arguments += size_of(tape.buffers[id]); });
  }
  return needs;
}

}  // namespace tape

#include "vm/running/program.h"

#include <algorithm>
#include <utility>

#include "schema/checksum.h"
#include "vm/planning/symbols.h"
#include "vm/running/expansion.h"
#include "vm/tensors/fills.h"
#include "vm/validation/validator.h"

namespace tape {
namespace {

constexpr std::size_t kMaxPlans = 32;

void check_matches(const DeviceTensor& tensor, const Buffer& buffer, const SymbolValues& symbols) {
  const Shape shape = evaluate(buffer.shape, symbols);
  if (tensor.type != buffer.type || tensor.shape != shape) {
    fail(ErrorCode::BadInput, "the tensor '{}' is {}, but {} is needed", buffer.name,
         to_string(tensor.type, tensor.shape), to_string(buffer.type, shape));
  }
}

[[noreturn]] void fail_missing_input(const Tape& tape, const Function& function, const std::string& name) {
  fail(ErrorCode::BadInput, "the input '{}' is missing; the function is {}", name,
       signature_of(tape, function));
}

/// Compares checksums on another thread, while this one copies the same bytes to the device.
std::future<void> start_verifying(const std::vector<Buffer>& buffers, const std::vector<BufferId>& used) {
  constexpr std::size_t kWorthAThread = 1 << 20;
  std::vector<const Buffer*> summed;
  std::size_t bytes = 0;
  for (const BufferId id : used) {
    if (buffers[id].fill.checksum) {
      summed.push_back(&buffers[id]);
      bytes += buffers[id].fill.data.bytes().size();
    }
  }
  return std::async(
      bytes < kWorthAThread ? std::launch::deferred : std::launch::async | std::launch::deferred,
      [summed] { std::ranges::for_each(summed, [](const Buffer* buffer) { verified_checksum(*buffer); }); });
}

}  // namespace

const DeviceTensor& persistent_tensor(Engine& engine, const LoadedTape& loaded, BufferId id) {
  const Buffer& buffer = loaded.tape.buffers[id];
  const DeviceTensor& tensor =
      buffer.name.empty() ? loaded.literals.at(id) : engine.store().get(loaded.claims.name_of(id));
  check_matches(tensor, buffer, {});
  if (buffer.storage == BufferClass::State) {
    tensor.packed->stop_tracking();
  }
  return tensor;
}

Plan::Plan(Engine& engine, std::shared_ptr<const LoadedTape> loaded, FunctionId function,
           SymbolValues symbols, SharedParts shared, bool batch_invariant)
    : engine_(engine),
      loaded_(std::move(loaded)),
      function_(function),
      symbols_(std::move(symbols)),
      precomputed_(std::move(shared.precomputed)),
      whole_(shared.stages ? nullptr
                           : std::make_unique<PlacedFunction>(
                                 engine, precomputed_ ? precomputed_->rest() : loaded_->tape, function,
                                 symbols_, batch_invariant)),
      stages_(std::move(shared.stages)),
      rank_claim_(claim_of(engine, loaded_->tape, function, symbols_)) {}

void* Plan::native_handle() {
  if (whole_ && precomputed_ && prepared().native_handle() != nullptr) {
    auto all = std::make_unique<PlacedFunction>(engine_, loaded_->tape, function_, symbols_);
    engine_.drain();
    whole_ = std::move(all);
    precomputed_.reset();
    try {
      refresh();
    } catch (const Error& error) {
      // A tensor is gone or reshaped. The next launch says so, and until then there is no handle.
      if (error.code() != ErrorCode::BadInput) {
        throw;
      }
    }
  }
  return whole_ ? prepared().native_handle() : nullptr;
}

const std::vector<BufferId>& Plan::external_buffers() const {
  return stages_ ? stages_->external_buffers() : prepared().external_buffers();
}

std::set<BufferId> Plan::written_buffers() const {
  std::set<BufferId> written;
  const auto add = [&](const auto& part) {
    written.insert(part.accesses.writes.begin(), part.accesses.writes.end());
  };
  if (whole_) {
    std::ranges::for_each(prepared().steps(), add);
  } else {
    std::ranges::for_each(function_to_run(engine_, loaded_->tape, function_).commands, add);
  }
  return written;
}

/// An output is made if need be.
const DeviceTensor& Plan::tensor_for(BufferId id, const SymbolValues& symbols) const {
  if (const DeviceTensor* result = precomputed_ ? precomputed_->find(id) : nullptr) {
    return *result;
  }
  const Buffer& buffer = loaded_->tape.buffers[id];
  if (buffer.persists()) {
    return persistent_tensor(engine_, *loaded_, id);
  }
  TensorStore& store = engine_.store();
  // Replacing the host's own buffer would leave it unwritten with no word of why.
  if (const DeviceTensor* given = store.find(buffer.name);
      buffer.storage == BufferClass::Output && (given == nullptr || !given->borrowed)) {
    store.allocate(buffer.name, buffer.type, evaluate(buffer.shape, symbols)).packed->stop_tracking();
  }
  const DeviceTensor& tensor = store.get(buffer.name);
  check_matches(tensor, buffer, symbols);
  return tensor;
}

/// Only a host's own memory can be given two names.
void Plan::check_overlaps() const {
  const std::vector<Buffer>& buffers = loaded_->tape.buffers;
  std::vector<std::pair<BufferId, const DeviceTensor*>> tensors;
  for (const BufferId id : external_buffers()) {
    if (const DeviceTensor* tensor =
            buffers[id].persists() ? &tensor_for(id, {}) : engine_.store().find(buffers[id].name)) {
      tensors.emplace_back(id, tensor);
    }
  }
  const auto start_of = [](const DeviceTensor* tensor) {
    return std::bit_cast<std::intptr_t>(tensor->memory->address());
  };
  const auto is_written = [&](BufferId id) {
    return buffers[id].storage == BufferClass::Output || buffers[id].storage == BufferClass::State;
  };
  for (const auto& [id, tensor] : tensors) {
    for (const auto& [other_id, other] : std::span(tensors).first(tensor->borrowed ? tensors.size() : 0)) {
      if (other_id != id && (is_written(id) || is_written(other_id)) &&
          std::max(start_of(tensor), start_of(other)) <
              std::min(start_of(tensor) + tensor->bytes(), start_of(other) + other->bytes())) {
        fail(ErrorCode::BadInput, "'{}' and '{}' overlap in memory, and the run writes one of them",
             buffers[id].name, buffers[other_id].name);
      }
    }
  }
}

Rebinding Plan::refresh(bool starts_run) {
  if (precomputed_) {
    precomputed_->refresh(starts_run);
  }
  if (whole_ && whole_->is_current()) {
    return Rebinding::Unchanged;
  }
  const Function& function = loaded_->tape.functions[function_];
  for (const std::vector<BufferId>* arguments : {&function.inputs, &function.outputs}) {
    for (const BufferId id : *arguments) {
      if (whole_ || is_bound(loaded_->tape.buffers[id].shape, symbols_)) {
        tensor_for(id, symbols_);
      }
    }
  }
  check_overlaps();
  return whole_ ? whole_->place([&](BufferId id) -> const DeviceTensor& { return tensor_for(id, symbols_); })
                : Rebinding::Unchanged;
}

void Plan::upload() {
  refresh();
  if (whole_) {
    whole_->prepared().upload();
  }
}

std::vector<PreparedFunction::Timing> Plan::profile() {
  refresh(true);
  return whole_ ? whole_->prepared().profile()
                : stages_->profile(symbols_, std::bind_front(&Plan::tensor_for, this));
}

void Plan::launch() {
  refresh(true);
  if (rank_claim_) {
    check_ranks_agree(engine_, *loaded_, *rank_claim_);
  }
  if (whole_) {
    whole_->prepared().launch();
  } else {
    stages_->run(symbols_, std::bind_front(&Plan::tensor_for, this));
  }
}

Program::Program(Engine& engine, Tape tape, const NamedTensors& weights, const LoadOptions& options)
    : engine_(engine), loaded_(std::make_shared<LoadedTape>(LoadedTape{std::move(tape), {}})) {
  validate(loaded_->tape);
  TensorStore& store = engine_.store();
  std::vector<Buffer>& buffers = loaded_->tape.buffers;
  const NamedTensors supplied = match_weights(loaded_->tape, weights, options.matching);
  TensorClaims& claims = loaded_->claims = engine_.names().plan(buffers, supplied, options.scope);
  std::vector<BufferId> to_fill;
  std::vector<std::string> missing;
  for (BufferId id = 0; id < buffers.size(); ++id) {
    Buffer& buffer = buffers[id];
    if (buffer.persists() && supplied.contains(buffer.name)) {
      buffer.fill = {FillKind::Data, supplied.at(buffer.name)};
      to_fill.push_back(id);
    } else if (buffer.persists() && !buffer.name.empty() && store.find(claims.name_of(id)) != nullptr) {
      with_context(
          "the engine has a tensor of this name already; the load option `scope` keeps the tape's apart",
          [&] { check_matches(store.get(claims.name_of(id)), buffer, {}); });
    } else if (buffer.persists() && buffer.fill.kind == FillKind::None) {
      missing.push_back(buffer.name);
    } else if (buffer.persists()) {
      to_fill.push_back(id);
    }
  }
  if (!missing.empty()) {
    fail(ErrorCode::BadInput, "the tape does not hold these weights, and they were not supplied: {}",
         join(missing));
  }
  // The store changes only once everything has worked.
  std::future<void> verified = start_verifying(buffers, to_fill);
  std::vector<DeviceTensor> filled;
  for (const BufferId id : to_fill) {
    const Shape shape = evaluate(buffers[id].shape);
    filled.push_back({buffers[id].type, shape, engine_.device().allocate(bytes_of(buffers[id].type, shape))});
    fill_buffer(engine_.device(), filled.back(), buffers[id], engine_.seed());
  }
  engine_.device().synchronize();
  verified.get();
  engine_.names().commit(claims);
  for (std::size_t index = 0; index < to_fill.size(); ++index) {
    const Buffer& buffer = buffers[to_fill[index]];
    if (buffer.parameter && (buffer.fill.kind == FillKind::Uniform || buffer.fill.kind == FillKind::Normal)) {
      drawn_parameters_.push_back(buffer.name);
    }
    if (buffer.name.empty()) {
      loaded_->literals.emplace(to_fill[index], std::move(filled[index]));
    } else {
      store.insert(claims.name_of(to_fill[index]), std::move(filled[index]));
    }
  }
  // The data may be the caller's, and is not needed again.
  std::ranges::for_each(buffers, [](Buffer& buffer) {
    buffer.fill.data = HostTensor();
    buffer.fill.checksum.reset();
  });
}

const std::string& Program::tensor_name(std::string_view name) const {
  const std::vector<Buffer>& buffers = tape().buffers;
  const auto found = std::ranges::find_if(buffers, [&](const Buffer& buffer) {
    return buffer.name == name && !name.empty() && buffer.storage != BufferClass::Temporary;
  });
  if (found == buffers.end()) {
    fail(ErrorCode::BadInput, "the tape has no tensor named '{}'", name);
  }
  return loaded_->claims.name_of(static_cast<BufferId>(found - buffers.begin()));
}

SymbolValues Program::symbols_now(FunctionId function) const {
  const Function& wanted = tape().functions.at(function);
  std::vector<Shape> shapes;
  for (const BufferId id : wanted.inputs) {
    const DeviceTensor* input = engine_.store().find(tape().buffers[id].name);
    if (input == nullptr) {
      fail_missing_input(tape(), wanted, tape().buffers[id].name);
    }
    shapes.push_back(input->shape);
  }
  return bind_symbols(tape(), wanted, shapes, engine_.rank_place());
}

const SharedParts& Program::shared_parts(FunctionId function) {
  if (std::exchange(plans_version_, engine_.plans_version()) != engine_.plans_version()) {
    plans_.clear();
    shared_.clear();
  }
  if (!shared_.contains(function)) {
    SharedParts parts;
    parts.precomputed = Precomputed::of(
        engine_, tape(), function, [&engine = engine_, loaded = loaded_](BufferId id) -> const DeviceTensor& {
          return persistent_tensor(engine, *loaded, id);
        });
    const Tape& rest = parts.precomputed ? parts.precomputed->rest() : tape();
    if (const Function& chosen = function_to_run(engine_, rest, function);
        !computed_symbols(chosen.commands).empty()) {
      parts.stages = std::make_shared<StagedFunction>(engine_, rest, chosen);
    }
    shared_.emplace(function, std::move(parts));
  }
  return shared_.at(function);
}

std::shared_ptr<Plan> Program::prepare(FunctionId function) {
  const SymbolValues symbols = symbols_now(function);
  const SharedParts& shared = shared_parts(function);
  const auto known = std::ranges::find_if(plans_, [&](const std::shared_ptr<Plan>& plan) {
    return plan->function() == function && plan->symbols() == symbols;
  });
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
  } else {
    plans_.push_front(std::make_shared<Plan>(engine_, loaded_, function, symbols, shared));
    plans_.resize(std::min(plans_.size(), kMaxPlans));
  }
  plans_.front()->refresh();
  return plans_.front();
}

void Program::write_inputs(FunctionId function, const NamedTensors& inputs) {
  const Function& wanted = tape().functions.at(function);
  for (const BufferId id : wanted.inputs) {
    const Buffer& input = tape().buffers[id];
    const auto given = inputs.find(input.name);
    if (given == inputs.end()) {
      fail_missing_input(tape(), wanted, input.name);
    }
    with_context(fmt::format("input '{}'", input.name),
                 [&] { engine_.store().write(input.name, given->second.converted(input.type)); });
  }
}

NamedTensors Program::read_outputs(FunctionId function) {
  engine_.synchronize();
  NamedTensors outputs;
  for (const BufferId id : tape().functions.at(function).outputs) {
    outputs.emplace(tape().buffers[id].name, engine_.store().read(tape().buffers[id].name));
  }
  return outputs;
}

NamedTensors Program::run(FunctionId function, const NamedTensors& inputs) {
  write_inputs(function, inputs);
  prepare(function)->launch();
  return read_outputs(function);
}

Tape Program::tape_to_reload() const {
  Tape copy = tape();
  for (Buffer& buffer : copy.buffers) {
    buffer.fill = {};
  }
  for (const auto& [id, tensor] : loaded_->literals) {
    copy.buffers[id].fill = {FillKind::Data, HostTensor(tensor.type, tensor.shape)};
    engine_.device().download(copy.buffers[id].fill.data.mutable_bytes(), tensor.at());
  }
  return copy;
}

NamedTensors Program::read_persistent() {
  engine_.synchronize();
  NamedTensors tensors;
  for (BufferId id = 0; id < tape().buffers.size(); ++id) {
    if (const Buffer& buffer = tape().buffers[id]; buffer.persists() && !buffer.name.empty()) {
      tensors.emplace(buffer.name, engine_.store().read(loaded_->claims.name_of(id)));
    }
  }
  return tensors;
}

}  // namespace tape

#include "vm/running/program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "schema/checksum.h"
#include "vm/planning/symbols.h"
#include "vm/tensors/fills.h"
#include "vm/validation/validator.h"

namespace tape {
namespace {

constexpr std::size_t kMaxPlans = 32;
/// A packed copy lies beside its weight, so a function has them only if they fit in this part of the memory.
constexpr Bytes kPackedShare = 16;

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
           SymbolValues symbols)
    : engine_(engine),
      loaded_(std::move(loaded)),
      function_(function),
      symbols_(std::move(symbols)),
      prepared_(engine, loaded_->tape, function, symbols_),
      rank_claim_(claim_of(engine, loaded_->tape, function, symbols_)) {}

const DeviceTensor& Plan::tensor_for(BufferId id) const {
  const Buffer& buffer = loaded_->tape.buffers[id];
  if (buffer.persists()) {
    return persistent_tensor(engine_, *loaded_, id);
  }
  const DeviceTensor& tensor = engine_.store().get(buffer.name);
  check_matches(tensor, buffer, symbols_);
  return tensor;
}

/// Only a host's own memory can be given two names.
void Plan::check_overlaps() const {
  const std::vector<Buffer>& buffers = loaded_->tape.buffers;
  const auto start_of = [](const DeviceTensor& tensor) {
    return std::bit_cast<std::intptr_t>(tensor.memory->address());
  };
  const auto is_written = [&](BufferId id) {
    return buffers[id].storage == BufferClass::Output || buffers[id].storage == BufferClass::State;
  };
  for (const BufferId id : prepared_.external_buffers()) {
    const DeviceTensor& tensor = tensor_for(id);
    for (const BufferId other_id : tensor.borrowed ? prepared_.external_buffers() : std::vector<BufferId>()) {
      const DeviceTensor& other = tensor_for(other_id);
      if (other_id != id && (is_written(id) || is_written(other_id)) &&
          std::max(start_of(tensor), start_of(other)) <
              std::min(start_of(tensor) + tensor.bytes(), start_of(other) + other.bytes())) {
        fail(ErrorCode::BadInput, "'{}' and '{}' overlap in memory, and the run writes one of them",
             buffers[id].name, buffers[other_id].name);
      }
    }
  }
}

std::vector<Placement> Plan::pack_weights() {
  const std::vector<const WeightPacking*>& packings = prepared_.packings();
  std::set<std::pair<BufferId, std::string_view>> different;
  Bytes total = 0;
  for (const WeightPacking* packing : packings) {
    total += different.emplace(packing->weight, packing->layout).second ? packing->bytes : 0;
  }
  std::vector<Placement> places(packings.size());
  std::vector<PackedWeight> packed;
  for (std::size_t index = 0;
       total <= engine_.device().info().memory / kPackedShare && index < packings.size(); ++index) {
    const DeviceTensor& weight = tensor_for(packings[index]->weight);
    packed.push_back({weight.packed, weight.packed->version(),
                      weight.packed->copy_for(*packings[index], weight.at(), engine_.device())});
    places[index].memory = packed.back().copy.get();
  }
  packed_ = std::move(packed);
  return places;
}

Rebinding Plan::refresh() {
  const auto is_current = [](const PackedWeight& each) { return each.copies->version() == each.version; };
  if (layout_version_ == engine_.layout_version() && std::ranges::all_of(packed_, is_current)) {
    return Rebinding::Unchanged;
  }
  // If this fails halfway, the next call starts again.
  layout_version_ = 0;
  const Tape& tape = loaded_->tape;
  std::ranges::for_each(tape.functions[function_].inputs, [&](BufferId id) { tensor_for(id); });
  for (const BufferId id : tape.functions[function_].outputs) {
    const Buffer& output = tape.buffers[id];
    // Replacing the host's own buffer would leave it unwritten with no word of why.
    if (const DeviceTensor* given = engine_.store().find(output.name); given != nullptr && given->borrowed) {
      check_matches(*given, output, symbols_);
    }
    engine_.store()
        .allocate(output.name, output.type, evaluate(output.shape, symbols_))
        .packed->stop_tracking();
  }
  check_overlaps();
  std::vector<void*> addresses;
  std::vector<Placement> places;
  for (const BufferId id : prepared_.external_buffers()) {
    places.push_back(tensor_for(id).at());
    addresses.push_back(places.back().memory->address());
  }
  Memory& arena = *engine_.arena(prepared_.arena_bytes());
  std::vector<Placement> packed = pack_weights();
  for (const Placement& copy : packed) {
    addresses.push_back(copy.memory == nullptr ? nullptr : copy.memory->address());
  }
  addresses.push_back(arena.address());
  Rebinding result = Rebinding::Unchanged;
  prepared_.place(places, std::move(packed), arena);
  if (addresses != bound_) {
    bound_.clear();
    result = prepared_.bind();
    bound_ = std::move(addresses);
  }
  layout_version_ = engine_.layout_version();
  return result;
}

void Plan::upload() {
  refresh();
  prepared_.upload();
}

std::vector<PreparedFunction::Timing> Plan::profile() {
  refresh();
  return prepared_.profile();
}

void Plan::launch() {
  refresh();
  if (rank_claim_) {
    check_ranks_agree(engine_, *loaded_, *rank_claim_);
  }
  prepared_.launch();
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

std::shared_ptr<Plan> Program::prepare(FunctionId function) {
  const SymbolValues symbols = symbols_now(function);
  if (std::exchange(plans_version_, engine_.plans_version()) != engine_.plans_version()) {
    plans_.clear();
  }
  const auto known = std::ranges::find_if(plans_, [&](const std::shared_ptr<Plan>& plan) {
    return plan->function() == function && plan->symbols() == symbols;
  });
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
  } else {
    plans_.push_front(std::make_shared<Plan>(engine_, loaded_, function, symbols));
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

#include "vm/running/staged_function.h"

#include <algorithm>

namespace tape {
namespace {

constexpr std::size_t kMaxVariants = 32;

/// `values`, but only for these symbols.
SymbolValues restricted(const SymbolValues& values, const SymbolSet& symbols) {
  SymbolValues some(values.size(), kUnbound);
  std::ranges::for_each(symbols, [&](SymbolId id) { some[id] = values[id]; });
  return some;
}

}  // namespace

StagedFunction::StagedFunction(Engine& engine, const Tape& tape, const Function& function)
    : engine_(engine),
      tape_(tape),
      function_(function),
      stages_(stages_of(tape, function)),
      variants_(stages_.size()) {
  std::set<BufferId> used;
  for (std::size_t number = 0; const Stage& stage : stages_) {
    stage_starting_at_.emplace(stage.commands.data(), number++);
  }
  for (const Command& command : function.commands) {
    used.insert(command.accesses.reads.begin(), command.accesses.reads.end());
    used.insert(command.accesses.writes.begin(), command.accesses.writes.end());
  }
  std::ranges::copy_if(used, std::back_inserter(external_),
                       [&](BufferId id) { return tape.buffers[id].storage != BufferClass::Temporary; });
  for (const Requirement& requirement : function.requirements) {
    SymbolSet symbols;
    add_symbols(requirement.size, symbols);
    std::ranges::for_each(symbols, [&](SymbolId id) { requirements_.emplace(id, &requirement); });
  }
}

void StagedFunction::run(const SymbolValues& symbols, const Finder& find) {
  walk_all({symbols, find, [](const std::shared_ptr<PlacedFunction>& stage) { stage->prepared().launch(); }});
}

std::vector<PreparedFunction::Timing> StagedFunction::profile(const SymbolValues& symbols,
                                                              const Finder& find) {
  std::vector<PreparedFunction::Timing> timings;
  walk_all({symbols, find, [&](const std::shared_ptr<PlacedFunction>& stage) {
              profiled_.insert(stage);
              std::ranges::copy(stage->prepared().profile(), std::back_inserter(timings));
            }});
  return timings;
}

void StagedFunction::walk_all(Walk walk) {
  walk_through(function_.commands, walk);
  // An output that the branches taken did not write still has its shape.
  std::ranges::for_each(function_.outputs, [&](BufferId id) { tensor_for(id, walk); });
}

void StagedFunction::walk_through(std::span<const Command> commands, Walk& walk) {
  while (!commands.empty()) {
    std::size_t done = 1;
    if (const auto stage = stage_starting_at_.find(commands.data()); stage != stage_starting_at_.end()) {
      run_stage(stage->second, walk);
      done = stages_[stage->second].commands.size();
    } else if (const auto* branch = std::get_if<If>(&commands[0].operation)) {
      walk_through(holds(branch->condition, walk) ? branch->then_commands : branch->else_commands, walk);
    } else if (const auto* loop = std::get_if<While>(&commands[0].operation)) {
      run_loop(*loop, walk);
    } else {
      done = run_binds(commands, walk);
    }
    commands = commands.subspan(done);
  }
}

void StagedFunction::run_loop(const While& loop, Walk& walk) {
  const SymbolValues outer = walk.symbols;
  while (holds(loop.condition, walk)) {
    walk_through(loop.body, walk);
    for (SymbolId id = 0; id < outer.size(); ++id) {
      walk.symbols[id] = outer[id] == kUnbound ? kUnbound : walk.symbols[id];
    }
  }
}

void StagedFunction::run_stage(std::size_t number, Walk& walk) {
  const Stage& stage = stages_[number];
  std::list<Variant>& variants = variants_[number];
  const auto known = std::ranges::find_if(variants, [&](const Variant& variant) {
    const SymbolValues& own = variant.function->prepared().symbols();
    return std::ranges::all_of(stage.symbols, [&](SymbolId id) { return own[id] == walk.symbols[id]; });
  });
  if (known != variants.end()) {
    variants.splice(variants.begin(), variants, known);
  } else {
    variants.push_front({std::make_shared<PlacedFunction>(engine_, stage.tape, stage.function(),
                                                          restricted(walk.symbols, stage.symbols))});
    ++preparations_;
    if (variants.size() > kMaxVariants) {
      engine_.drain();
      variants.pop_back();
    }
  }
  Variant& variant = variants.front();
  if (variant.memory_version != memory_version_ || !variant.function->is_current()) {
    variant.function->place(
        [&](BufferId id) -> const DeviceTensor& { return tensor_for(stage.buffers[id], walk); });
    variant.memory_version = memory_version_;
  }
  walk.start(variant.function);
}

/// One wait serves all of them.
std::size_t StagedFunction::run_binds(std::span<const Command> commands, Walk& walk) {
  const auto is_bind = [](const Command& each) { return std::holds_alternative<Bind>(each.operation); };
  const std::span binds(commands.begin(), std::ranges::find_if_not(commands, is_bind));
  std::vector<std::int64_t> values(binds.size());
  std::vector<std::pair<std::size_t, Placement>> sources;
  for (std::size_t index = 0; index < binds.size(); ++index) {
    if (const std::optional<BufferId> source = std::get<Bind>(binds[index].operation).source) {
      sources.emplace_back(index, tensor_for(*source, walk).at());
    }
  }
  for (const auto& [index, place] : sources) {
    engine_.device().start_download(std::as_writable_bytes(std::span(&values[index], 1)), place);
  }
  if (!sources.empty()) {
    engine_.synchronize();
  }
  for (std::size_t index = 0; index < binds.size(); ++index) {
    const auto& bind = std::get<Bind>(binds[index].operation);
    set_symbol(binds[index], bind.source ? values[index] : bind.size.evaluate(walk.symbols), walk.symbols);
  }
  return binds.size();
}

void StagedFunction::set_symbol(const Command& bind, std::int64_t value, SymbolValues& symbols) const {
  const SymbolId id = std::get<Bind>(bind.operation).symbol;
  if (std::exchange(symbols[id], checked_value(tape_, bind, value)) != kUnbound) {
    return;
  }
  for (auto [entry, end] = requirements_.equal_range(id); entry != end; ++entry) {
    const Size& size = entry->second->size;
    if (size.is_bound(symbols) && size.evaluate(symbols) < 0) {
      SymbolSet involved;
      add_symbols(size, involved);
      check_requirement(tape_, *entry->second, restricted(symbols, involved));
    }
  }
}

bool StagedFunction::holds(BufferId condition, const Walk& walk) {
  std::byte value{};
  engine_.device().start_download({&value, 1}, tensor_for(condition, walk).at());
  engine_.synchronize();
  return value != std::byte{0};
}

const DeviceTensor& StagedFunction::tensor_for(BufferId id, const Walk& walk) {
  const Buffer& buffer = tape_.buffers[id];
  if (buffer.storage != BufferClass::Temporary) {
    return walk.find(id, walk.symbols);
  }
  DeviceTensor& tensor = lasting_[id];
  tensor.type = buffer.type;
  tensor.shape = evaluate(buffer.shape, walk.symbols);
  if (!tensor.memory || tensor.memory->size() < tensor.bytes()) {
    // Room to spare keeps a tensor that grows a little at each turn from moving at each.
    const Bytes bytes = std::max(tensor.bytes(), tensor.memory ? tensor.memory->size() / 2 * 3 : 0);
    ++memory_version_;
    tensor.memory.reset();
    tensor.memory = engine_.device().allocate(aligned_size(bytes));
  }
  return tensor;
}

}  // namespace tape

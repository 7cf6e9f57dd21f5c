#include "vm/planning/symbols.h"

#include <algorithm>

namespace tape {
namespace {

/// `rows` are those of the function's first input.
std::int64_t value_of(RankSymbol symbol, const RankPlace& place, std::int64_t rows) {
  const Share share = place.share.value_or(Share{place.rank * rows, rows, place.ranks * rows});
  return std::array<std::int64_t, 5>{place.ranks, place.rank, share.first, share.count, share.all}.at(
      static_cast<std::size_t>(symbol));
}

void bind_rank_symbols(const Tape& tape, const std::vector<Shape>& shapes, const RankPlace& place,
                       SymbolValues& values) {
  const auto batched = std::ranges::find_if(shapes, [](const Shape& shape) { return !shape.empty(); });
  const std::int64_t rows =
      batched == shapes.end() ? 1 : std::min(batched->front(), kMostGlobalSamples / place.ranks);
  for (SymbolId id = 0; id < values.size(); ++id) {
    if (const std::optional<RankSymbol> which = as_rank_symbol(tape.symbols[id]);
        which && values[id] == kUnbound) {
      values[id] = std::clamp(value_of(*which, place, rows), tape.symbols[id].lower, tape.symbols[id].upper);
    }
  }
}

}  // namespace

SymbolValues bind_symbols(const Tape& tape, const Function& function, const std::vector<Shape>& shapes,
                          const RankPlace& place) {
  SymbolValues values(tape.symbols.size(), kUnbound);
  std::vector<std::string> sources(tape.symbols.size());
  const auto mismatch = [&](std::size_t index, const std::string& detail) {
    const Buffer& input = tape.buffers[function.inputs[index]];
    fail(ErrorCode::BadInput, "input '{}' of {} has shape {}, but must be {}{}", input.name, function.name,
         to_string(shapes[index]), to_string(input.shape), detail);
  };
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    const Buffer& input = tape.buffers[function.inputs[index]];
    if (shapes[index].size() != input.shape.size()) {
      mismatch(index, "");
    }
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const std::optional<SymbolId> id = input.shape[axis].as_symbol();
      const std::int64_t value = shapes[index][axis];
      if (!id) {
        continue;
      }
      const Symbol& symbol = tape.symbols[*id];
      if (values[*id] != kUnbound && values[*id] != value) {
        mismatch(index, fmt::format(", and '{}' has {} = {}", sources[*id], symbol.name, values[*id]));
      }
      if (value > symbol.upper) {
        mismatch(index, fmt::format(" with {0} <= {1}; compile with --dim {0}={2} to raise the bound",
                                    symbol.name, symbol.upper, value));
      }
      if (value < symbol.lower) {
        mismatch(index, fmt::format(" with {} >= {}", symbol.name, symbol.lower));
      }
      values[*id] = value;
      sources[*id] = input.name;
    }
  }
  bind_rank_symbols(tape, shapes, place, values);
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    if (evaluate(tape.buffers[function.inputs[index]].shape, values) != shapes[index]) {
      mismatch(index, "");
    }
  }
  check_requirements(tape, function, values);
  return values;
}

void check_requirement(const Tape& tape, const Requirement& requirement, const SymbolValues& symbols) {
  if (!requirement.size.is_bound(symbols) || requirement.size.evaluate(symbols) >= 0) {
    return;
  }
  std::vector<std::string> known;
  for (SymbolId id = 0; id < symbols.size(); ++id) {
    if (symbols[id] != kUnbound && !as_rank_symbol(tape.symbols[id])) {
      known.push_back(fmt::format("{} = {}", tape.symbols[id].name, symbols[id]));
    }
  }
  const Location& location = tape.locations[requirement.location];
  throw Error(ErrorCode::BadInput,
              fmt::format("{}: {}, with {}", to_string(location), requirement.message, join(known)),
              location);
}

void check_requirements(const Tape& tape, const Function& function, const SymbolValues& symbols) {
  for (const Requirement& requirement : function.requirements) {
    check_requirement(tape, requirement, symbols);
  }
}

std::int64_t checked_value(const Tape& tape, const Command& bind, std::int64_t value) {
  const Symbol& symbol = tape.symbols[std::get<Bind>(bind.operation).symbol];
  if (value < symbol.lower || value > symbol.upper) {
    const Location& location = tape.locations[bind.location];
    throw Error(ErrorCode::Fault,
                fmt::format("{}: {}: the computed size {} is outside its bounds, {} to {}",
                            to_string(location), location.op, value, symbol.lower, symbol.upper),
                location);
  }
  return value;
}

SymbolValues choose_symbols(const Tape& tape, const Dimensions& chosen, std::int64_t usual) {
  SymbolValues values;
  std::vector<std::string> names;
  for (const Symbol& symbol : tape.symbols) {
    const auto found = chosen.find(symbol.name);
    const std::optional<RankSymbol> of_ranks = as_rank_symbol(symbol);
    values.push_back(
        std::clamp(found == chosen.end() ? (of_ranks ? value_of(*of_ranks, {}, 1) : usual) : found->second,
                   symbol.lower, symbol.upper));
    names.push_back(symbol.name);
    if (found != chosen.end() && found->second != values.back()) {
      fail(ErrorCode::BadInput, "{} = {} is outside its bounds, {} to {}", symbol.name, found->second,
           symbol.lower, symbol.upper);
    }
  }
  for (const auto& entry : chosen) {
    if (std::ranges::count(names, entry.first) == 0) {
      fail(ErrorCode::BadInput, "the tape has no dimension '{}'{}", entry.first,
           suggestion(entry.first, names));
    }
  }
  return values;
}

std::string signature_of(const Tape& tape, const Function& function) {
  const auto describe = [&](BufferId id) {
    return fmt::format("{}: {}", tape.buffers[id].name,
                       to_string(tape.buffers[id].type, tape.buffers[id].shape));
  };
  return fmt::format("{}({}) -> ({})", function.name, join(function.inputs, ", ", describe),
                     join(function.outputs, ", ", describe));
}

void add_used_symbols(std::span<const Command> commands, SymbolSet& symbols) {
  for (const Command& command : commands) {
    for (const View* view : views_of(command.operation)) {
      add_symbols(view->offset, symbols);
      add_symbols(view->shape, symbols);
      add_symbols(view->strides, symbols);
    }
    for (const Kernel* kernel : kernels_of(command.operation)) {
      for (const Sizes* sizes : {&kernel->outer, &kernel->inner, &kernel->sizes}) {
        add_symbols(*sizes, symbols);
      }
    }
    if (const auto* composite = std::get_if<Composite>(&command.operation)) {
      add_symbols(composite->attributes, symbols);
    }
    std::ranges::for_each(bodies_of(command.operation),
                          [&](const Commands* body) { add_used_symbols(*body, symbols); });
  }
}

}  // namespace tape

#include "schema/tape.h"

#include <algorithm>
#include <array>

namespace tape {
namespace {

void append(std::vector<BufferId>& to, const std::vector<BufferId>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

void make_set(std::vector<BufferId>& buffers) {
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
}

template <typename Item>
std::vector<const Item*> read_only(const std::vector<Item*>& items) {
  return {items.begin(), items.end()};
}

template <typename Item>
std::uint64_t place_in(std::vector<Item>& items, const Item& item) {
  const auto place = static_cast<std::uint64_t>(std::ranges::find(items, item) - items.begin());
  if (place == items.size()) {
    items.push_back(item);
  }
  return place;
}

}  // namespace

std::string_view name_of(BufferClass storage) {
  constexpr std::array<std::string_view, 5> kNames = {"input", "output", "constant", "state", "temporary"};
  return kNames.at(static_cast<std::size_t>(storage));
}

std::string_view name_of(FillKind kind) {
  constexpr std::array<std::string_view, 6> kNames = {"none", "data", "value", "uniform", "normal", "seed"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(const Operation& operation) {
  constexpr std::array<std::string_view, std::variant_size_v<Operation>> kNames = {
      "kernel", "matmul", "if", "while", "call", "composite", "bind"};
  return kNames.at(operation.index());
}

bool is_dense(const View& view) {
  const Sizes dense = row_major_strides(view.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != dense[axis]) {
      return false;
    }
  }
  return true;
}

bool is_dense(const View& view, const SymbolValues& symbols) {
  return is_dense(
      {view.buffer, 0, sizes_of(evaluate(view.shape, symbols)), sizes_of(evaluate(view.strides, symbols))});
}

ValueId Kernel::add(Instruction instruction) {
  code.push_back(std::move(instruction));
  return static_cast<ValueId>(code.size() - 1);
}

std::uint64_t Kernel::number_of(const View& operand) { return place_in(operands, operand); }
std::uint64_t Kernel::number_of(const Size& size) { return place_in(sizes, size); }

Command Command::of(Operation operation, LocationId location) {
  Accesses accesses = accesses_of(operation);
  return {std::move(operation), std::move(accesses), location};
}

std::vector<FunctionId> Tape::exported_functions() const {
  std::vector<FunctionId> exported;
  for (FunctionId id = 0; id < functions.size(); ++id) {
    if (!functions[id].internal) {
      exported.push_back(id);
    }
  }
  return exported;
}

FunctionId Tape::function_named(std::string_view name) const {
  const std::vector<FunctionId> exported = exported_functions();
  std::vector<std::string> names;
  for (const FunctionId id : exported) {
    if (functions[id].name == name || (name.empty() && exported.size() == 1)) {
      return id;
    }
    names.push_back(functions[id].name);
  }
  if (name.empty()) {
    fail(ErrorCode::BadInput, "name one of the tape's functions: {}", join(names));
  }
  fail(ErrorCode::BadInput, "the tape has no function '{}' (it has {}){}", name, join(names),
       suggestion(name, names));
}

std::vector<Kernel*> kernels_of(Operation& operation) {
  std::vector<Kernel*> kernels;
  if (auto* kernel = std::get_if<Kernel>(&operation)) {
    kernels.push_back(kernel);
  } else if (auto* matmul = std::get_if<Matmul>(&operation)) {
    for (std::optional<Kernel>* part : {&matmul->prologue, &matmul->epilogue}) {
      if (*part) {
        kernels.push_back(&**part);
      }
    }
  }
  return kernels;
}

std::vector<Commands*> bodies_of(Operation& operation) {
  if (auto* branch = std::get_if<If>(&operation)) {
    return {&branch->then_commands, &branch->else_commands};
  }
  if (auto* loop = std::get_if<While>(&operation)) {
    return {&loop->body};
  }
  if (auto* composite = std::get_if<Composite>(&operation)) {
    return {&composite->fallback};
  }
  return {};
}

SymbolSet computed_symbols(std::span<const Command> commands) {
  SymbolSet symbols;
  for (const Command& command : commands) {
    if (const auto* bind = std::get_if<Bind>(&command.operation)) {
      symbols.insert(bind->symbol);
    }
    for (const Commands* body : bodies_of(command.operation)) {
      symbols.merge(computed_symbols(*body));
    }
  }
  return symbols;
}

void add_symbols(const Attributes& attributes, SymbolSet& symbols) {
  for (const auto& entry : attributes.entries()) {
    if (const auto* size = std::get_if<Size>(&entry.second)) {
      add_symbols(*size, symbols);
    } else if (const auto* sizes = std::get_if<Sizes>(&entry.second)) {
      add_symbols(*sizes, symbols);
    }
  }
}

std::vector<View*> views_of(Operation& operation) {
  std::vector<View*> views;
  if (auto* matmul = std::get_if<Matmul>(&operation)) {
    views = {&matmul->left, &matmul->right, &matmul->product};
  } else if (auto* composite = std::get_if<Composite>(&operation)) {
    for (std::vector<View>* list : {&composite->inputs, &composite->outputs}) {
      std::ranges::transform(*list, std::back_inserter(views), [](View& view) { return &view; });
    }
  }
  for (Kernel* kernel : kernels_of(operation)) {
    for (View& operand : kernel->operands) {
      views.push_back(&operand);
    }
  }
  return views;
}

std::vector<const Kernel*> kernels_of(const Operation& operation) {
  return read_only(kernels_of(const_cast<Operation&>(operation)));
}

std::vector<const Commands*> bodies_of(const Operation& operation) {
  return read_only(bodies_of(const_cast<Operation&>(operation)));
}

std::vector<const View*> views_of(const Operation& operation) {
  return read_only(views_of(const_cast<Operation&>(operation)));
}

Accesses accesses_of(const Operation& operation) {
  Accesses accesses = std::visit(
      Overloaded{
          [](const Kernel&) { return Accesses{}; },
          [](const Matmul& matmul) {
            return Accesses{{matmul.left.buffer, matmul.right.buffer}, {matmul.product.buffer}};
          },
          [](const If& branch) {
            return Accesses{{branch.condition}, {}};
          },
          [](const While& loop) {
            return Accesses{{loop.condition}, {}};
          },
          [](const Call& call) {
            return Accesses{call.inputs, call.outputs};
          },
          [](const Bind& bind) {
            return bind.source ? Accesses{{*bind.source}, {}} : Accesses{};
          },
          [](const Composite& composite) {
            Accesses own;
            std::ranges::transform(composite.inputs, std::back_inserter(own.reads), &View::buffer);
            std::ranges::transform(composite.outputs, std::back_inserter(own.writes), &View::buffer);
            return own;
          },
      },
      operation);
  for (const Kernel* kernel : kernels_of(operation)) {
    for (const Instruction& instruction : kernel->code) {
      const bool loads = instruction.opcode == Opcode::Load;
      if ((loads || instruction.opcode == Opcode::Store) && instruction.immediate < kernel->operands.size()) {
        (loads ? accesses.reads : accesses.writes).push_back(kernel->operands[instruction.immediate].buffer);
      }
    }
  }
  for (const Commands* body : bodies_of(operation)) {
    for (const Command& command : *body) {
      append(accesses.reads, command.accesses.reads);
      append(accesses.writes, command.accesses.writes);
    }
  }
  make_set(accesses.reads);
  make_set(accesses.writes);
  return accesses;
}

void rename_buffers(Command& command, const std::function<BufferId(BufferId)>& rename) {
  for (View* view : views_of(command.operation)) {
    view->buffer = rename(view->buffer);
  }
  for (Commands* body : bodies_of(command.operation)) {
    for (Command& nested : *body) {
      rename_buffers(nested, rename);
    }
  }
  if (auto* branch = std::get_if<If>(&command.operation)) {
    branch->condition = rename(branch->condition);
  } else if (auto* loop = std::get_if<While>(&command.operation)) {
    loop->condition = rename(loop->condition);
  } else if (auto* call = std::get_if<Call>(&command.operation)) {
    std::ranges::transform(call->inputs, call->inputs.begin(), rename);
    std::ranges::transform(call->outputs, call->outputs.begin(), rename);
  } else if (auto* bind = std::get_if<Bind>(&command.operation); bind != nullptr && bind->source) {
    bind->source = rename(*bind->source);
  }
  command.accesses = accesses_of(command.operation);
}

}  // namespace tape

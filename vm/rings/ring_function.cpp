#include "vm/rings/ring_function.h"

#include <algorithm>

namespace tape {
namespace {

/// A ring's products are plain sums. One this large takes far longer than the launch that a ring saves.
constexpr std::int64_t kMostRingProducts = std::int64_t{1} << 26;
constexpr Bytes kMostMessageBytes = 16 << 20;

void fix_sizes(Sizes& sizes, const SymbolValues& symbols) { sizes = sizes_of(evaluate(sizes, symbols)); }

void fix_commands(Commands& commands, const Tape& tape, const SymbolValues& symbols) {
  for (Command& command : commands) {
    for (View* view : views_of(command.operation)) {
      view->offset = view->offset.evaluate(symbols);
      fix_sizes(view->shape, symbols);
      fix_sizes(view->strides, symbols);
    }
    for (Kernel* kernel : kernels_of(command.operation)) {
      for (Sizes* sizes : {&kernel->outer, &kernel->inner, &kernel->sizes}) {
        fix_sizes(*sizes, symbols);
      }
    }
    if (const auto* collective = std::get_if<Composite>(&command.operation)) {
      fail(ErrorCode::BadInput, "{}: {} cannot be a step of a ring",
           to_string(tape.locations[command.location]), collective->name);
    }
    const auto* matmul = std::get_if<Matmul>(&command.operation);
    if (matmul != nullptr &&
        count_of(evaluate(matmul->product.shape)) >
            kMostRingProducts / std::max<std::int64_t>(matmul->left.shape[2].constant(), 1)) {
      const Location& location = tape.locations[command.location];
      fail(ErrorCode::BadInput,
           "{}: {}: the matmul of {} and {} cannot be a step of a ring, which takes up to {} multiplications",
           to_string(location), location.op, to_string(matmul->left.shape), to_string(matmul->right.shape),
           kMostRingProducts);
    }
    for (Commands* body : bodies_of(command.operation)) {
      fix_commands(*body, tape, symbols);
    }
  }
}

}  // namespace

Expansion ring_steps(const Engine& engine, const Tape& tape, FunctionId function,
                     const SymbolValues& symbols) {
  Expansion steps = expand(engine, tape, function, symbols,
                           {[](const Composite&) { return false; }, [](LocationId id) { return id; }});
  fix_commands(steps.commands, tape, symbols);
  std::vector<BufferId> used = tape.functions[function].inputs;
  used.insert(used.end(), tape.functions[function].outputs.begin(), tape.functions[function].outputs.end());
  for (const Command& command : steps.commands) {
    used.insert(used.end(), command.accesses.reads.begin(), command.accesses.reads.end());
    used.insert(used.end(), command.accesses.writes.begin(), command.accesses.writes.end());
  }
  std::ranges::for_each(used, [&](BufferId id) { fix_sizes(steps.buffers[id].shape, symbols); });
  return steps;
}

RingMessage message_of(const std::vector<BufferId>& ids, const std::vector<Buffer>& buffers) {
  RingMessage message;
  Bytes end = 0;
  for (const BufferId id : ids) {
    const Bytes bytes = bytes_of(buffers[id].type, evaluate(buffers[id].shape));
    message.fields.push_back({id, divide_rounding_up(end, 16) * 16, bytes});
    if (bytes > kMostMessageBytes - message.fields.back().offset) {
      fail(ErrorCode::BadInput, "with '{}', a ring's message would pass its limit of {} bytes",
           buffers[id].name, kMostMessageBytes);
    }
    end = message.fields.back().offset + bytes;
  }
  message.words = std::max<std::int64_t>(divide_rounding_up(end, 4), 1);
  return message;
}

}  // namespace tape

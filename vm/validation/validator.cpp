#include "vm/validation/validator.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/quantised/quantizer.h"
#include "ops/collectives/rank_symbols.h"

namespace tape {
namespace {

template <typename... Arguments>
void require(bool holds, fmt::format_string<Arguments...> rule, Arguments&&... arguments) {
  if (!holds) {
    fail(ErrorCode::BadTape, rule, std::forward<Arguments>(arguments)...);
  }
}

/// What a draw gives: the buffer's own tensor, or the floats that are quantised for it.
TensorType drawn_type(const Buffer& buffer) {
  if (buffer.encoding.empty()) {
    return {buffer.type, buffer.shape};
  }
  const WeightEncoding encoding = parse_weight_encoding(buffer.encoding);
  require(can_quantize_to(encoding), "a draw cannot be quantised to its encoding");
  return {DType::F32, sizes_of(encoding.shape())};
}

void check_fill(const Buffer& buffer) {
  const Fill& fill = buffer.fill;
  require(fill.kind == FillKind::None || buffer.persists(), "only a constant or state has a first value");
  if (fill.kind == FillKind::Data) {
    require(fill.data.type() == buffer.type && sizes_of(fill.data.shape()) == buffer.shape,
            "its data has another type or shape");
  } else if (fill.kind == FillKind::Uniform || fill.kind == FillKind::Normal) {
    const TensorType drawn = drawn_type(buffer);
    require(is_float(drawn.type) && fill.position % 4 == 0,
            "a random fill needs floats, and a position that is a multiple of 4");
    require(!fill.zero_row ||
                (!drawn.shape.empty() && std::cmp_less(*fill.zero_row, drawn.shape[0].range().lower)),
            "the row of zeros is not one of the tensor");
  } else if (fill.kind == FillKind::Seed) {
    require(buffer.type == DType::U64 && buffer.shape.empty(), "a seed is a u64 scalar");
  }
}

void check_buffer(const Buffer& buffer) {
  require(buffer.shape.size() <= kMaxRank, "its rank is above {}", kMaxRank);
  const bool may_be_unnamed = buffer.storage == BufferClass::Temporary ||
                              (buffer.storage == BufferClass::Constant && buffer.fill.kind != FillKind::None);
  require(may_be_unnamed || !buffer.name.empty(), "it needs a name");
  if (buffer.persists()) {
    require(is_static(buffer.shape), "a constant or state needs a static shape");
    count_of(evaluate(buffer.shape));
  }
  require(buffer.encoding.empty() || (buffer.storage == BufferClass::Constant && buffer.type == DType::U32 &&
                                      buffer.shape == Sizes{parse_weight_encoding(buffer.encoding).words()}),
          "it is not a u32 constant of the size that its encoding implies");
  check_fill(buffer);
}

class Validator {
 public:
  explicit Validator(const Tape& tape) : tape_(tape), users_(tape.buffers.size()) {}

  void run() {
    for (const Symbol& symbol : tape_.symbols) {
      require(symbol.lower >= 0 && symbol.lower <= symbol.upper, "the bounds of '{}' are negative or crossed",
              symbol.name);
    }
    for (BufferId id = 0; id < tape_.buffers.size(); ++id) {
      const Buffer& buffer = tape_.buffers[id];
      with_context(fmt::format("buffer {}", id), [&] { check_buffer(buffer); });
      require(!buffer.persists() || buffer.name.empty() || persistent_names_.insert(buffer.name).second,
              "two tensors are named '{}'", buffer.name);
    }
    std::set<std::string_view> names;
    for (const Function& function : tape_.functions) {
      require(!function.name.empty() && names.insert(function.name).second,
              "function '{}' needs a name of its own", function.name);
      with_context(fmt::format("function '{}'", function.name), [&] { check_function(function); });
    }
    for (const BufferId id : private_buffers_) {
      require(
          tape_.buffers[id].storage == BufferClass::Temporary && users_[id] == 1,
          "buffer {} passes between the parts of a matmul, so it must be a temporary that nothing else uses",
          id);
    }
  }

 private:
  struct Extent {
    std::size_t commands = 0;
    int depth = 0;
  };

  struct StateUse {
    bool reads = false;
    bool writes = false;
  };

  const Buffer& buffer(BufferId id) const {
    require(id < tape_.buffers.size(), "there is no buffer {}", id);
    return tape_.buffers[id];
  }

  void check_location(LocationId id) const {
    require(id < tape_.locations.size(), "there is no location {}", id);
  }

  void check_signature(const Function& function) {
    std::set<std::string_view> names;
    arguments_.clear();
    for (const BufferClass storage : {BufferClass::Input, BufferClass::Output}) {
      for (const BufferId id : storage == BufferClass::Input ? function.inputs : function.outputs) {
        const std::string& name = buffer(id).name;
        require(buffer(id).storage == storage, "buffer {} is listed as an {}, but is not one", id,
                name_of(storage));
        require(names.insert(name).second && !persistent_names_.contains(name), "two tensors are named '{}'",
                name);
        arguments_.insert(id);
      }
    }
  }

  void check_computed_symbols(const Function& function) {
    const SymbolSet computed = computed_symbols(function.commands);
    SymbolSet given;
    std::ranges::for_each(function.inputs, [&](BufferId id) { add_symbols(buffer(id).shape, given); });
    for (const SymbolId id : computed) {
      require(id < tape_.symbols.size(), "there is no symbol {}", id);
      require(!given.contains(id) && !as_rank_symbol(tape_.symbols[id]),
              "it binds '{}', which its inputs or the ranks decide", tape_.symbols[id].name);
    }
    computes_sizes_.push_back(!computed.empty());
  }

  void check_function(const Function& function) {
    check_signature(function);
    if (const std::optional<FunctionId> other = function.stands_for) {
      require(function.internal && *other < extents_.size() &&
                  tape_.functions[*other].inputs == function.inputs &&
                  tape_.functions[*other].outputs == function.outputs,
              "it must be internal, and stand for an earlier function with the same inputs and outputs");
    }
    for (const Requirement& requirement : function.requirements) {
      check_location(requirement.location);
    }
    check_computed_symbols(function);
    reaches_state_ = {};
    extents_.push_back(check_commands(function.commands, 0));
    state_use_.push_back(reaches_state_);
    require(function.kernel.empty() ||
                (function.outputs.size() == 1 && !reaches_state_.reads && !reaches_state_.writes),
            "a function that names a kernel has one output, and uses no state");
    std::set<BufferId> written;
    for (const Command& command : function.commands) {
      written.insert(command.accesses.writes.begin(), command.accesses.writes.end());
    }
    for (const BufferId id : function.outputs) {
      require(written.contains(id), "nothing writes the output '{}'", buffer(id).name);
    }
  }

  Extent check_commands(const Commands& commands, int depth) {
    Extent total{0, depth};
    for (std::size_t index = 0; index < commands.size(); ++index) {
      const Extent own =
          with_context(fmt::format("command {} ({})", index, name_of(commands[index].operation)),
                       [&] { return check_command(commands[index], depth); });
      total = {total.commands + own.commands, std::max(total.depth, own.depth)};
      require(total.commands <= kMaxExpandedCommands, "with calls expanded there are more than {} commands",
              kMaxExpandedCommands);
    }
    return total;
  }

  Extent check_command(const Command& command, int depth) {
    require(depth <= kMaxNesting, "commands are nested more than {} deep", kMaxNesting);
    check_location(command.location);
    for (const View* view : views_of(command.operation)) {
      buffer(view->buffer);
      require(view->shape.size() == view->strides.size() && view->shape.size() <= kMaxKernelAxes + kMaxRank,
              "a view needs a stride for each axis, and at most {} axes", kMaxKernelAxes + kMaxRank);
    }
    for (const Kernel* kernel : kernels_of(command.operation)) {
      validate_kernel(*kernel, tape_);
    }
    Extent extent{1, depth};
    std::visit([&](const auto& operation) { check_operation(operation, extent); }, command.operation);
    for (const Commands* body : bodies_of(command.operation)) {
      const Extent nested = check_commands(*body, depth + 1);
      extent = {extent.commands + nested.commands, std::max(extent.depth, nested.depth)};
    }
    check_accesses(command);
    return extent;
  }

  void check_accesses(const Command& command) {
    const Accesses& accesses = command.accesses;
    require(accesses == accesses_of(command.operation),
            "its read and write sets are not those of its operation");
    std::vector<BufferId> used;
    std::ranges::set_union(accesses.reads, accesses.writes, std::back_inserter(used));
    for (const BufferId id : used) {
      const bool is_argument =
          buffer(id).storage == BufferClass::Input || buffer(id).storage == BufferClass::Output;
      require(!is_argument || arguments_.contains(id), "buffer {} belongs to another function", id);
      reaches_state_.reads |= buffer(id).storage == BufferClass::State;
      users_[id] += bodies_of(command.operation).empty() ? 1 : 0;
    }
    for (const BufferId id : accesses.writes) {
      reaches_state_.writes |= buffer(id).storage == BufferClass::State;
      require(buffer(id).storage != BufferClass::Input && buffer(id).storage != BufferClass::Constant,
              "it writes buffer {}, which is read-only", id);
    }
  }

  static void check_operation(const Kernel& /*kernel*/, Extent& /*extent*/) {}

  void check_operation(const Matmul& matmul, Extent& /*extent*/) {
    const auto& [left, right, product] =
        std::tie(matmul.left.shape, matmul.right.shape, matmul.product.shape);
    require(left.size() == 3 && right.size() == 3 && right[0] == left[0] && right[1] == left[2] &&
                product == Sizes{left[0], left[1], right[2]},
            "the shapes {} @ {} = {} do not agree", to_string(left), to_string(right), to_string(product));
    const BufferId result = matmul.product.buffer;
    const DType type = buffer(result).type;
    require(is_float(type) && !is_float8(type) && buffer(matmul.left.buffer).type == type &&
                buffer(matmul.right.buffer).type == type,
            "its three buffers must have one float type, which is not an fp8");
    require(result != matmul.left.buffer && result != matmul.right.buffer &&
                buffer(result).storage != BufferClass::State,
            "the product must not be an operand or state");
    if (matmul.prologue) {
      std::ranges::copy(accesses_of(*matmul.prologue).writes, std::back_inserter(private_buffers_));
    }
    if (matmul.epilogue) {
      private_buffers_.push_back(result);
    }
  }

  void check_operation(const Composite& composite, Extent& /*extent*/) {
    validate_composite(composite, tape_);
    require(computed_symbols(composite.fallback).empty(), "a fallback cannot bind a symbol");
    for (const std::vector<View>* list : {&composite.inputs, &composite.outputs}) {
      std::ranges::for_each(*list, [&](const View& view) {
        require(!is_float8(buffer(view.buffer).type), "it has a view of fp8");
        ++users_[view.buffer];
      });
    }
  }

  void check_condition(BufferId id) {
    require(buffer(id).type == DType::Bool && product_of(buffer(id).shape) == 1,
            "its condition must hold one bool");
    ++users_[id];
  }

  void check_operation(const If& branch, Extent& /*extent*/) { check_condition(branch.condition); }
  void check_operation(const While& loop, Extent& /*extent*/) { check_condition(loop.condition); }

  void check_operation(const Bind& bind, Extent& /*extent*/) {
    require(!bind.source ||
                (buffer(*bind.source).type == DType::I64 && product_of(buffer(*bind.source).shape) == 1),
            "its source must hold one i64");
  }

  void check_passed(const std::vector<BufferId>& given, const std::vector<BufferId>& wanted) const {
    require(given.size() == wanted.size(), "it passes {} buffers for {}", given.size(), wanted.size());
    for (std::size_t index = 0; index < given.size(); ++index) {
      const Buffer& passed = buffer(given[index]);
      const Buffer& expected = buffer(wanted[index]);
      require(passed.type == expected.type && passed.shape == expected.shape,
              "it passes {} for '{}', which is {}", to_string(passed.type, passed.shape), expected.name,
              to_string(expected.type, expected.shape));
    }
  }

  void check_operation(const Call& call, Extent& extent) {
    require(call.function < extents_.size(), "it may only call an earlier function");
    const Function& callee = tape_.functions[call.function];
    require(!computes_sizes_[call.function], "it calls a function that binds a symbol");
    check_passed(call.inputs, callee.inputs);
    check_passed(call.outputs, callee.outputs);
    std::set<BufferId> seen(call.inputs.begin(), call.inputs.end());
    for (const BufferId id : call.outputs) {
      require(seen.insert(id).second, "buffer {} is an output of the call, and is passed twice", id);
    }
    // A callee's own writes to state could otherwise alias its arguments.
    const StateUse use = state_use_[call.function];
    const auto is_state = [&](BufferId id) { return buffer(id).storage == BufferClass::State; };
    require(std::ranges::none_of(call.outputs, is_state) &&
                (!use.writes || std::ranges::none_of(call.inputs, is_state)),
            "state can be passed only as an input, to a function that writes none");
    reaches_state_ = {reaches_state_.reads || use.reads, reaches_state_.writes || use.writes};
    extent = {1 + extents_[call.function].commands, extent.depth + 1 + extents_[call.function].depth};
    require(extent.depth <= kMaxNesting, "calls are nested more than {} deep", kMaxNesting);
  }

  const Tape& tape_;
  std::set<std::string_view> persistent_names_;
  std::set<BufferId> arguments_;
  std::vector<Extent> extents_;
  std::vector<StateUse> state_use_;
  std::vector<bool> computes_sizes_;
  StateUse reaches_state_;
  std::vector<std::size_t> users_;
  std::vector<BufferId> private_buffers_;
};

}  // namespace

void validate(const Tape& tape) {
  try {
    Validator(tape).run();
  } catch (const Error& error) {
    fail(ErrorCode::BadTape, "the tape is not valid: {}", error.what());
  }
}

}  // namespace tape

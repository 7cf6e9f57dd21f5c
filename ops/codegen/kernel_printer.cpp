#include "ops/codegen/kernel_printer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/codegen/early_stores.h"
#include "ops/codegen/statement_writer.h"
#include "ops/definitions/signatures.h"

namespace tape {
namespace {

using Kind = KernelParameter::Kind;
using Pass = KernelAnalysis::Pass;

/// In the printed text, `lane` runs over a vector and `visit` over the vectors that a thread holds.
class Printer : StatementWriter {
 public:
  Printer(const Kernel& kernel, const Block& block, const KernelSchedule& schedule, const Dialect& language,
          const KernelAnalysis& analysis, const EarlyStores& early)
      : StatementWriter(language, schedule.wide_index ? DType::I64 : DType::I32),
        kernel_(kernel),
        block_(block),
        schedule_(schedule),
        analysis_(analysis),
        early_(early),
        vector_axis_((schedule.along_rows ? kernel.rank() : kernel.outer.size()) - 1),
        computed_(kernel.code.size()) {}

  /// Prints passes `first` to `last`. Earlier ones have left partial results in the workspace.
  PrintedKernel print(std::size_t first, std::size_t last) {
    locate();
    for (std::size_t number = 0; number <= last; ++number) {
      const Pass& pass = analysis_.passes[number];
      in_first_pass_ = number == 0;
      instructions(pass.row_values);
      start_reductions(pass);
      if (number < first) {
        gather_partials(pass);
      } else if (pass.visits_elements()) {
        visit_elements(pass, number > 0 && pass.reductions.empty());
      }
      finish_reductions(pass);
    }
    const bool ends_split_rows = schedule_.splits > 1 && last + 1 == analysis_.passes.size();
    open(kernel_.inner.empty() ? ""
         : ends_split_rows     ? "if (live && part == 0 && split == 0)"
                               : "if (live && part == 0)");
    store_partials(analysis_.passes[last]);
    if (last + 1 == analysis_.passes.size()) {
      instructions(analysis_.row_stores);
    }
    close();
    printed_.groups =
        schedule_.row_groups *
        (schedule_.clustered || analysis_.passes[last].visits_elements() ? schedule_.splits : 1);
    printed_.cluster = schedule_.clustered ? static_cast<int>(schedule_.splits) : 1;
    printed_.group_threads = schedule_.group_threads();
    printed_.body = take_text();
    return std::move(printed_);
  }

 private:
  void for_lanes(bool lanes, const std::string& text) {
    if (lanes) {
      fixed_loop("lane", schedule_.vector, [&] { line(text); });
    } else {
      line(text);
    }
  }

  // ------------------------------------------------------------------------------------ Parameters

  template <typename Key>
  std::string parameter(std::map<Key, std::string>& known, const Key& key, KernelParameter added) {
    const auto [entry, is_new] = known.try_emplace(key, fmt::format("{}{}", added.name, known.size()));
    if (is_new) {
      added.name = entry->second;
      printed_.parameters.push_back(std::move(added));
    } else {
      KernelParameter& old = *std::ranges::find(printed_.parameters, entry->second, &KernelParameter::name);
      old.narrowest = std::min(old.narrowest, added.narrowest);
    }
    return entry->second;
  }

  std::string number(const Size& size, DType type) {
    if (size.is_constant()) {
      return dialect().literal(Scalar::of(type, size.constant()));
    }
    const std::string name = parameter(sizes_, size, {Kind::Number, "size", size.evaluate(block_.symbols)});
    return dialect().cast(type, DType::I64, name);
  }

  std::string index(const Size& size) { return number(size, index_type()); }

  /// The steps of an unrolled loop take one small slice of a buffer after another. So that they have one
  /// source, the kernel's least offset into such a buffer is a parameter.
  std::string start_of(const View& operand) {
    constexpr std::int64_t kFewSlices = 16;
    const auto elements = [&](const Sizes& shape) { return product_of(shape).evaluate(block_.symbols); };
    if (!operand.offset.is_constant() || operand.offset == 0 ||
        elements(block_.buffers[operand.buffer].shape) / kFewSlices <= elements(operand.shape)) {
      return index(operand.offset);
    }
    std::int64_t least = operand.offset.constant();
    for (const View& other : kernel_.operands) {
      if (other.buffer == operand.buffer && other.offset.is_constant()) {
        least = std::min(least, other.offset.constant());
      }
    }
    if (least == 0) {
      return index(operand.offset);
    }
    const std::string start = parameter(starts_, operand.buffer, {Kind::Number, "start", least});
    return dialect().cast(index_type(), DType::I64, start) + " + " + index(operand.offset - least);
  }

  std::string splits() {
    if (schedule_.clustered) {
      return index(schedule_.splits);
    }
    return dialect().cast(index_type(), DType::I64,
                          parameter(splits_, 0, {Kind::Number, "splits", schedule_.splits}));
  }

  std::string fault() {
    return parameter(faults_, 0,
                     {Kind::Fault, "fault", 0, DType::U32, can_fault(kernel_), sizeof(FaultRecord)});
  }

  std::string pointer(BufferId id, int elements) {
    const Buffer& buffer = block_.buffers[id];
    return parameter(buffers_, id,
                     {Kind::Buffer, "buffer", id, buffer.type, accesses(kernel_, Opcode::Store, id),
                      bytes_of(buffer.type, evaluate(buffer.shape, block_.symbols)), elements});
  }

  std::string partials(ValueId reduction) {
    const auto earlier = std::count_if(kernel_.code.begin(), kernel_.code.begin() + reduction,
                                       [](const Instruction& other) { return is_reduction(other.opcode); });
    return parameter(partials_, reduction,
                     {Kind::Workspace, "partials", earlier * schedule_.partial_bytes,
                      compute_type(type_of(reduction)), true, schedule_.partial_bytes});
  }

  // ---------------------------------------------------------------------------------------- Values

  DType type_of(ValueId value) const { return kernel_.code[value].type; }

  bool has_lanes(ValueId value) const {
    return schedule_.vector > 1 && analysis_.varies_along(value, vector_axis_);
  }
  bool is_cached(ValueId value) const { return schedule_.cached > 0 && analysis_.is_element(value); }

  std::string array_name(ValueId value) const {
    return fmt::format("v{}{}", value, is_cached(value) ? "[visit]" : "");
  }
  std::string name(ValueId value) const { return array_name(value) + (has_lanes(value) ? "[lane]" : ""); }

  void declare(ValueId value) {
    std::vector<int> counts;
    if (is_cached(value)) {
      counts.push_back(schedule_.cached);
    }
    if (has_lanes(value)) {
      counts.push_back(schedule_.vector);
    }
    statement(dialect().declare(type_of(value), fmt::format("v{}", value), counts));
  }

  std::string position(std::size_t axis, bool with_lane) const {
    const bool moves = with_lane && axis == vector_axis_ && schedule_.vector > 1;
    return fmt::format(fmt::runtime(moves ? "(axis{} + lane)" : "axis{}"), axis);
  }

  /// Defines the position along each of `extents` from `flat`, which counts vectors.
  void define_positions(const Sizes& extents, std::size_t first_axis, const std::string& flat) {
    const bool vectors = first_axis + extents.size() == vector_axis_ + 1;
    std::string rest = vectors ? fmt::format("{} * {}", flat, schedule_.vector) : flat;
    for (std::size_t axis = extents.size(); axis-- > 0;) {
      const std::string extent = index(extents[axis]);
      define_index(position(first_axis + axis, false), axis == 0 ? rest : rest + " % " + extent);
      rest += " / " + extent;
    }
  }

  // ---------------------------------------------------------------------------------- Instructions

  struct Access {
    std::string pointer;
    std::string offset;
    /// A condition, or "" if the access always happens.
    std::string guard;
    bool whole_vector;
  };

  Access access(ValueId value) {
    const Instruction& instruction = kernel_.code[value];
    const View& operand = kernel_.operands[instruction.immediate];
    const bool stores = instruction.opcode == Opcode::Store;
    const auto subscripts = std::span(instruction.arguments).subspan(stores ? 1 : 0);
    // The schedule has checked a last subscript that counts the lanes.
    const bool by_subscript = !subscripts.empty() && schedule_.vector > 1 && operand.shape[vector_axis_] == 1;
    const bool whole_vector =
        schedule_.vector_access[instruction.immediate] &&
        std::ranges::none_of(subscripts.first(subscripts.size() - (by_subscript ? 1 : 0)),
                             [&](ValueId subscript) { return has_lanes(subscript); });
    std::vector<std::string> terms = {start_of(operand)};
    std::vector<std::string> conditions;
    for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if (axis >= kernel_.rank()) {
        const ValueId subscript = subscripts[axis - kernel_.rank()];
        const std::string own =
            whole_vector && has_lanes(subscript) ? array_name(subscript) + "[0]" : name(subscript);
        conditions.push_back(dialect().below(dialect().cast(DType::U64, type_of(subscript), own),
                                             number(operand.shape[axis], DType::U64)));
        terms.push_back(dialect().cast(index_type(), type_of(subscript), own) + " * " +
                        index(operand.strides[axis]));
      } else if (operand.shape[axis] != 1) {
        terms.push_back(position(axis, !whole_vector) + " * " + index(operand.strides[axis]));
      }
    }
    if (stores && analysis_.is_element(value)) {
      conditions.emplace_back("live");
    }
    if (stores && block_.buffers[operand.buffer].storage == BufferClass::State) {
      conditions.emplace_back("healthy");
    }
    return {pointer(operand.buffer, whole_vector ? schedule_.vector : 1), join(terms, " + "),
            join(conditions, " && "), whole_vector};
  }

  static std::string guarded(const Access& access, const std::string& text) {
    return access.guard.empty() ? text + ";" : fmt::format("if ({}) {{ {}; }}", access.guard, text);
  }

  void load(ValueId value, const Access& from) {
    if (!from.guard.empty()) {
      for_lanes(has_lanes(value),
                fmt::format("{} = {};", name(value), dialect().literal(Scalar::of(type_of(value), 0))));
    }
    if (from.whole_vector) {
      line(guarded(from, dialect().load_vector(type_of(value), schedule_.vector, array_name(value),
                                               from.pointer, from.offset)));
    } else {
      for_lanes(
          has_lanes(value),
          guarded(from, name(value) + " = " + dialect().load(type_of(value), from.pointer, from.offset)));
    }
  }

  void store(ValueId store) {
    const Access to = access(store);
    const ValueId value = kernel_.code[store].arguments[0];
    if (!to.whole_vector) {
      for_lanes(has_lanes(store),
                guarded(to, dialect().store(type_of(value), to.pointer, to.offset, name(value))));
      return;
    }
    statement(dialect().declare(type_of(value), fmt::format("v{}", store), {schedule_.vector}));
    for_lanes(true, fmt::format("v{}[lane] = {};", store, name(value)));
    line(guarded(to, dialect().store_vector(type_of(value), schedule_.vector, to.pointer, to.offset,
                                            fmt::format("v{}", store))));
  }

  std::string expression(ValueId value) {
    const Instruction& instruction = kernel_.code[value];
    std::vector<std::string> arguments;
    for (const ValueId argument : instruction.arguments) {
      arguments.push_back(name(argument));
    }
    switch (instruction.opcode) {
      case Opcode::Constant: return dialect().literal({instruction.type, instruction.immediate});
      case Opcode::Size: return number(kernel_.sizes[instruction.immediate], instruction.type);
      case Opcode::Index:
        return dialect().cast(instruction.type, index_type(), position(instruction.immediate, true));
      case Opcode::Cast:
        return dialect().cast(instruction.type, type_of(instruction.arguments[0]), arguments[0]);
      case Opcode::Bitcast: return dialect().bitcast(instruction.type, arguments[0]);
      case Opcode::Check:
        arguments.push_back(fault());
        arguments.push_back(parameter(
            sites_, value, {Kind::Number, "site", static_cast<std::int64_t>(instruction.immediate)}));
        return dialect().call(Opcode::Check, DType::I64, arguments);
      default: return dialect().call(instruction.opcode, type_of(instruction.arguments.back()), arguments);
    }
  }

  std::optional<std::string> random_lanes(ValueId value) const {
    const Instruction& draw = kernel_.code[value];
    const bool by_fours = draw.opcode == Opcode::RandomBits && schedule_.vector % 4 == 0 &&
                          !has_lanes(draw.arguments[0]) && has_lanes(draw.arguments[1]);
    return by_fours ? dialect().random_lanes(array_name(value), name(draw.arguments[0]),
                                             array_name(draw.arguments[1]))
                    : std::nullopt;
  }

  void instructions(const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      const Opcode opcode = kernel_.code[value].opcode;
      if (opcode == Opcode::Store) {
        store(value);
        continue;
      }
      if (!is_cached(value)) {
        declare(value);
      }
      if (opcode == Opcode::Load) {
        load(value, access(value));
      } else if (!in_first_pass_ && early_.stores.contains(value)) {
        Access stored = access(early_.stores.at(value));
        stored.guard.clear();
        load(value, stored);
      } else if (const std::optional<std::string> draws = random_lanes(value)) {
        statement(*draws);
      } else {
        for_lanes(has_lanes(value), fmt::format("{} = {};", name(value), expression(value)));
      }
    }
  }

  // ---------------------------------------------------------------------------------------- Passes

  std::string row_count() {
    return fmt::format("({} / {})", index(product_of(kernel_.outer)),
                       schedule_.along_rows ? 1 : schedule_.vector);
  }

  /// Takes the next digit of `rest`, which has `count` values.
  static std::string digit(std::string& rest, const std::string& count) {
    return std::exchange(rest, fmt::format("{} / ({})", rest, count)) + fmt::format(" % ({})", count);
  }

  void locate_in_tile(const TransposeTile& tile) {
    const std::size_t last = kernel_.rank() - 1;
    const auto tiles = [&](std::size_t axis, int size) {
      return fmt::format("({} + {}) / {}", index(kernel_.outer[axis]), size - 1, size);
    };
    std::string thread = dialect().cast(index_type(), DType::I32, "thread");
    const std::string in_warp_across = digit(thread, std::to_string(tile.warp_across));
    const std::string in_tile_down = digit(thread, std::to_string(tile.down));
    std::string group = dialect().cast(index_type(), DType::I32, "group");
    const std::string in_band = digit(group, std::to_string(tile.band));
    const std::string across = digit(group, tiles(last, tile.across * schedule_.vector));
    const std::string band = digit(group, tiles(tile.axis, tile.down * tile.band));
    define_index(position(last, false),
                 fmt::format("({} * {} + {} * {} + {}) * {}", across, tile.across, thread, tile.warp_across,
                             in_warp_across, schedule_.vector));
    define_index(position(tile.axis, false),
                 fmt::format("({} * {} + {}) * {} + {}", band, tile.band, in_band, tile.down, in_tile_down));
    for (std::size_t axis = last; axis-- > 0;) {
      if (axis != tile.axis) {
        define_index(position(axis, false), digit(group, index(kernel_.outer[axis])));
      }
    }
    statement(fmt::format("{} = ({} < {}) && ({} < {})", dialect().declare(DType::Bool, "live", {}),
                          position(last, false), index(kernel_.outer[last]), position(tile.axis, false),
                          index(kernel_.outer[tile.axis])));
    line("if (!live) { return; }");
  }

  void locate_row() {
    const int rows = schedule_.group_rows;
    std::string group = dialect().cast(index_type(), DType::I32, "group");
    if (schedule_.clustered) {
      define_index("split", digit(group, splits()));
    } else if (schedule_.splits > 1) {
      define_index("row_groups", fmt::format("({} + {}) / {}", row_count(), rows - 1, rows));
      define_index("split", group + " / row_groups");
      group += " % row_groups";
    }
    const std::string slot = schedule_.along_rows ? fmt::format("thread / {}", schedule_.row_threads)
                                                  : fmt::format("thread % {}", rows);
    define_index("row", fmt::format("{} * {} + {}", group, rows, slot));
    // A test before each store would keep a batch's loads apart.
    const bool all_live =
        schedule_.batched &&
        exact_quotient(product_of(kernel_.outer), rows * (schedule_.along_rows ? 1 : schedule_.vector));
    statement(dialect().declare(DType::Bool, "live", {}) +
              (all_live ? " = true" : " = row < " + row_count()));
    if (kernel_.inner.empty()) {
      line("if (!live) { return; }");
    } else {
      // Spare threads repeat the last row, because all must reach the barriers.
      line(fmt::format("if (!live) {{ row = {} - 1; }}", row_count()));
      define_index("part", schedule_.along_rows ? fmt::format("thread % {}", schedule_.row_threads)
                                                : fmt::format("thread / {}", rows));
    }
    define_positions(kernel_.outer, 0, "row");
  }

  void locate() {
    if (schedule_.tile) {
      locate_in_tile(*schedule_.tile);
    } else {
      locate_row();
    }
    if (std::ranges::any_of(accesses_of(kernel_).writes,
                            [&](BufferId id) { return block_.buffers[id].storage == BufferClass::State; })) {
      statement(fmt::format("{} = is_healthy({})", dialect().declare(DType::Bool, "healthy", {}), fault()));
    }
  }

  std::string combined(ValueId reduction, const std::string& addend) const {
    const Instruction& instruction = kernel_.code[reduction];
    return fmt::format(
        "{} = {};", name(reduction),
        dialect().call(combiner_of(instruction.opcode), instruction.type, {name(reduction), addend}));
  }

  void start_reductions(const Pass& pass) {
    for (const ValueId reduction : pass.reductions) {
      declare(reduction);
      const Scalar identity = identity_of(kernel_.code[reduction].opcode, type_of(reduction));
      for_lanes(has_lanes(reduction), fmt::format("{} = {};", name(reduction), dialect().literal(identity)));
    }
  }

  void finish_reductions(const Pass& pass) {
    for (const ValueId reduction : pass.reductions) {
      const Opcode combiner = combiner_of(kernel_.code[reduction].opcode);
      if (const auto whole = has_lanes(reduction)
                                 ? dialect().lanes_across_threads(combiner, type_of(reduction),
                                                                  array_name(reduction), schedule_)
                                 : std::nullopt) {
        statement(*whole);
        continue;
      }
      const std::string joined =
          dialect().across_threads(combiner, type_of(reduction), name(reduction), schedule_);
      for_lanes(has_lanes(reduction), fmt::format("{} = {};", name(reduction), joined));
    }
  }

  std::string vectors_in_row() {
    return fmt::format("({} / {})", index(product_of(kernel_.inner)),
                       schedule_.along_rows ? schedule_.vector : 1);
  }

  std::string vectors_to_visit(const Pass& pass) {
    if (!pass.limit || has_lanes(*pass.limit)) {
      return vectors_in_row();
    }
    const int vector = schedule_.along_rows ? schedule_.vector : 1;
    const std::string most = dialect().call(Opcode::Minimum, DType::I64,
                                            {name(*pass.limit), number(kernel_.inner[0], DType::I64)});
    const std::string elements = dialect().call(Opcode::Maximum, DType::I64, {most, number(0, DType::I64)});
    std::string count = fmt::format("count{}", pass.reductions[0]);
    define_index(count, fmt::format("({} + {}) / {}", dialect().cast(index_type(), DType::I64, elements),
                                    vector - 1, vector));
    return count;
  }

  /// A pass that `rereads` a split row walks it backwards, since the cache still holds its end.
  void visit_elements(const Pass& pass, bool rereads) {
    const int threads = schedule_.row_threads;
    const std::string count = vectors_to_visit(pass);
    std::vector<ValueId> values = pass.element_values;
    const auto visit = [&] {
      define_positions(
          kernel_.inner, kernel_.outer.size(),
          rereads && schedule_.splits > 1 ? fmt::format("({} - 1 - element)", count) : "element");
      instructions(values);
      for (const ValueId reduction : pass.reductions) {
        for_lanes(has_lanes(reduction) || (schedule_.along_rows && schedule_.vector > 1),
                  combined(reduction, name(kernel_.code[reduction].arguments[0])));
      }
    };
    if (schedule_.cached > 0) {
      std::erase_if(values, [&](ValueId value) { return computed_[value]; });
      for (const ValueId value : values) {
        computed_[value] = true;
        if (kernel_.code[value].opcode != Opcode::Store) {
          declare(value);
        }
      }
      const bool exact =
          product_of(kernel_.inner) == std::int64_t{schedule_.cached} * threads * schedule_.vector;
      fixed_loop("visit", schedule_.cached, [&] {
        define_index("element", fmt::format("visit * {} + part", threads));
        open(exact ? "" : fmt::format("if (element < {})", count));
        visit();
        close();
      });
      return;
    }
    const std::string start = schedule_.splits > 1 ? fmt::format("split * {}", threads) : "";
    const std::string step =
        schedule_.splits > 1 ? fmt::format("{} * {}", splits(), threads) : std::to_string(threads);
    if (schedule_.batched) {
      batched_loop("element", start, count, step, batch_for(pass), visit);
    } else {
      strided_loop("element", start, count, vectors_in_row(), step, visit);
    }
  }

  /// About ten loads in flight hide the memory's latency. A long body would run out of registers first.
  int batch_for(const Pass& pass) const {
    const auto loads = std::ranges::count(pass.element_values, Opcode::Load,
                                          [&](ValueId value) { return kernel_.code[value].opcode; });
    const auto most = std::min<std::int64_t>(10 / std::max<std::int64_t>(loads, 1),
                                             96 / (std::ssize(pass.element_values) + 1));
    return static_cast<int>(std::clamp<std::int64_t>(most, 1, 8));
  }

  std::string partial_offset(ValueId reduction, const std::string& split) {
    const std::string row = fmt::format("{} * {} + row", split, row_count());
    return has_lanes(reduction) ? fmt::format("({}) * {} + lane", row, schedule_.vector) : row;
  }

  void store_partials(const Pass& pass) {
    for (const ValueId reduction : pass.reductions) {
      for_lanes(has_lanes(reduction), dialect().store(compute_type(type_of(reduction)), partials(reduction),
                                                      partial_offset(reduction, "split"), name(reduction)) +
                                          ";");
    }
  }

  void gather_partials(const Pass& pass) {
    strided_loop("other", "", splits(), splits(), std::to_string(schedule_.row_threads), [&] {
      for (const ValueId reduction : pass.reductions) {
        const std::string partial = dialect().load(compute_type(type_of(reduction)), partials(reduction),
                                                   partial_offset(reduction, "other"));
        for_lanes(has_lanes(reduction), combined(reduction, partial));
      }
    });
  }

  const Kernel& kernel_;
  const Block& block_;
  const KernelSchedule& schedule_;
  const KernelAnalysis& analysis_;
  const EarlyStores& early_;
  bool in_first_pass_ = true;
  std::size_t vector_axis_;
  std::vector<bool> computed_;
  PrintedKernel printed_;
  std::map<Size, std::string> sizes_;
  std::map<BufferId, std::string> starts_;
  std::map<BufferId, std::string> buffers_;
  std::map<ValueId, std::string> partials_;
  std::map<ValueId, std::string> sites_;
  std::map<int, std::string> splits_;
  std::map<int, std::string> faults_;
};

}  // namespace

PrintedLaunches print_kernel(const Kernel& kernel, const Block& block, const KernelSchedule& schedule,
                             const Dialect& dialect) {
  PrintedLaunches launches;
  KernelAnalysis analysis(kernel);
  const EarlyStores early = schedule.batched ? EarlyStores(kernel, block.buffers, analysis) : EarlyStores();
  const std::size_t passes = analysis.passes.size();
  for (std::size_t first = 0; first < passes && schedule.row_groups > 0;) {
    const std::size_t last = schedule.splits > 1 && !schedule.clustered ? first : passes - 1;
    launches.kernels.push_back(Printer(kernel, block, schedule, dialect, analysis, early).print(first, last));
    first = last + 1;
  }
  for (const Pass& pass : analysis.passes) {
    launches.workspace += std::ssize(pass.reductions) * schedule.partial_bytes;
  }
  return launches;
}

}  // namespace tape

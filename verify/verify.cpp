#include "verify/verify.h"

#include <algorithm>
#include <set>

#include "ops/selection/devices.h"

namespace tape {
namespace {

void clear(TensorStore& store) {
  while (!store.tensors().empty()) {
    store.erase(std::string(store.tensors().begin()->first));
  }
}

/// Runs from `start`, with outputs poisoned unless it has them. Gives the outputs, and the state that the
/// function writes.
NamedTensors run_whole(Program& program, Engine& engine, FunctionId function, const NamedTensors& start) {
  const std::vector<Buffer>& buffers = program.tape().buffers;
  for (const Buffer& buffer : buffers) {
    if (buffer.storage == BufferClass::State) {
      engine.store().write(buffer.name, start.at(buffer.name));
    }
  }
  program.write_inputs(function, start);
  const std::shared_ptr<Plan> plan = program.prepare(function);
  for (const BufferId id : program.tape().functions[function].outputs) {
    if (const auto given = start.find(buffers[id].name); given != start.end()) {
      engine.store().write(buffers[id].name, given->second);
    } else if (is_bound(buffers[id].shape, plan->symbols())) {
      engine.store().write(buffers[id].name, poisoned(buffers[id], plan->symbols()));
    }
  }
  plan->launch();
  NamedTensors results = program.read_outputs(function);
  for (const BufferId id : plan->written_buffers()) {
    if (id < buffers.size() && buffers[id].storage == BufferClass::State) {
      results.emplace(buffers[id].name, engine.store().read(buffers[id].name));
    }
  }
  return results;
}

/// The file may hold the function's inputs too. Any other name that is no result would go unchecked.
NamedTensors expected_of(const Tape& tape, const VerifyRequest& request, const NamedTensors& results) {
  const Function& function = tape.functions[request.function];
  NamedTensors expected;
  for (const auto& [name, tensor] : request.expected) {
    const std::string& target =
        name.empty() && function.outputs.size() == 1 ? tape.buffers[function.outputs[0]].name : name;
    if (results.contains(target)) {
      // A table has two axes whatever it holds.
      const Shape& shape = results.at(target).shape();
      const bool is_flat = name.empty() && tensor.shape().size() == 2 && shape.size() != 2 &&
                           tensor.count() == count_of(shape);
      expected.emplace(target, is_flat ? tensor.reshaped(shape) : tensor);
    } else if (std::ranges::none_of(function.inputs,
                                    [&](BufferId id) { return tape.buffers[id].name == target; })) {
      fail(ErrorCode::BadInput, "the expected tensor '{}' is none of the results [{:.300}]{}", name,
           join(names_of(results)), suggestion(name, names_of(results)));
    }
  }
  if (expected.empty() && !request.expected.empty()) {
    fail(ErrorCode::BadInput, "the expected tensors [{}] are all inputs", join(names_of(request.expected)));
  }
  return expected;
}

class Verifier {
 public:
  Verifier(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu)
      : tape_(tape),
        function_(tape.functions.at(request.function)),
        request_(request),
        device_(device),
        cpu_(cpu),
        on_cpu_(cpu, tape, request.weights, {request.matching}),
        // Normal draws differ between devices in their last bits, so both start from the CPU's tensors.
        start_(on_cpu_.read_persistent()),
        on_device_(device, tape, start_),
        tolerances_(tape, request.function, request.stepper.tf32),
        result_{function_.name} {}

  Verification run() {
    for (int steps = std::max(request_.steps, 1); step_ <= steps && result_.passed(); ++step_) {
      choose_inputs();
      const NamedTensors actual = check_step();
      earlier_ = start_;
      for (const auto& [name, tensor] : actual) {
        if (std::ranges::none_of(function_.outputs,
                                 [&, &name = name](BufferId id) { return tape_.buffers[id].name == name; })) {
          start_.insert_or_assign(name, tensor);
          steps = request_.steps == 0 ? 3 : steps;
        }
      }
    }
    return std::move(result_);
  }

 private:
  void choose_inputs() {
    if (request_.inputs.empty()) {
      write_sample_inputs(cpu_, tape_, request_.function, choose_symbols(tape_, request_.dimensions),
                          step_ - 1);
    } else {
      on_cpu_.write_inputs(request_.function, request_.inputs);
    }
    for (const BufferId id : function_.inputs) {
      start_.insert_or_assign(tape_.buffers[id].name, cpu_.store().read(tape_.buffers[id].name));
    }
    // A reproducer says what its outputs start as.
    for (const BufferId id : function_.outputs) {
      if (const std::string& name = tape_.buffers[id].name;
          name.starts_with('$') && request_.inputs.contains(name)) {
        start_.insert_or_assign(name, request_.inputs.at(name));
      }
    }
    symbols_ = on_cpu_.symbols_now(request_.function);
  }

  BufferValues start_by_id() const {
    const Tape whole = on_cpu_.tape_to_reload();
    BufferValues values;
    for (BufferId id = 0; id < whole.buffers.size(); ++id) {
      const Buffer& buffer = whole.buffers[id];
      const bool is_own =
          buffer.persists() ||
          std::ranges::count(function_.inputs, id) + std::ranges::count(function_.outputs, id) > 0;
      if (buffer.fill.kind == FillKind::Data || (is_own && start_.contains(buffer.name))) {
        values.emplace(id, buffer.name.empty() ? buffer.fill.data : start_.at(buffer.name));
      }
    }
    return values;
  }

  void add_findings(const NamedTensors& actual, const NamedTensors& expected, const std::string& against,
                    const std::function<bool(const std::string&)>& is_explained) {
    for (const auto& [name, tensor] : expected) {
      const Comparison comparison =
          compare(actual.at(name), tensor, {tolerances_.l2_of(name), request_.rtol, request_.atol});
      const bool may_drift = !request_.rtol && !request_.atol && is_explained(name);
      result_.findings.push_back({step_, name, device_.device().info().id, against, comparison,
                                  comparison.passed ? Verdict::Agrees
                                  : may_drift       ? Verdict::Drifts
                                                    : Verdict::Differs});
    }
  }

  NamedTensors check_step() {
    NamedTensors actual = run_whole(on_device_, device_, request_.function, start_);
    SteppedRun& stepped = result_.stepped =
        step_through(tape_, request_.function, symbols_, start_by_id(), device_, cpu_, request_.stepper);
    const auto faulty =
        std::ranges::find_if(stepped.commands, [](const CommandCheck& each) { return !each.fault.empty(); });
    if (faulty != stepped.commands.end()) {
      result_.faulty_command = faulty - stepped.commands.begin();
      result_.reproducer = stepped.reproducer;
    } else {
      check_whole_against_stepped(actual);
    }
    const bool commands_agree = !result_.faulty_command;
    const std::string cpu_label = device_.device().info().id == "cpu"
                                      ? fmt::format("cpu ({})", cpu_.device().info().architecture)
                                      : "cpu";
    add_findings(actual, run_whole(on_cpu_, cpu_, request_.function, start_), cpu_label,
                 [&](const std::string& /*name*/) { return commands_agree; });
    if (request_.source != nullptr) {
      NamedTensors start = start_;
      // The tape leaves out a variable that cannot change a result, so any value will do.
      for (const Buffer& variable : request_.source->model.variables) {
        if (!start.contains(variable.name)) {
          start.emplace(variable.name, HostTensor(variable.type, evaluate(variable.shape, symbols_)));
        }
      }
      NamedTensors all = actual;
      all.insert(start.begin(), start.end());
      const SourceCheck check =
          check_source(*request_.source, request_.function, symbols_, start, all, tolerances_, cpu_);
      result_.faulty_pass = check.faulty_pass;
      add_findings(all, check.reference, "reference", [&](const std::string& name) {
        return commands_agree && check.faulty_pass.empty() && std::ranges::count(check.wrong, name) == 0;
      });
    }
    if (step_ == 1 && !request_.expected.empty()) {
      NamedTensors all = actual;
      std::ranges::for_each(tape_.buffers, [&](const Buffer& buffer) {
        if (buffer.persists() && !buffer.name.empty()) {
          all.emplace(buffer.name, start_.at(buffer.name));
        }
      });
      add_findings(all, expected_of(tape_, request_, all), "expected",
                   [](const std::string& /*name*/) { return false; });
    }
    note_instability();
    return actual;
  }

  /// Adam's first step and a near tie for argmax move a few elements. This is for a result that is off as a
  /// whole.
  void note_instability() {
    const auto lost = std::ranges::find_if(result_.findings, [&](const Finding& each) {
      return each.verdict == Verdict::Drifts &&
             each.comparison.relative_l2 > std::clamp(100 * tolerances_.l2_of(each.tensor), 0.01, 0.25);
    });
    if (lost == result_.findings.end() || result_.instability || !result_.passed()) {
      return;
    }
    const std::vector<CommandCheck> commands =
        step_through(tape_, request_.function, symbols_, start_by_id(), device_, cpu_,
                     {.tf32 = request_.stepper.tf32, .measures_rounding = true})
            .commands;
    const auto worst = std::ranges::max_element(commands, {}, &CommandCheck::rounding);
    result_.instability = {*lost, worst == commands.end() ? Location() : worst->location};
  }

  /// The same kernels give the same bits, so any difference comes from memory reuse, ordering or replay.
  void check_whole_against_stepped(const NamedTensors& actual) {
    SteppedRun& stepped = result_.stepped;
    for (const auto& [id, tensor] : stepped.values) {
      const auto whole = tape_.buffers[id].storage == BufferClass::Temporary
                             ? actual.end()
                             : actual.find(tape_.buffers[id].name);
      if (whole == actual.end() || tape_.buffers[id].storage == BufferClass::Input ||
          compare(whole->second, tensor, {}).largest_error == 0) {
        continue;
      }
      result_.faulty_command = stepped.ends[first_to_differ_in_place(id)] - 1;
      stepped.commands[*result_.faulty_command].fault =
          fmt::format("it is right alone, and wrong in the whole run, where in {} {}", whole->first,
                      compare(whole->second, tensor, {}).worst);
      result_.reproducer = RecordedCall{on_cpu_.tape_to_reload(), function_.name, start_};
      return;
    }
  }

  /// Runs the first `count` commands as one plan, with what is live after them as its outputs.
  bool prefix_agrees(std::size_t count) {
    Tape prefix = on_cpu_.tape_to_reload();
    prefix.functions.resize(request_.function + 1);
    Function& function = prefix.functions.back();
    std::set<BufferId> needed;
    for (const Command& later : std::span(function_.commands).subspan(count)) {
      needed.insert(later.accesses.reads.begin(), later.accesses.reads.end());
    }
    std::map<BufferId, std::size_t> hashes;
    std::for_each_n(result_.stepped.hashes.rend() - static_cast<std::ptrdiff_t>(count), count,
                    [&](const auto& written) { hashes.insert(written.begin(), written.end()); });
    std::erase_if(hashes, [&](const auto& entry) {
      return tape_.buffers[entry.first].storage == BufferClass::Temporary && !needed.contains(entry.first);
    });
    function.commands.resize(count);
    function.outputs.clear();
    for (const auto& entry : hashes) {
      if (Buffer& buffer = prefix.buffers[entry.first]; !buffer.persists()) {
        buffer = {fmt::format("$live{}", entry.first), BufferClass::Output, buffer.type, buffer.shape};
        function.outputs.push_back(entry.first);
      }
    }
    Program program(device_, prefix);
    if (!earlier_.empty()) {
      run_whole(program, device_, request_.function, earlier_);
    }
    const NamedTensors results = run_whole(program, device_, request_.function, start_);
    return std::ranges::all_of(hashes, [&](const auto& entry) {
      return hash_of(results.at(prefix.buffers[entry.first].name)) == entry.second;
    });
  }

  /// By bisection. If that hides the fault, the last command to write `wrong` takes the blame.
  std::size_t first_to_differ_in_place(BufferId wrong) {
    std::size_t bad = function_.commands.size();
    while (bad > 1 && !result_.stepped.hashes[bad - 1].contains(wrong)) {
      --bad;
    }
    for (std::size_t good = 0; good + 1 < bad;) {
      const std::size_t middle = (good + bad) / 2;
      (result_.stepped.ends[middle - 1] == 0 || prefix_agrees(middle) ? good : bad) = middle;
    }
    return bad - 1;
  }

  const Tape& tape_;
  const Function& function_;
  const VerifyRequest& request_;
  Engine& device_;
  Engine& cpu_;
  Program on_cpu_;
  /// The inputs, weights and state of this step, and of the one before.
  NamedTensors start_;
  NamedTensors earlier_;
  Program on_device_;
  Tolerances tolerances_;
  SymbolValues symbols_;
  int step_ = 1;
  Verification result_;
};

}  // namespace

bool Verification::passed() const {
  return !faulty_command && faulty_pass.empty() &&
         std::ranges::count(findings, Verdict::Differs, &Finding::verdict) == 0;
}

Verification verify(const Tape& tape, const VerifyRequest& request, Engine& device, Engine& cpu) {
  const auto tidy = [&] {
    clear(device.store());
    clear(cpu.store());
  };
  try {
    Verification result = Verifier(tape, request, device, cpu).run();
    tidy();
    return result;
  } catch (const Error&) {
    tidy();
    throw;
  }
}

void require_findings(std::span<const Verification> verifications) {
  if (std::ranges::all_of(verifications,
                          [](const Verification& each) { return each.passed() && each.findings.empty(); })) {
    fail(ErrorCode::BadInput, "there is nothing to compare: no function has an output or writes state");
  }
}

std::unique_ptr<Device> open_checker(const Device& device, int threads) {
  return open_device("cpu", device.info().id == "cpu" ? DeviceOptions{.threads = 1, .wide_vectors = false}
                                                      : DeviceOptions{.threads = threads});
}

}  // namespace tape

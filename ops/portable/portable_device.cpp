#include "ops/portable/portable_device.h"

#include <algorithm>

#include "ops/codegen/fallbacks.h"
#include "ops/codegen/kernel_analysis.h"
#include "ops/codegen/vector_product.h"
#include "ops/portable/draws.h"
#include "ops/portable/tiled_product.h"

namespace tape::portable {
namespace {

/// A Call that runs a user's kernel.
class CallLauncher final : public Launcher {
 public:
  CallLauncher(const Call& call, const Block& block)
      : launch_(block.user_launches[call.function]), buffers_(call.inputs), inputs_(call.inputs.size()) {
    buffers_.insert(buffers_.end(), call.outputs.begin(), call.outputs.end());
    for (const BufferId id : buffers_) {
      arguments_.push_back(
          {.bytes = bytes_of(block.buffers[id].type, evaluate(block.buffers[id].shape, block.symbols))});
    }
    for (const std::int64_t size : evaluate(block.buffers[call.outputs[0]].shape, block.symbols)) {
      const auto bytes = std::as_bytes(std::span(&size, 1));
      arguments_.push_back({.value = {bytes.begin(), bytes.end()}});
    }
  }

  void bind(const Bindings& bindings, Placement /*workspace*/) override {
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      arguments_[index].place = bindings.buffers[buffers_[index]];
    }
    if (arguments_[inputs_].bytes > 0) {
      bound_ = static_cast<PortableKernel&>(*launch_.kernel).launcher(launch_.shape, arguments_, inputs_);
    }
  }

  void enqueue() override {
    if (bound_) {
      bound_->enqueue();
    }
  }

 private:
  UserLaunch launch_;
  std::vector<BufferId> buffers_;
  std::size_t inputs_;
  std::vector<KernelArgument> arguments_;
  std::unique_ptr<Launcher> bound_;
};

class PortableExecutable final : public Executable {
 public:
  PortableExecutable(const Block& block, PortableDevice& device) : device_(device) {
    for (const Command& command : block.commands) {
      try {
        add(command, block);
      } catch (const Error& error) {
        const Location site = block.locations.empty() ? Location() : block.locations[command.location];
        throw Error(error.code(),
                    fmt::format("{}{}{} cannot run this {}{}{}: {}", to_string(site),
                                site.file.empty() ? "" : ": ", device.info().id, name_of(command.operation),
                                site.op.empty() ? "" : " for ", site.op, error.what()),
                    site);
      }
      ++commands_;
    }
    device_.compile(generated_);
  }

  std::span<const Step> steps() const override { return steps_; }

  Rebinding bind(const Bindings& bindings) override {
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      for (const std::unique_ptr<Launcher>& launcher : launchers_of(step)) {
        launcher->bind(bindings, bindings.workspaces[step]);
      }
    }
    return Rebinding::InPlace;
  }

  void launch() override { device_.submit(launchers_); }

  std::vector<double> profile() override {
    device_.synchronize();
    std::vector<double> times;
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      times.push_back(device_.device_microseconds([&] { device_.submit(launchers_of(step)); }));
    }
    return times;
  }

 private:
  Launchers launchers_of(std::size_t step) const {
    return Launchers(launchers_).subspan(starts_[step], starts_[step + 1] - starts_[step]);
  }

  void end_step(const Accesses& accesses, Bytes workspace) {
    steps_.push_back({accesses, workspace, 0, {}, commands_});
    starts_.push_back(launchers_.size());
  }

  void add_launch(PrintedKernel printed, const Block& block) {
    if (printed.groups > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::Device, "it needs {} groups of threads", printed.groups);
    }
    generated_.push_back(launchers_.emplace_back(device_.launcher(std::move(printed), block)).get());
  }

  void check_type(DType type) const {
    if (type == DType::F64 && !device_.info().has_f64) {
      fail(ErrorCode::Device, "the device has no f64");
    }
  }

  void add_kernel(const Kernel& kernel, const Block& block) {
    std::ranges::for_each(kernel.code, [&](const Instruction& each) { check_type(each.type); });
    const KernelSchedule schedule = schedule_kernel(kernel, block, device_.limits());
    if (schedule.wide_index && !device_.has_wide_indices()) {
      fail(ErrorCode::Device, "the device cannot index 2^31 elements");
    }
    const std::int64_t visits = product_of(kernel.inner).evaluate(block.symbols) / schedule.splits /
                                schedule.row_threads / (schedule.along_rows ? schedule.vector : 1);
    const auto passes =
        std::ranges::count_if(KernelAnalysis(kernel).passes, &KernelAnalysis::Pass::visits_elements);
    if (schedule.row_groups > 0 && visits > device_.most_turns() / std::max<std::int64_t>(passes, 1)) {
      fail(ErrorCode::Device, "its rows are too long for a device that ends loops after {} turns",
           device_.most_turns());
    }
    PrintedLaunches printed = print_kernel(kernel, block, schedule, device_.dialect());
    for (PrintedKernel& each : printed.kernels) {
      add_launch(std::move(each), block);
    }
    end_step(accesses_of(kernel), printed.workspace);
  }

  void add_matmul(const Matmul& matmul, const Block& block) {
    const DType type = block.buffers[matmul.product.buffer].type;
    check_type(type);
    if (matmul.prologue) {
      add_kernel(*matmul.prologue, block);
    }
    if (const std::optional<Kernel> whole = vector_product(matmul, block)) {
      add_kernel(*whole, block);
      return;
    }
    const bool is_short = matmul.left.shape[2].evaluate(block.symbols) < device_.most_turns() / 2;
    if (std::optional<PrintedKernel> tiled =
            is_short ? print_tiled_product(matmul, block, device_.limits(), device_.dialect())
                     : std::nullopt) {
      add_launch(std::move(*tiled), block);
      end_step(accesses_of(Matmul{matmul.left, matmul.right, matmul.product}), 0);
    } else {
      add_kernel(product_as_kernel(matmul, type), block);
    }
    if (matmul.epilogue) {
      add_kernel(*matmul.epilogue, block);
    }
  }

  void add(const Command& command, const Block& block) {
    if (const auto* call = std::get_if<Call>(&command.operation)) {
      launchers_.push_back(std::make_unique<CallLauncher>(*call, block));
      end_step(command.accesses, 0);
    } else if (const auto* matmul = std::get_if<Matmul>(&command.operation)) {
      add_matmul(*matmul, block);
    } else {
      add_kernel(std::get<Kernel>(command.operation), block);
    }
  }

  PortableDevice& device_;
  std::uint32_t commands_ = 0;
  std::vector<Step> steps_;
  /// Where each step's launchers start, and where the last one's end.
  std::vector<std::size_t> starts_ = {0};
  std::vector<std::unique_ptr<Launcher>> launchers_;
  std::vector<Launcher*> generated_;
};

}  // namespace

Placement place_of(const KernelParameter& parameter, const Bindings& bindings, Placement workspace) {
  switch (parameter.kind) {
    case KernelParameter::Kind::Buffer: return bindings.buffers[parameter.value];
    case KernelParameter::Kind::Workspace: return {workspace.memory, workspace.offset + parameter.value};
    default: return bindings.fault;
  }
}

void PortableDevice::draw(Placement to, std::int64_t count, const RandomDraw& draw) {
  draw_with_kernel(*this, to, count, draw);
}

std::unique_ptr<Executable> PortableDevice::prepare(const Block& block) {
  return std::make_unique<PortableExecutable>(block, *this);
}

double PortableKernel::launch(const LaunchShape& shape, std::span<const KernelArgument> arguments,
                              bool timed) {
  const std::unique_ptr<Launcher> bound = launcher(shape, arguments, 0);
  const auto start = [&] { device_.submit({&bound, 1}); };
  if (!timed) {
    start();
    return 0;
  }
  device_.synchronize();
  return device_.device_microseconds(start) / 1000;
}

void time_compilation(ModuleInfo& info, const std::function<void()>& compile) {
  using namespace std::chrono;
  info.compile_ms = microseconds_of(compile) / 1000;
  info.compiled_at_unix_ms = duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

}  // namespace tape::portable

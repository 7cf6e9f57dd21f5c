#include "ops/monitored_device.h"

#include "ops/user_kernels.h"

namespace tape {
namespace {

template <typename... Arguments>
void report(const DeviceMonitor& monitor, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (monitor.trace) {
    monitor.trace(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
}

/// Memory, and its share of the limit.
struct CountedMemory {
  CountedMemory(std::shared_ptr<DeviceMonitor> owner, Bytes bytes)
      : monitor(std::move(owner)), size(bytes), before(monitor->memory_in_use.fetch_add(size)) {}
  CountedMemory(const CountedMemory&) = delete;
  CountedMemory& operator=(const CountedMemory&) = delete;
  ~CountedMemory() { monitor->memory_in_use -= size; }

  std::shared_ptr<DeviceMonitor> monitor;
  Bytes size;
  Bytes before;
  std::shared_ptr<Memory> memory;
};

class MonitoredExecutable final : public Executable {
 public:
  MonitoredExecutable(std::unique_ptr<Executable> inner, const DeviceMonitor& monitor, int number)
      : inner_(std::move(inner)), monitor_(monitor), number_(number) {}

  std::span<const Step> steps() const override { return inner_->steps(); }
  /// Under a memory limit, a copy could take the room that a later tensor needs.
  std::vector<const WeightPacking*> packings() const override {
    return monitor_.memory_limit > 0 ? std::vector<const WeightPacking*>() : inner_->packings();
  }
  void* native_handle() const override { return inner_->native_handle(); }
  void upload() override { inner_->upload(); }
  std::vector<double> profile() override { return inner_->profile(); }
  Executable* inner() const { return inner_.get(); }

  Rebinding bind(const Bindings& bindings) override {
    report(monitor_, "bind block {}", number_);
    return inner_->bind(bindings);
  }

  void launch() override {
    report(monitor_, "launch block {}: {} steps", number_, steps().size());
    inner_->launch();
  }

 private:
  std::unique_ptr<Executable> inner_;
  const DeviceMonitor& monitor_;
  int number_;
};

void unwrap(std::vector<ControlStep>& steps) {
  for (ControlStep& step : steps) {
    step.run = step.run == nullptr ? nullptr : static_cast<MonitoredExecutable*>(step.run)->inner();
    unwrap(step.body);
    unwrap(step.alternative);
  }
}

class MonitoredDevice final : public Device {
 public:
  MonitoredDevice(std::unique_ptr<Device> inner, std::shared_ptr<DeviceMonitor> monitor)
      : inner_(std::move(inner)), monitor_(std::move(monitor)) {}

  const DeviceInfo& info() const override { return inner_->info(); }
  std::unique_ptr<Device> sibling() override { return monitored(inner_->sibling(), monitor_); }
  std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) override {
    return inner_->adopt(std::move(start), size);
  }
  std::shared_ptr<void> allocate_pinned(Bytes size) override { return inner_->allocate_pinned(size); }
  double device_microseconds(const std::function<void()>& start) override {
    return inner_->device_microseconds(start);
  }
  std::map<std::string, std::string> libraries() const override { return inner_->libraries(); }
  void* stream() const override { return inner_->stream(); }
  void use_stream(void* stream) override { inner_->use_stream(stream); }
  std::shared_ptr<Module> load_module(const ModuleCode& code) override { return inner_->load_module(code); }

  bool use_communicator(const std::shared_ptr<Communicator>& communicator) override {
    return inner_->use_communicator(communicator);
  }

  std::shared_ptr<Resident> make_resident(const RingFunction& function) override {
    report(*monitor_, "compile a ring");
    return inner_->make_resident(function);
  }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    report(*monitor_, "allocate {} bytes", size);
    const auto counted = std::make_shared<CountedMemory>(monitor_, size);
    if (monitor_->memory_limit > 0 && counted->before + size > monitor_->memory_limit) {
      fail(ErrorCode::OutOfMemory, "{} more bytes would pass the memory limit of {}, with {} in use", size,
           monitor_->memory_limit, counted->before);
    }
    counted->memory = inner_->allocate(size);
    return {counted, counted->memory.get()};
  }

  void upload(Placement to, std::span<const std::byte> from) override {
    report(*monitor_, "upload {} bytes", from.size());
    inner_->upload(to, from);
  }

  void start_download(std::span<std::byte> to, Placement from) override {
    report(*monitor_, "download {} bytes", to.size());
    inner_->start_download(to, from);
  }

  void copy(Placement to, Placement from, Bytes size) override {
    report(*monitor_, "copy {} bytes", size);
    inner_->copy(to, from, size);
  }

  void draw(Placement to, std::int64_t count, const RandomDraw& draw) override {
    report(*monitor_, "draw {} {} values from word {}", count, draw.normal ? "normal" : "uniform",
           draw.position);
    inner_->draw(to, count, draw);
  }

  bool supports(const Composite& composite, const Block& block) override {
    const bool whole = inner_->supports(composite, block);
    report(*monitor_, "{}: {}", composite.name, whole ? "library" : "fallback");
    return whole;
  }

  std::vector<KernelChoice> explain(const Block& block) override { return inner_->explain(block); }

  std::unique_ptr<Executable> prepare(const Block& block) override {
    report(*monitor_, "prepare block {}: {} commands", blocks_, block.commands.size());
    return std::make_unique<MonitoredExecutable>(inner_->prepare(block), *monitor_, blocks_++);
  }

  std::unique_ptr<Executable> join(const ControlFlow& flow) override {
    ControlFlow own = flow;
    unwrap(own.steps);
    std::unique_ptr<Executable> joined = inner_->join(own);
    if (!joined) {
      return nullptr;
    }
    report(*monitor_, "join blocks, with their branches and loops, as block {}", blocks_);
    return std::make_unique<MonitoredExecutable>(std::move(joined), *monitor_, blocks_++);
  }

  void synchronize() override {
    report(*monitor_, "synchronize");
    inner_->synchronize();
  }

 private:
  std::unique_ptr<Device> inner_;
  std::shared_ptr<DeviceMonitor> monitor_;
  int blocks_ = 0;
};

}  // namespace

std::unique_ptr<Device> monitored(std::unique_ptr<Device> device, std::shared_ptr<DeviceMonitor> monitor) {
  return std::make_unique<MonitoredDevice>(std::move(device), std::move(monitor));
}

std::unique_ptr<Device> with_tracing(std::unique_ptr<Device> device,
                                     std::function<void(const std::string&)> trace) {
  auto monitor = std::make_shared<DeviceMonitor>();
  monitor->trace = std::move(trace);
  return monitored(std::move(device), std::move(monitor));
}

}  // namespace tape

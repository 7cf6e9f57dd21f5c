#include "ops/tracing_device.h"

namespace tape {
namespace {

class TracingExecutable final : public Executable {
 public:
  TracingExecutable(std::unique_ptr<Executable> inner, const TraceSink& sink, int number)
      : inner_(std::move(inner)), sink_(sink), number_(number) {}

  std::span<const Step> steps() const override { return inner_->steps(); }

  void bind(const Bindings& bindings) override {
    sink_(fmt::format("bind block {}", number_));
    inner_->bind(bindings);
  }

  void launch() override {
    sink_(fmt::format("launch block {}: {} steps", number_, steps().size()));
    inner_->launch();
  }

 private:
  std::unique_ptr<Executable> inner_;
  const TraceSink& sink_;
  int number_;
};

class TracingDevice final : public Device {
 public:
  TracingDevice(std::unique_ptr<Device> inner, TraceSink sink)
      : inner_(std::move(inner)), sink_(std::move(sink)) {}

  const DeviceInfo& info() const override { return inner_->info(); }

  std::shared_ptr<Memory> allocate(Bytes size) override {
    sink_(fmt::format("allocate {} bytes", size));
    return inner_->allocate(size);
  }

  void upload(Placement to, std::span<const std::byte> from) override {
    sink_(fmt::format("upload {} bytes", from.size()));
    inner_->upload(to, from);
  }

  void download(std::span<std::byte> to, Placement from) override {
    sink_(fmt::format("download {} bytes", to.size()));
    inner_->download(to, from);
  }

  void draw(Placement to, std::int64_t count, const RandomDraw& draw) override {
    sink_(fmt::format("draw {} {} values from word {}", count, draw.normal ? "normal" : "uniform",
                      draw.position));
    inner_->draw(to, count, draw);
  }

  std::unique_ptr<Executable> prepare(const Block& block) override {
    sink_(fmt::format("prepare block {}: {} commands", blocks_, block.commands.size()));
    return std::make_unique<TracingExecutable>(inner_->prepare(block), sink_, blocks_++);
  }

  void synchronize() override {
    sink_("synchronize");
    inner_->synchronize();
  }

 private:
  std::unique_ptr<Device> inner_;
  TraceSink sink_;
  int blocks_ = 0;
};

}  // namespace

std::unique_ptr<Device> with_tracing(std::unique_ptr<Device> device, TraceSink sink) {
  return std::make_unique<TracingDevice>(std::move(device), std::move(sink));
}

}  // namespace tape

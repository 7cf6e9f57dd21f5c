#include "vm/running/printing.h"

#include "ops/definitions/composites/print.h"
#include "schema/text_form.h"

namespace tape {
namespace {

constexpr std::int64_t kMostPrinted = 1000;
constexpr std::int64_t kEdgeItems = 3;

std::string nested_text(const HostTensor& tensor, const std::function<std::string(Scalar)>& text,
                        std::size_t axis, std::int64_t position) {
  const Shape& shape = tensor.shape();
  if (axis == shape.size()) {
    return text(tensor.at(position));
  }
  std::vector<std::string> items;
  for (std::int64_t index = 0; index < shape[axis]; ++index) {
    if (tensor.count() > kMostPrinted && index == kEdgeItems && shape[axis] > 2 * kEdgeItems) {
      items.emplace_back("...");
      index = shape[axis] - kEdgeItems;
    }
    items.push_back(nested_text(tensor, text, axis + 1, position * shape[axis] + index));
  }
  return "[" + join(items, axis + 1 == shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ')) + "]";
}

class HostPrint final : public Executable {
 public:
  HostPrint(const Block& block, Engine& engine) : engine_(engine), step_{block.commands[0].accesses} {
    const auto& print = std::get<Composite>(block.commands[0].operation);
    settings_ = PrintSettings::of(print.attributes);
    for (const std::vector<View>* views : {&print.inputs, &print.outputs}) {
      for (const View& view : *views) {
        const DType type = block.buffers[view.buffer].type;
        operands_.push_back({view.buffer, view.offset.evaluate(block.symbols) * bytes_of(type), type,
                             evaluate(view.shape, block.symbols)});
      }
    }
  }

  std::span<const Step> steps() const override { return {&step_, 1}; }

  Rebinding bind(const Bindings& bindings) override {
    for (Operand& operand : operands_) {
      operand.place = bindings.buffers[operand.buffer];
      operand.place.offset += operand.offset;
    }
    return Rebinding::InPlace;
  }

  void launch() override {
    // After a fault the values mean nothing, and this throws.
    engine_.synchronize();
    std::string line;
    std::size_t taken = 0;
    for (std::size_t index = 0; index < settings_.places.size(); ++index) {
      const Operand& operand = operands_[index + 1];
      HostTensor tensor(operand.type, operand.shape);
      engine_.device().download(tensor.mutable_bytes(), operand.place);
      line.append(settings_.text, taken, settings_.places[index] - taken);
      line += tensor.shape().size() > 1 && !line.empty() ? "\n" : "";
      line += elements_text(tensor, [](Scalar value) { return to_string(value); });
      taken = settings_.places[index];
    }
    engine_.device().copy(operands_.back().place, operands_.front().place, bytes_of(DType::I64));
    if (engine_.printer()) {
      engine_.printer()(line.append(settings_.text, taken));
    }
  }

  std::vector<double> profile() override {
    return {microseconds_of([&] { launch(); })};
  }

 private:
  struct Operand {
    BufferId buffer;
    Bytes offset;
    DType type;
    Shape shape;
    Placement place = {};
  };

  Engine& engine_;
  Step step_;
  PrintSettings settings_;
  /// The inputs, and then the output.
  std::vector<Operand> operands_;
};

}  // namespace

std::unique_ptr<Executable> host_print(const Block& block, Engine& engine) {
  return std::make_unique<HostPrint>(block, engine);
}

std::string elements_text(const HostTensor& tensor, const std::function<std::string(Scalar)>& text) {
  return tensor.count() == 0 ? "[]" : nested_text(tensor, text, 0, 0);
}

}  // namespace tape

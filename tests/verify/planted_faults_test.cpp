// Faults planted in a device or a compiler pass, which `verify` must catch and place.
#include "compiler/frontends/front_end.h"
#include "tests/support/harness.h"
#include "verify/subject.h"

namespace tape::test {
namespace {

constexpr const char* kSubject =
    R"(export fn f(x: f32[33, 512], w: f32[512, 67], u: f32[67, 67], c: f32[4, 4096]) -> (y, z, s) {
  h = x @ w
  g = erf(h * 0.02) + h[:, :1] / 64
  k = g @ u
  y = max(k * k, axis = 1)
  z = softmax(u, axis = 1)
  s = sum(c, axis = 1)
})";

/// It is called for each command of a block.
using Sabotage = std::function<void(Operation&, const Block&)>;

class SabotagedDevice final : public Device {
 public:
  SabotagedDevice(std::unique_ptr<Device> inner, Sabotage sabotage)
      : inner_(std::move(inner)), sabotage_(std::move(sabotage)) {}

  std::unique_ptr<Executable> prepare(const Block& block) override {
    Block changed = block;
    for (Command& command : changed.commands) {
      sabotage_(command.operation, block);
      command.accesses = accesses_of(command.operation);
    }
    return inner_->prepare(changed);
  }

  const DeviceInfo& info() const override { return inner_->info(); }
  std::unique_ptr<Device> sibling() override {
    return std::make_unique<SabotagedDevice>(inner_->sibling(), sabotage_);
  }
  std::shared_ptr<Memory> allocate(Bytes size) override { return inner_->allocate(size); }
  std::shared_ptr<Memory> adopt(std::shared_ptr<void> start, Bytes size) override {
    return inner_->adopt(start, size);
  }
  std::shared_ptr<void> allocate_pinned(Bytes size) override { return inner_->allocate_pinned(size); }
  void upload(Placement to, std::span<const std::byte> from) override { inner_->upload(to, from); }
  void start_download(std::span<std::byte> to, Placement from) override { inner_->start_download(to, from); }
  void copy(Placement to, Placement from, Bytes size) override { inner_->copy(to, from, size); }
  void draw(Placement to, std::int64_t count, const RandomDraw& draw) override {
    inner_->draw(to, count, draw);
  }
  void synchronize() override { inner_->synchronize(); }

 private:
  std::unique_ptr<Device> inner_;
  Sabotage sabotage_;
};

bool has(const Kernel& kernel, Opcode opcode) {
  return std::ranges::count(kernel.code, opcode, &Instruction::opcode) > 0;
}

/// Changes the kernels that have `with` and lack `without`.
Sabotage in_kernels(Opcode with, Opcode without, const std::function<void(Kernel&, const Block&)>& change) {
  return [=](Operation& operation, const Block& block) {
    for (Kernel* kernel : kernels_of(operation)) {
      if (has(*kernel, with) && !has(*kernel, without)) {
        change(*kernel, block);
      }
    }
  };
}

Sabotage in_the_square_matmul(const std::function<void(Matmul&)>& change) {
  return [=](Operation& operation, const Block& /*block*/) {
    if (auto* matmul = std::get_if<Matmul>(&operation);
        matmul != nullptr && matmul->right.shape[1] == Size(67)) {
      change(*matmul);
    }
  };
}

void shorten(Kernel& kernel, std::size_t axis) {
  Size& extent = axis == 0 ? kernel.outer[0] : kernel.inner[0];
  for (View& view : kernel.operands) {
    view.shape[axis] = view.shape[axis] == extent ? extent - 1 : view.shape[axis];
  }
  extent = extent - 1;
}

/// Rounds what the instruction with `opcode` gives to f16.
void round_result(Kernel& kernel, Opcode opcode) {
  const auto found = std::ranges::find(kernel.code, opcode, &Instruction::opcode);
  const auto value = static_cast<ValueId>(found - kernel.code.begin());
  for (Instruction& later : std::span(found + 1, kernel.code.end())) {
    std::ranges::for_each(later.arguments, [&](ValueId& argument) { argument += argument >= value ? 2 : 0; });
  }
  kernel.code.insert(found + 1,
                     {{Opcode::Cast, DType::F16, {value}}, {Opcode::Cast, DType::F32, {value + 1}}});
}

struct PlantedFault {
  const char* name;
  std::uint32_t line;
  Sabotage sabotage;
};

std::vector<PlantedFault> planted_faults() {
  using enum Opcode;
  return {
      {"a sum misses its last element", 7,
       in_kernels(ReduceSum, Exp, [](Kernel& k, auto&) { shorten(k, 1); })},
      {"the last row is never stored", 5,
       in_kernels(ReduceMaximum, Exp, [](Kernel& k, auto&) { shorten(k, 0); })},
      {"a sum is kept in f16", 7,
       in_kernels(ReduceSum, Exp, [](Kernel& k, auto&) { round_result(k, ReduceSum); })},
      {"exp has the precision of f16", 6,
       in_kernels(Exp, Erf, [](Kernel& k, auto&) { round_result(k, Exp); })},
      {"an epilogue reads one place too far", 2,
       in_kernels(Erf, Exp,
                  [](Kernel& k, auto&) {
                    std::ranges::find(k.operands, tape::Size(1), [](const View& view) {
                      return view.shape[1];
                    })->offset = 1;
                  })},
      {"a product misses its last term", 4,
       in_the_square_matmul([](Matmul& m) { m.left.shape[2] = m.right.shape[1] = 66; })},
      {"a square matrix is read transposed", 4,
       in_the_square_matmul([](Matmul& m) { std::swap(m.right.strides[1], m.right.strides[2]); })},
      {"a stale buffer is read, only among other commands", 5,
       in_kernels(ReduceMaximum, Exp,
                  [](Kernel& k, const Block& block) {
                    for (const Command& command : block.commands) {
                      if (const auto* matmul = std::get_if<Matmul>(&command.operation);
                          matmul != nullptr && !matmul->epilogue) {
                        k.operands[0].buffer = matmul->left.buffer;
                      }
                    }
                  })},
  };
}

class Planted : public BackEndTest {
 protected:
  Verification verify_with(const Sabotage& sabotage, const Source& source) {
    Engine device(std::make_unique<SabotagedDevice>(engine().device().sibling(), sabotage));
    Engine cpu(open_checker(device.device()));
    return verify(compiler::compile(source.model, source.options), {.source = &source}, device, cpu);
  }

  const Source subject{compiler::trace_source("f.tl", kSubject)};
  const Sabotage nothing = [](Operation& /*operation*/, const Block& /*block*/) {};
};
TAPE_ON_EACH_BACK_END(Planted);

TEST_P(Planted, AFaultOfTheDeviceIsPlacedAndReproduced) {
  EXPECT_TRUE(verify_with(nothing, subject).passed());
  for (const PlantedFault& fault : planted_faults()) {
    SCOPED_TRACE(fault.name);
    const Verification result = verify_with(fault.sabotage, subject);
    EXPECT_FALSE(result.passed());
    EXPECT_EQ(result.faulty_pass, "");
    if (!result.faulty_command || !result.reproducer) {
      ADD_FAILURE() << "no command is blamed";
      continue;
    }
    EXPECT_EQ(result.stepped.commands[*result.faulty_command].location.line, fault.line);

    const TemporaryFolder folder;
    write_call(folder / "call", *result.reproducer);
    const Subject saved = Subject::read(folder / "call", {});
    for (const Sabotage* sabotage : {&fault.sabotage, &nothing}) {
      Engine device(std::make_unique<SabotagedDevice>(engine().device().sibling(), *sabotage));
      Engine cpu(open_checker(device.device()));
      EXPECT_EQ(
          verify(saved.tape, saved.completed({}, saved.functions("", true).at(0)), device, cpu).passed(),
          sabotage == &nothing);
    }
  }
}

TEST_P(Planted, AFaultOfTheCompilerNamesThePass) {
  using compiler::Node;
  const std::vector<std::function<void(Node&)>> faults = {
      [](Node& node) {
        if (node.op == compiler::Op::Literal && is_float(node.type)) {
          node.value = Scalar::of(node.type, Scalar::of(DType::BF16, node.value.as<double>()).as<double>());
        }
      },
      [](Node& node) {
        node.numbers = node.op == compiler::Op::Softmax ? std::vector<std::int64_t>{0} : node.numbers;
      }};
  for (const auto& fault : faults) {
    Source source = subject;
    const auto pass = [&](const compiler::GraphFunction& function) {
      return compiler::rewritten(function, [&](compiler::Graph& graph, Node node) {
        fault(node);
        return graph.add(std::move(node));
      });
    };
    source.options.passes.insert(source.options.passes.begin() + 1, {"planted", pass});
    const Verification result = verify_with(nothing, source);
    EXPECT_FALSE(result.passed());
    EXPECT_FALSE(result.faulty_command);
    EXPECT_EQ(result.faulty_pass, "planted");
  }
}

}  // namespace
}  // namespace tape::test

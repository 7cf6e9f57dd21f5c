#include <set>

#include "compiler/frontends/front_end.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

/// "kernel", "matmul" or "matmul+" (with an epilogue) for each command.
std::string commands_of(const Tape& tape) {
  return join(tape.functions[0].commands, " ", [](const Command& command) {
    const auto* matmul = std::get_if<Matmul>(&command.operation);
    return std::string(name_of(command.operation)) + (matmul != nullptr && matmul->epilogue ? "+" : "");
  });
}

Tape compiled(const std::string& expression, DType type = DType::F32) {
  return compile_source(
      fmt::format("dim n <= 512\nexport fn f(x: {0}[4, n, 64], g: {0}[4, n, 64], w: {0}[64], k: u8[4, n]) -> "
                  "y {{ y = {1} }}",
                  name_of(type), expression));
}

std::int64_t count_of(const Tape& tape, Opcode opcode) {
  std::int64_t count = 0;
  for (const Command& command : tape.functions[0].commands) {
    for (const Kernel* kernel : kernels_of(command.operation)) {
      count += std::ranges::count(kernel->code, opcode, &Instruction::opcode);
    }
  }
  return count;
}

TEST(Fusion, RowWorkIsOneKernelThatStoresOnlyItsResult) {
  for (const char* expression :
       {"softmax(x * 0.125)", "softmax(x, axis = 1)", "log_softmax(x)", "layer_norm(x + g, 64, w, w)",
        "rms_norm(x, 64, w)", "silu(x + w) * g", "gelu(x).transpose(0, 1).reshape(-1, 64)", "argmax(x, -1)",
        "dropout(x, training = false)", "grad(sum(softmax(x) * g), x)",
        "grad(sum(layer_norm(x, 64, w) * g), x)", "grad(cross_entropy(x, k, axis = -1), x)"}) {
    for (const DType type : {DType::F32, DType::BF16}) {
      const Tape tape = compiled(expression, type);
      EXPECT_EQ(commands_of(tape), "kernel") << expression;
      EXPECT_EQ(count_of(tape, Opcode::Store), 1) << expression;
    }
  }
}

TEST(Fusion, ALossAndItsGradientShareOnePass) {
  const Tape tape = compile_source(R"(export fn f(x: f32[32, 10], k: u8[32]) -> (loss, dx) {
    loss = cross_entropy(x, k, reduction = "none"); dx = grad(mean(loss), x) })");
  EXPECT_EQ(commands_of(tape), "kernel");
  EXPECT_EQ(count_of(tape, Opcode::Exp), 1);
}

TEST(Fusion, CountingTheLabelsDoesNotPartALossFromItsGradient) {
  const Tape tape =
      compile_source(R"(export fn f(x: bf16[32, 8], w: bf16[8, 40000], k: i64[32]) -> (loss, dx) {
    loss = cross_entropy(f32(x @ w), k); dx = grad(loss, x) })");
  EXPECT_EQ(count_of(tape, Opcode::Exp), 1);
  const auto has_all_logits = [](const Buffer& buffer) { return product_of(buffer.shape) == 32 * 40000; };
  std::set<BufferId> written;
  for (const Command& command : tape.functions[0].commands) {
    std::ranges::copy_if(command.accesses.writes, std::inserter(written, written.end()),
                         [&](BufferId id) { return has_all_logits(tape.buffers[id]); });
  }
  EXPECT_EQ(written.size(), 1) << "the gradient takes the place of the logits";
}

TEST(Fusion, ABatchNormWithFixedStatisticsMovesIntoTheWeights) {
  const auto multiplies_by_pixel = [](const std::string& rest) {
    const Tape tape = compile_source(
        "w, c = param(ones(8, 4, 3, 3)), param(ones(8))\n"
        "export fn f(x: f32[5, 4, 9, 9]) -> y { z = conv2d(x, w, c); " +
        rest + " }");
    const Kernel& last = std::get<Kernel>(tape.functions[0].commands.back().operation);
    return std::ranges::count(last.code, Opcode::Multiply, &Instruction::opcode);
  };
  EXPECT_EQ(multiplies_by_pixel("y = relu(batch_norm(z, c, c, c, c))"), 0);
  EXPECT_EQ(multiplies_by_pixel("y = batch_norm(z, c, c, c, c) + z"), 1);
  EXPECT_EQ(multiplies_by_pixel("y = z * c[:, none, none]"), 1);
}

TEST(Fusion, ViewsFeedAMatmulWhereTheyLie) {
  EXPECT_EQ(commands_of(compiled("x[1, :, 8:] @ g[2].T[8:]")), "matmul");
  EXPECT_EQ(commands_of(compiled("relu(x @ g.mT + 1)")), "matmul+");
}

TEST(Fusion, CanBeTurnedOff) {
  EXPECT_EQ(commands_of(compile_source("export fn f(x: f32[8]) -> y { y = exp(x) + 1 }", {.fuse = false})),
            "kernel kernel");
}

TEST(Simplify, FoldsConstantsAndDropsCommonAndDeadCode) {
  const Tape tape = compiled("[log(x), exp(x) * exp(x) + sum(sqrt(tensor([1.0, 4.0]))) * tanh(ones(64))][1]");
  EXPECT_EQ(count_of(tape, Opcode::Exp), 1);
  for (const Opcode gone : {Opcode::Log, Opcode::Sqrt, Opcode::ReduceSum, Opcode::Tanh}) {
    EXPECT_EQ(count_of(tape, gone), 0) << name_of(gone);
  }
}

/// A store of a value that was only loaded is a copy.
void expect_no_copies(const Tape& tape) {
  std::map<BufferId, int> stores;
  for (const Command& command : tape.functions[0].commands) {
    for (const Kernel* kernel : kernels_of(command.operation)) {
      for (const Instruction& instruction : kernel->code) {
        if (instruction.opcode == Opcode::Store) {
          ++stores[kernel->operands[instruction.immediate].buffer];
          EXPECT_NE(kernel->code[instruction.arguments[0]].opcode, Opcode::Load)
              << to_string(tape.locations[command.location]);
        }
      }
    }
  }
  for (BufferId id = 0; id < tape.buffers.size(); ++id) {
    if (tape.buffers[id].parameter || tape.buffers[id].storage == BufferClass::State) {
      EXPECT_EQ(stores[id], 1) << tape.buffers[id].name;
    }
  }
}

TEST(InPlace, TheTrainingStepCopiesNoState) {
  expect_no_copies(compile_source(std::string(mlp_source())));
  expect_no_copies(compiler::compile(
      compiler::trace_source("mlp.tl", std::string(mlp_source()), {.settings = {{"dropout_rate", "0.2"}}})));
}

TEST(InPlace, NormsTiedWeightsAndMomentumCopyNoState) {
  for (const char* optimizer :
       {"AdamW(net)", "SGD(net, momentum = 0.9, nesterov = true, weight_decay = 0.1)"}) {
    expect_no_copies(compile_source(fmt::format(R"(import nn; import optim
      module Net {{
        norm = nn.LayerNorm(16, dtype = bf16); fc = nn.Linear(16, 16, dtype = bf16)
        fn forward(x) {{ return x + gelu(fc(norm(fc(x)))) @ fc.weight }}
      }}
      net = Net(); opt = optim.{}
      export fn train_step(x: bf16[8, 16]) -> loss {{ loss = mse_loss(net(net(x)), x); opt.step(grad(loss, net)) }})",
                                                optimizer)));
  }
}

TEST(Compiler, LongChainsStayWithinAKernelsLimits) {
  Engine engine(open_back_end("cpu"));
  const std::string source =
      "export fn f(x: f32[600]) -> y { y = x[0]; for i in range(1, 3000) { y = y + x[i % 600] } }";
  EXPECT_EQ(
      text_of(
          run_source(engine, source, {{"x", HostTensor::full({600}, Scalar::of(DType::F32, 1))}}).at("y")),
      "[3000]");
}

}  // namespace
}  // namespace tape::test

#include "ops/definitions/op_definition.h"
#include "tests/tools/tool.h"
#include "verify/compare.h"

namespace tape::test {
namespace {

/// It has dropout along two axes, clipping and momentum. Its 67 rows leave a last batch of 1.
constexpr std::string_view kRankedModel = R"(
  import nn
  import optim
  const width = 16
  dim 1 <= batch <= 64
  net = [nn.Linear(6, width), nn.Linear(width, 3)]
  opt = optim.SGD(net, 0.1, momentum = 0.9)
  fn loss_of(x, y) { return cross_entropy(net[1](dropout(dropout(tanh(net[0](x)), 0.2).T, 0.2).T), y) }
  export fn train_step(x: f32[batch, 6], y: i64[batch]) -> (loss: f32) {
    loss = loss_of(x, y)
    opt.step(optim.clip_grad_norm(grad(loss, net), 0.3))
  }
  export fn evaluate(x: f32[batch, 6], y: i64[batch]) -> (loss: f32) { loss = loss_of(x, y) })";

class RankedTool : public Tool {
 public:
  RankedTool() {
    folder.write("net.tl", kRankedModel);
    write_tensors(folder / "rows.npz", {{{"x", uniform_tensor(DType::F32, {67, 6}, -2, 2, 1)},
                                         {"y", uniform_tensor(DType::I64, {67}, 0, 3, 2)}}});
    EXPECT_EQ(run("compile net.tl -o net.tape").code, 0);
  }

  static std::string launcher(int ranks) {
    return fmt::format("mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --timeout 100 -n {} ",
                       ranks);
  }
  /// Runs a command on rank 0 and another on rank 1. The mpirun of Open MPI 5.0.7 crashes on its own form for
  /// that.
  std::string on_two_ranks(const std::string& first, const std::string& second) const {
    folder.write("ranks.sh",
                 fmt::format("if [ $OMPI_COMM_WORLD_RANK = 0 ]; then exec {}; fi\necho $$ > pid\nexec {}\n",
                             first, second));
    return launcher(2) + "sh ranks.sh";
  }
  static std::string training(const std::string& flags, const std::string& tape = "net.tape") {
    return fmt::format("tape train {} -i rows.npz --eval rows.npz --batch 11 --threads 1 --json {}", tape,
                       flags);
  }

  /// With 0 ranks, there is no launcher.
  nlohmann::json train(int ranks, const std::string& flags, const std::string& tape = "net.tape") const {
    const Outcome outcome = shell((ranks == 0 ? "" : launcher(ranks)) + training(flags, tape));
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }

  void expect_same_tensors(const std::string& actual, const std::string& expected,
                           double tolerance = 1e-5) const {
    const NamedTensors got = read_tensors(folder / actual).tensors;
    for (const auto& [name, tensor] : read_tensors(folder / expected).tensors) {
      const Comparison result = compare(got.at(name), tensor, {.atol = tolerance});
      EXPECT_TRUE(result.passed) << actual << " " << name << ": " << result.worst;
    }
  }
};

class Ranks : public testing::Test {
 protected:
  void SetUp() override {
    if (tool_.shell("mpirun --version | grep -q 'Open MPI'").code != 0) {
      GTEST_SKIP();
    }
  }

  RankedTool tool_;
};

TEST_F(Ranks, TwoAndThreeReachTheWeightsOfOne) {
  const nlohmann::json alone = tool_.train(0, "--device cpu --epochs 3 --checkpoint 1.safetensors");
  EXPECT_EQ(alone["samples_by_rank"], nlohmann::json({201}));
  for (const auto& [ranks, samples] :
       {std::pair(2, nlohmann::json({111, 90})), {3, nlohmann::json({75, 72, 54})}}) {
    const nlohmann::json summary =
        tool_.train(ranks, fmt::format("--device cpu --epochs 3 --checkpoint {}.safetensors", ranks));
    EXPECT_EQ(summary["ranks"], ranks);
    EXPECT_EQ(summary["samples_by_rank"], samples);
    EXPECT_NEAR(summary["train"]["loss"], alone["train"]["loss"], 1e-5);
    EXPECT_NEAR(summary["eval"]["loss"], alone["eval"]["loss"], 1e-5);
    tool_.expect_same_tensors(fmt::format("{}.safetensors", ranks), "1.safetensors");
  }
}

TEST_F(Ranks, AKilledRankLeavesACheckpointThatResumesOnAnyNumber) {
  const std::string flags = "--device cpu --checkpoint run.safetensors --epochs ";
  const std::string one = RankedTool::training(flags + "1000000");
  const Outcome killed = tool_.shell(fmt::format(
      "{} & "
      "while [ ! -e run.safetensors ] && kill -0 $!; do sleep 0.01; done; kill -9 $(cat pid); wait $!",
      tool_.on_two_ranks(one, one)));
  EXPECT_NE(killed.code, 0);
  EXPECT_NE(killed.err.find("rank 1"), std::string::npos) << killed.err;
  const std::string epochs =
      std::to_string(std::stoi(read_tensors(tool_.folder / "run.safetensors").metadata.at("tape.epoch")) + 2);
  ASSERT_EQ(tool_.shell("cp run.safetensors alone.safetensors").code, 0);
  EXPECT_EQ(tool_.train(3, flags + epochs + " --resume")["history"].size(), 2U);
  tool_.train(0, "--device cpu --checkpoint alone.safetensors --resume --epochs " + epochs);
  tool_.expect_same_tensors("run.safetensors", "alone.safetensors");
}

TEST_F(Ranks, ThatDifferEndTheJobAndSayHow) {
  ASSERT_EQ(tool_.run("compile net.tl --set width=17 -o other.tape").code, 0);
  const std::string flags = "--device cpu --epochs 1 --checkpoint none.safetensors";
  for (const auto& [second, message] :
       {std::pair(RankedTool::training(flags, "other.tape"), "ranks 0 and 1 differ in the tape"),
        {RankedTool::training(flags + " --seed 5"), "ranks 0 and 1 differ in --batch"}}) {
    const Outcome outcome = tool_.shell(tool_.on_two_ranks(RankedTool::training(flags), second));
    EXPECT_EQ(outcome.code, 2);
    EXPECT_NE(outcome.err.find(message), std::string::npos) << outcome.err;
  }
  EXPECT_FALSE(std::filesystem::exists(tool_.folder / "none.safetensors"));
}

TEST_F(Ranks, WeighEachLabelAlikeHoweverManyAreIgnored) {
  tool_.folder.write("labels.tl", R"(
    import optim
    dim batch <= 2
    w = param(zeros(2))
    opt = optim.SGD([w], 1.0)
    export fn evaluate(y: i64[batch, 4]) -> (loss: f32) {
      loss = cross_entropy(broadcast_to(w, [batch, 4, 2]), y, axis = -1)
    }
    export fn train_step(y: i64[batch, 4]) -> (loss: f32) {
      loss = evaluate(y)
      opt.step(grad(loss, [w]))
    })");
  tool_.folder.write("y.csv", "0,0,0,0\n1,-100,-100,-100\n");
  ASSERT_EQ(tool_.run("compile labels.tl -o labels.tape").code, 0);
  for (const int ranks : {2, 3}) {
    const Outcome outcome =
        tool_.shell(fmt::format("{}tape train labels.tape -i y.csv --eval y.csv --batch 2 --epochs 1 "
                                "--device cpu --json --checkpoint {}.safetensors",
                                RankedTool::launcher(ranks), ranks));
    ASSERT_EQ(outcome.code, 0) << outcome.err;
    const HostTensor weights =
        read_tensors(tool_.folder / fmt::format("{}.safetensors", ranks)).tensors.at("w");
    EXPECT_TRUE(compare(weights, floats({2}, {0.3, -0.3}), {.atol = 1e-6}).passed) << text_of(weights);
    EXPECT_NEAR(nlohmann::json::parse(outcome.out)["eval"]["loss"], std::log1p(std::exp(-0.6)) + 0.6 / 5,
                1e-6);
  }
}

TEST_F(Ranks, ThatDifferInACollectiveEndTheJob) {
  for (const char* loss :
       {"sum(all_reduce(x))", "all_reduce(sum(x)) if rank() == 0 else all_reduce(max(x))"}) {
    tool_.folder.write(
        "astray.tl",
        fmt::format("dim n <= 9\nexport fn train_step(x: f32[n, 6]) -> (loss: f32) {{ loss = {} }}", loss));
    ASSERT_EQ(tool_.run("compile astray.tl -o astray.tape").code, 0);
    const Outcome outcome = tool_.shell(
        RankedTool::launcher(2) + "tape train astray.tape -i rows.npz --batch 3 --epochs 1 --device cpu");
    EXPECT_EQ(outcome.code, 2);
    EXPECT_NE(outcome.err.find("ranks 0 and 1 have reached different collectives"), std::string::npos)
        << outcome.err;
  }
}

TEST(Launchers, ThatOpenMpiHasNotJoinedAreRefused) {
  const RankedTool tool;
  const std::string training = " " + RankedTool::training("--device cpu --epochs 1");
  for (const std::string name : {"SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "PMI_SIZE", "WORLD_SIZE"}) {
    const Outcome outcome = tool.shell(fmt::format("{}=4{}", name, training));
    EXPECT_EQ(outcome.code, 2);
    EXPECT_NE(outcome.err.find(name + " says that there are 4 processes"), std::string::npos) << outcome.err;
  }
  EXPECT_EQ(tool.shell("SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1" + training).code, 0);
}

/// Runs tests/bindings/ranks_host.c on two ranks.
TEST_F(Ranks, OfAHostThatUsesMpiItselfTrainOrSayHowTheyDiffer) {
#ifdef TAPE_SANITIZED
  GTEST_SKIP() << "the host is built without the sanitizer's runtime";
#endif
  const Outcome built = tool_.shell(fmt::format(
      "lib=$(dirname $(command -v tape))/../lib && cc -no-pie -fno-pic {0}/tests/bindings/ranks_host.c "
      "-I {0}/bindings/include -L $lib -Wl,-rpath,$lib -ltape -l:libmpi.so.40 -o host",
      model_path("..")));
  ASSERT_EQ(built.code, 0) << built.err;
  EXPECT_EQ(tool_.shell("readelf -rW host | grep -q 'COPY.*ompi_mpi_op_sum'").code, 0);
  for (const auto& [difference, message] :
       {std::pair("nothing", "trained on 2 ranks"),
        {"rows", "the ranks have [1, 2] samples, and take the global batch to have [2, 4]"},
        {"seed", "ranks 0 and 1 start with different values of 'net.0.weight'"}}) {
    const Outcome outcome = tool_.shell(RankedTool::launcher(2) + "./host net.tape " + difference);
    EXPECT_EQ(outcome.out, fmt::format("{0}\n{0}\n", outcome.out.substr(0, outcome.out.find('\n'))));
    EXPECT_NE(outcome.out.find(message), std::string::npos) << outcome.out << outcome.err;
  }
}

constexpr std::string_view kEveryCollective = R"(
  dim batch <= 99
  seen = [state(zeros(size)) for size in [2, 2, 6, 2]]
  export fn train_step(x: f32[batch, 6], y: i64[batch]) -> (loss: f32) {
    own = tensor([1.0, 10.0]) * f32(tensor(rank() + 1))
    last = broadcast_from(own, ROOT)
    seen[0].assign(f32(all_reduce(bf16(own))))
    seen[1].assign(last)
    seen[2].assign(flatten(all_gather(own)[arange(3) % ranks()]))
    seen[3].assign(grad(sum(all_reduce(own) + all_gather(own)[0] * 100 + last * 10000), own))
    loss = 0.0
  }
  export fn evaluate(x: f32[batch, 6], y: i64[batch]) -> (loss: f32) { loss = 0.0 })";

std::string collective_results(const RankedTool& tool, int ranks, const std::string& flags) {
  tool.folder.write("all.tl", fmt::format("ROOT = {}\n{}", std::max(ranks - 1, 0), kEveryCollective));
  EXPECT_EQ(tool.run("compile all.tl -o all.tape").err.find("error"), std::string::npos);
  tool.train(ranks, "--epochs 1 --checkpoint all.safetensors --overwrite " + flags, "all.tape");
  return join(read_tensors(tool.folder / "all.safetensors").tensors, " ",
              [](const auto& entry) { return text_of(entry.second); });
}

TEST_F(Ranks, GiveEachCollectiveAndItsGradient) {
  EXPECT_EQ(collective_results(tool_, 3, "--device cpu"), "[6, 60] [3, 30] [1, 10, 2, 20, 3, 30] [303, 303]");
}

class OneRank : public Cli {};

TEST_P(OneRank, ForcedCollectivesChangeNothing) {
  const RankedTool tool;
  tool.train(0, "--epochs 2 --checkpoint plain.safetensors" + on_device());
  tool.train(0, "--epochs 2 --checkpoint forced.safetensors --force-collectives" + on_device());
  tool.expect_same_tensors("forced.safetensors", "plain.safetensors", 0);
  for (const char* flag : {"", " --force-collectives"}) {
    EXPECT_EQ(collective_results(tool, 0, on_device() + flag),
              "[1, 10] [1, 10] [1, 10, 1, 10, 1, 10] [10101, 10101]");
  }
}

INSTANTIATE_TEST_SUITE_P(On, OneRank, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

TEST(Collectives, AreAbsentAloneAndStartDuringTheBackwardPass) {
  const Tape tape = compile_source(R"(
    import nn
    import optim
    net = [nn.Linear(4096, 2048), nn.Linear(2048, 4096), nn.Linear(4096, 2048)]
    opt = optim.Adam(net)
    export fn train_step(x: f32[8, 4096]) -> loss {
      loss = sum(net[2](tanh(net[1](tanh(net[0](x))))))
      opt.step(optim.clip_grad_norm(grad(loss, net), 1.0))
    })");
  const auto outline = [](const Function& function) {
    return join(function.commands, "", [](const Command& each) {
      return is_collective(each.operation) ? "C" : std::holds_alternative<Matmul>(each.operation) ? "m" : "";
    });
  };
  EXPECT_EQ(outline(tape.functions.at(0)), "mmmmmmmm");
  EXPECT_EQ(outline(tape.functions.back()), "mmmmmCmmCmC");
}

}  // namespace
}  // namespace tape::test

#include "vm/planning/memory_plan.h"

#include <random>

#include "ops/codegen/dependencies.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  const std::vector<Step> steps(10);
  std::vector<Allocation> allocations;
  for (std::uint32_t step = 0; step + 1 < steps.size(); ++step) {
    allocations.push_back({1024, {step, step + 1}});
  }
  const MemoryPlan plan = plan_memory(steps, allocations);
  EXPECT_EQ(plan.size, 2048);
  check_memory_plan(steps, allocations, plan);
}

TEST(MemoryPlan, LanesShareOnlyAcrossAWait) {
  std::vector<Step> steps = {{}, {.accesses = {}, .lane = 1}};
  const std::vector<Allocation> allocations = {{256, {0}}, {256, {1}}};
  EXPECT_EQ(plan_memory(steps, allocations).size, 512);
  EXPECT_TRUE(fails_with(ErrorCode::Internal, {"overlaps"}, [&] {
    check_memory_plan(steps, allocations, {{0, 0}, 256});
  }));
  steps[1].waits = {0};
  EXPECT_EQ(plan_memory(steps, allocations).size, 256);
  check_memory_plan(steps, allocations, {{0, 0}, 256});
}

TEST(MemoryPlan, TheCheckerRefusesBadPlaces) {
  const std::vector<Step> steps(3);
  const std::vector<Allocation> allocations = {{512, {0, 2}}, {100, {1}}};
  EXPECT_TRUE(fails_with(ErrorCode::Internal, {"overlaps"}, [&] {
    check_memory_plan(steps, allocations, {{0, 256}, 1024});
  }));
  EXPECT_TRUE(fails_with(ErrorCode::Internal, {"outside"}, [&] {
    check_memory_plan(steps, allocations, {{0, 512}, 600});
  }));
  EXPECT_TRUE(fails_with(ErrorCode::Internal, {"alignment"}, [&] {
    check_memory_plan(steps, allocations, {{0, 520}, 1024});
  }));
}

/// Two steps that must be ordered can share a byte, so the checker also tests the lanes.
TEST(MemoryPlan, RandomGraphsGetSafeLanesAndSafePlans) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    // The long ones span several of the planner's windows.
    const std::uint32_t count = seed < 95 ? 60 : 600;
    const std::vector<Buffer> buffers(count);
    std::mt19937 random(seed);
    std::vector<Step> steps = {{{{}, {0}}}};
    std::vector<StepTraits> traits(count);
    std::vector<Allocation> allocations = {{1, {0}}};
    for (std::uint32_t step = 1; step < count; ++step) {
      steps.push_back(
          {{{static_cast<BufferId>(random() % step), static_cast<BufferId>(random() % step)}, {step}}});
      traits[step].small = random() % 8 >= 1 + seed % 4;
      traits[step].streams = random() % 2 != 0;
      std::ranges::for_each(steps[step].accesses.reads,
                            [&](BufferId id) { allocations[id].steps.push_back(step); });
      allocations.push_back({static_cast<Bytes>(random() % 5000), {step}});
    }
    assign_lanes(steps, traits, buffers, 4);
    EXPECT_GT(std::ranges::max(steps, {}, &Step::lane).lane, 0U);
    check_memory_plan(steps, allocations, plan_memory(steps, allocations));
    for (std::uint32_t step = 1; step < count; ++step) {
      for (const BufferId writer : steps[step].accesses.reads) {
        check_memory_plan(steps, std::vector<Allocation>{{1, {writer}}, {1, {step}}}, {{0, 0}, 1});
      }
    }
  }
}

}  // namespace
}  // namespace tape::test

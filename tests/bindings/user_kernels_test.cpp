// A host's own OpenCL C, WGSL and SPIR-V kernels, through the public API.
#include <dlpack/dlpack.h>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

constexpr std::string_view kOpenClKernels = R"(
  __kernel void reverse(__global float* values, float scale) {
    __local float held[4];
    const int own = get_local_id(0) + 2 * get_local_id(1);
    __global float* part = values + 4 * get_group_id(0);
    held[own] = part[own];
    barrier(CLK_LOCAL_MEM_FENCE);
    part[own] = scale * held[3 - own];
  }
  __kernel void triple(__global const float* x, __global float* y, long count) {
    if (get_global_id(0) < count) y[get_global_id(0)] = 3 * x[get_global_id(0)];
  }
  __kernel void turn(__global float* values, __local float* held) {
    held[get_local_id(0)] = values[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[get_local_id(0)] = held[(get_local_id(0) + 1) % get_local_size(0)];
  })";

constexpr std::string_view kWgslKernels = R"(
  const side: u32 = 2u;
  override threads = 1u;
  var<workgroup> held: array<f32, 4>;
  @group(0) @binding(0) var<storage, read_write> values: array<f32>;
  @group(0) @binding(1) var<uniform> scale: f32;
  @compute @workgroup_size(side, /* not /* this */ 7, */ 2)  // nor @workgroup_size(9) fn this
  fn reverse(@builtin(local_invocation_index) own: u32, @builtin(workgroup_id) part: vec3u) {
    held[own] = values[4 * part.x + own];
    workgroupBarrier();
    values[4 * part.x + own] = scale * held[3 - own];
  }
  @group(0) @binding(0) var<storage, read> x: array<f32>;
  @group(0) @binding(1) var<storage, read_write> y: array<f32>;
  @group(0) @binding(2) var<uniform> count: vec2u;
  @compute @workgroup_size(threads) fn triple(@builtin(global_invocation_id) at: vec3u) {
    if (at.x < count.x) { y[at.x] = 3 * x[at.x]; }
  })";

/// One thread of "main" copies the first word of binding 0, which is read-only, to binding 1.
std::string spirv_that_copies() {
  // Each is an opcode and its operands.
  const std::vector<std::vector<std::uint32_t>> instructions = {
      {17, 1},                    // Capability Shader
      {14, 0, 1},                 // MemoryModel Logical GLSL450
      {15, 5, 1, 0x6e69616d, 0},  // EntryPoint GLCompute %1 "main"
      {16, 1, 17, 1, 1, 1},       // ExecutionMode %1 LocalSize
      {71, 5, 2},                 // Decorate %5 Block
      {72, 5, 0, 35, 0},          // MemberDecorate %5 Offset
      {71, 7, 24},                // Decorate %7 NonWritable
      {71, 7, 34, 0},             // Decorate %7 DescriptorSet
      {71, 7, 33, 0},             // Decorate %7 Binding
      {71, 8, 34, 0},             // Decorate %8 DescriptorSet
      {71, 8, 33, 1},             // Decorate %8 Binding
      {19, 2},                    // %2 = TypeVoid
      {33, 3, 2},                 // %3 = TypeFunction %2
      {22, 4, 32},                // %4 = TypeFloat
      {30, 5, 4},                 // %5 = TypeStruct %4
      {32, 6, 12, 5},             // %6 = TypePointer StorageBuffer %5
      {59, 6, 7, 12},             // %7 = Variable
      {59, 6, 8, 12},             // %8 = Variable
      {54, 2, 1, 0, 3},           // %1 = Function
      {248, 9},                   // %9 = Label
      {61, 5, 10, 7},             // %10 = Load %7
      {62, 8, 10},                // Store %8 %10
      {253},                      // Return
      {56}};                      // FunctionEnd
  std::vector<std::uint32_t> words = {0x07230203, 0x10300, 0, 11, 0};
  for (const std::vector<std::uint32_t>& each : instructions) {
    words.push_back(each[0] | static_cast<std::uint32_t>(each.size()) << 16U);
    words.insert(words.end(), each.begin() + 1, each.end());
  }
  return {reinterpret_cast<const char*>(words.data()), 4 * words.size()};
}

class OwnKernels : public DeviceTest {
 protected:
  Module load_kernels() {
    return engine().load_module("mine", GetParam() == "opencl" ? kOpenClKernels : kWgslKernels);
  }
  static constexpr tape_launch kTwoSquares = {{2, 1, 1}, {2, 2, 1}, 0, 0};
};
TAPE_ON_DEVICES(OwnKernels, "opencl", "webgpu");

TEST_P(OwnKernels, LoadFromSourceAndBinaryAndLaunchInGroups) {
  Module source = load_kernels();
  const tape_module_info info = source.info();
  const std::string binary(static_cast<const char*>(info.binary), info.binary_bytes);
  EXPECT_STREQ(info.name, "mine");
  EXPECT_GT(info.compile_ms, 0);
  EXPECT_GE(source.kernel("reverse").max_block_threads, 4);

  engine().set("a", {8}, Floats{1, 2, 3, 4, 5, 6, 7, 8});
  source.launch("reverse", kTwoSquares, std::string_view("about").substr(0, 1), 2.0F);
  EXPECT_EQ(get("a"), Floats({8, 6, 4, 2, 16, 14, 12, 10}));
  Module loaded = engine().load_module("binary", binary, TAPE_BINARY);
  EXPECT_EQ(loaded.info().compile_ms, 0);
  EXPECT_GT(loaded.time("reverse", {{1, 1, 1}, {2, 2, 1}, 0, 0}, "a", 5.0F), 0);
  EXPECT_EQ(get("a"), Floats({10, 20, 30, 40, 16, 14, 12, 10}));
}

TEST_P(OwnKernels, MistakesAreErrors) {
  EXPECT_TRUE(
      throws(TAPE_BAD_SOURCE, "wrong_word", [&] { engine().load_module("bad", "wrong_word x = ;"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "", [&] { engine().load_module("m", "junk", TAPE_INTERMEDIATE); }));
  EXPECT_TRUE(
      throws(TAPE_BAD_INPUT, "", [&] { engine().load_module("m", std::string(99, '\xff'), TAPE_BINARY); }));
  Module module = load_kernels();
  engine().set("a", {8}, Floats(8, 1));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'absent'", [&] { module.kernel("absent"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'reverse'", [&] { module.launch("reverse", kTwoSquares, "a"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'reverse'", [&] { module.launch("reverse", kTwoSquares, 2.0, "a"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'triple'", [&] { module.launch("triple", kTwoSquares, "a", "a", 8); }));
  const std::vector<std::pair<tape_launch, std::string>> shapes = {
      {{{1, 1, 1}, {1 << 20, 1, 1}, 0, 0}, "block"},
      {{{0, 1, 1}, {2, 2, 1}, 0, 0}, "grid"},
      {{{1, 1, 1}, {2, 2, 1}, 1U << 31U, 0}, "shared memory"},
      {{{1, 1, 1}, {2, 2, 1}, 0, 1}, "cooperative"}};
  for (const auto& entry : shapes) {
    EXPECT_TRUE(
        throws(TAPE_BAD_INPUT, entry.second, [&] { module.launch("reverse", entry.first, "a", 2.0F); }));
  }
  module.launch("reverse", kTwoSquares, "a", 2.0F);
  EXPECT_EQ(get("a"), Floats(8, 2));
}

/// The kernel and the definition differ on purpose, to show which one ran. Its input and result are
/// temporaries, and the second of them starts at an odd multiple of 256 bytes.
TEST_P(OwnKernels, ARegisteredKernelStandsForItsDefinition) {
  Program program = engine().load(compiled(R"(
    dim n <= 1000
    export fn f(x: f32[n]) -> (y) { y = external("scale", fn(a) { return 2 * a }, x + 1) - 1 })"));
  const auto result = [&] {
    program.run();
    return get("y");
  };
  engine().set("x", {300}, Floats(300, 4));
  EXPECT_EQ(result(), Floats(300, 9));
  {
    Module module = load_kernels();
    module.register_kernel("triple", "scale");
    EXPECT_EQ(result(), Floats(300, 14));
    engine().set("x", {0}, Floats{});
    EXPECT_EQ(result(), Floats{});
  }
  engine().set("x", {300}, Floats(300, 4));
  EXPECT_EQ(result(), Floats(300, 9));
}

TEST_P(OwnKernels, AnExportedBufferIsBoundAtAnOffsetAndAForeignOneIsRefused) {
  engine().set("a", {4}, Floats{1, 2, 3, 4});
  DLManagedTensor* part = engine().export_tensor("a");
  EXPECT_EQ(static_cast<int>(part->dl_tensor.device.device_type), GetParam() == "opencl" ? 4 : 15);
  part->dl_tensor.shape[0] = 2;
  part->dl_tensor.byte_offset = 4;
  EXPECT_TRUE(engine().bind("b", part));
  EXPECT_EQ(get("b"), Floats({2, 3}));
  DLManagedTensor* foreign = engine().export_tensor("a");
  foreign->dl_tensor.data = foreign;
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "exported from this device", [&] { engine().bind("b", foreign); }));
}

using OpenClKernels = OwnKernels;
TAPE_ON_DEVICES(OpenClKernels, "opencl");

TEST_P(OpenClKernels, SharedMemoryIsTheLastParameter) {
  engine().set("a", {3}, Floats{1, 2, 3});
  Module module = load_kernels();
  module.launch("turn", {{1, 1, 1}, {3, 1, 1}, 12, 0}, "a");
  EXPECT_EQ(get("a"), Floats({2, 3, 1}));
  const std::string part(static_cast<const char*>(module.info().binary), 200);
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "cut off", [&] { engine().load_module("m", part, TAPE_BINARY); }));
}

using WebGpuKernels = OwnKernels;
TAPE_ON_DEVICES(WebGpuKernels, "webgpu");

TEST_P(WebGpuKernels, LoadFromSpirv) {
  const std::string binary = spirv_that_copies();
  engine().set("a", {1}, Floats{7});
  engine().set("b", {2}, Floats{1, 2});
  engine().load_module("m", binary, TAPE_BINARY).launch("main", {{1, 1, 1}, {1, 1, 1}, 0, 0}, "a", "b");
  EXPECT_EQ(get("b"), Floats({7, 2}));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "cut off",
                     [&] { engine().load_module("m", binary.substr(0, 200), TAPE_BINARY); }));
}

}  // namespace
}  // namespace tape::test

// The API beside a host's own use of CUDA.
#include <cuda.h>
#include <dlfcn.h>

#include "tests/bindings/fixture.h"

#define TAPE_NAME_OF(function) #function
#define TAPE_DRIVER(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), TAPE_NAME_OF(function)))

namespace tape::test {
namespace {

using CudaHost = DeviceTest;
TAPE_ON_DEVICES(CudaHost, "cuda");

constexpr std::string_view kKernels = R"(
  extern "C" __global__ void reverse(float* values, float scale) {
    extern __shared__ float held[];
    __shared__ int count;
    const int own = threadIdx.x + blockDim.x * threadIdx.y;
    held[own] = values[own];
    count = blockDim.x * blockDim.y;
    __syncthreads();
    values[own] = scale * held[count - 1 - own];
  }
  extern "C" __global__ void triple(const float* x, float* y, long long count) {
    const long long at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) y[at] = 3 * x[at];
  })";

class PrimaryContext {
 public:
  PrimaryContext() {
    CUcontext context = nullptr;
    TAPE_DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
    TAPE_DRIVER(cuCtxPushCurrent)(context);
  }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext() {
    TAPE_DRIVER(cuCtxPopCurrent)(nullptr);
    TAPE_DRIVER(cuDevicePrimaryCtxRelease)(0);
  }
};

TEST_P(CudaHost, AModuleLoadsFromSourcePtxAndBinary) {
  Module source = engine().load_module("mine.cu", kKernels);
  const tape_module_info info = source.info();
  const std::string ptx = info.intermediate;
  const std::string binary(static_cast<const char*>(info.binary), info.binary_bytes);
  EXPECT_STREQ(info.name, "mine.cu");
  EXPECT_TRUE(std::string(info.target).starts_with("sm_"));
  EXPECT_GT(info.compile_ms, 0);
  EXPECT_GE(source.kernel("reverse").static_shared_bytes, 4);
  EXPECT_EQ(source.kernel("reverse").max_block_threads, 1024);

  engine().set("a", {4}, Floats{1, 2, 3, 4});
  source.launch("reverse", {{1, 1, 1}, {2, 2, 1}, 16, 0}, "a", 2.0F);
  engine()
      .load_module("ptx", ptx, TAPE_INTERMEDIATE)
      .launch("reverse", {{1, 1, 1}, {4, 1, 1}, 100000, 0}, "a", 1.0F);
  EXPECT_GT(engine()
                .load_module("cubin", binary, TAPE_BINARY)
                .time("reverse", {{1, 1, 1}, {4, 1, 1}, 16, 1}, "a", 5.0F),
            0);
  EXPECT_EQ(get("a"), Floats({40, 30, 20, 10}));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "cut off",
                     [&] { engine().load_module("m", binary.substr(0, 500), TAPE_BINARY); }));
}

TEST_P(CudaHost, MistakesWithModulesAreErrors) {
  EXPECT_TRUE(throws(TAPE_BAD_SOURCE, "bad.cu(1)", [&] { engine().load_module("bad.cu", "int x = ;"); }));
  EXPECT_TRUE(throws(TAPE_BAD_SOURCE, "PTX", [&] { engine().load_module("m", "junk", TAPE_INTERMEDIATE); }));
  Module module = engine().load_module("m", kKernels);
  engine().set("a", {1}, Floats{1});
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "'absent'", [&] { module.kernel("absent"); }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "[8, 4] bytes", [&] {
    module.launch("reverse", {{1, 1, 1}, {1, 1, 1}, 4, 0}, "a", 2.0);
  }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "grid and block", [&] {
    module.launch("reverse", {{1, 1, 1}, {2048, 1, 1}, 4, 0}, "a", 2.0F);
  }));
  module.launch("reverse", {{1, 1, 1}, {1, 1, 1}, 4, 0}, "a", 2.0F);
  EXPECT_EQ(get("a"), Floats{2});
}

/// The kernel and the definition differ on purpose, to show which one ran.
TEST_P(CudaHost, ARegisteredKernelStandsForItsDefinition) {
  Program program = engine().load(compiled(R"(
    dim n <= 1000
    export fn f(x: f32[n]) -> (y) { y = external("scale", fn(a) { return 2 * a }, x + 1) - 1 })"));
  const auto last_result = [&] {
    program.run();
    return get("y").back();
  };
  engine().set("x", {300}, Floats(300, 4));
  EXPECT_EQ(last_result(), 9);
  {
    Module module = engine().load_module("m", kKernels);
    module.register_kernel("triple", "scale");
    EXPECT_EQ(last_result(), 14);
  }
  EXPECT_EQ(last_result(), 9);
}

TEST_P(CudaHost, RunsOnTheCallersStreamAndLeavesItsContext) {
  const auto current = [] {
    CUcontext context = nullptr;
    TAPE_DRIVER(cuCtxGetCurrent)(&context);
    return context;
  };
  engine().set("x", {1, 2}, Floats{1, 1});
  Executable executable = engine().load(counting_tape()).prepare();
  executable.launch();
  EXPECT_EQ(current(), nullptr);

  const PrimaryContext primary;
  CUcontext before = current();
  CUstream stream = nullptr;
  ASSERT_EQ(TAPE_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  engine().set_stream(stream);
  EXPECT_EQ(engine().info().stream, stream);
  executable.launch();
  EXPECT_EQ(get("y"), Floats({5, 7}));
  engine().set_stream(nullptr);
  TAPE_DRIVER(cuStreamDestroy)(stream);
  executable.launch();
  EXPECT_EQ(get("y"), Floats({6, 8}));
  EXPECT_EQ(current(), before);
}

/// It counts the whole card's memory, so nothing else may be using the card.
TEST_P(CudaHost, DISABLED_AThousandEnginesLeakNoDeviceMemory) {
  const PrimaryContext primary;
  const auto free_after = [&](int count) {
    for (int round = 0; round < count; ++round) {
      Engine own(GetParam());
      own.set("x", {1, 2}, Floats{1, 1});
      own.load(counting_tape()).run();
    }
    std::size_t free = 0;
    std::size_t total = 0;
    TAPE_DRIVER(cuMemGetInfo)(&free, &total);
    return free;
  };
  const std::size_t settled = free_after(20);
  EXPECT_EQ(free_after(1000), settled);
}

}  // namespace
}  // namespace tape::test

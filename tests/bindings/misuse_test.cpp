// Null, stale and wrongly sized arguments. `tools/sanitize` runs these under ASan and UBSan.
#include <functional>

#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

struct Misuse : DeviceTest {
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !HasFailure()) {
      engine().set("x", {1, 2}, Floats{1, 1});
      own = engine().handle();
      check(tape_program_load_bytes(own, counting_tape().data(), counting_tape().size(), nullptr, &program));
      check(tape_executable_prepare(program, nullptr, &executable));
    }
  }

  void expect_usable() {
    EXPECT_EQ(tape_executable_launch(executable), TAPE_OK);
    EXPECT_EQ(get("y"), Floats({4, 6}));
  }

  tape_engine own = nullptr;
  tape_program program = nullptr;
  tape_executable executable = nullptr;
};
TAPE_ON_DEVICES(Misuse, "cpu", "cuda", "opencl", "webgpu");

/// A result that is thrown away.
struct Somewhere {
  template <typename Result>
  operator Result*() const {  // NOLINT(google-explicit-constructor)
    static Result result;
    return &result;
  }
};
constexpr Somewhere kOut;

void expect_all(tape_status wanted, const std::vector<tape_status>& statuses) {
  EXPECT_EQ(statuses, std::vector(statuses.size(), wanted));
}

void expect_dead(tape_engine engine) {
  expect_all(TAPE_BAD_HANDLE, {tape_engine_fork(engine, kOut),
                               tape_engine_dispose(engine),
                               tape_engine_describe(engine, kOut),
                               tape_engine_set_stream(engine, nullptr),
                               tape_engine_synchronize(engine),
                               tape_engine_cancel(engine),
                               tape_pinned_allocate(engine, 8, kOut),
                               tape_pinned_free(engine, nullptr),
                               tape_tensor_create(engine, "a", TAPE_F32, 0, nullptr, nullptr, 0),
                               tape_tensor_free(engine, "x"),
                               tape_tensor_describe(engine, "x", kOut),
                               tape_tensor_list(engine, kOut, kOut),
                               tape_tensor_write(engine, "x", 0, "", 0, 0),
                               tape_tensor_read(engine, "x", 0, nullptr, 0, 0),
                               tape_tensor_copy(engine, "a", "x", 0),
                               tape_tensor_convert(engine, "x", TAPE_F64),
                               tape_tensor_fill_uniform(engine, "x", 0, 1, 0),
                               tape_tensor_fill_normal(engine, "x", 0, 1, 0),
                               tape_tensor_save(engine, "", nullptr, 0),
                               tape_tensor_load(engine, ""),
                               tape_tensor_export(engine, "x", kOut),
                               tape_program_load(engine, "", nullptr, kOut),
                               tape_program_load_bytes(engine, "", 0, nullptr, kOut),
                               tape_module_load(engine, "m", TAPE_SOURCE, "", 0, kOut)});
}

void expect_dead(tape_program program) {
  expect_all(TAPE_BAD_HANDLE,
             {tape_program_destroy(program), tape_program_functions(program, kOut, kOut),
              tape_program_memory(program, nullptr, nullptr, nullptr, 0, kOut),
              tape_program_run(program, nullptr), tape_executable_prepare(program, nullptr, kOut)});
}

void expect_dead(tape_executable executable) {
  EXPECT_EQ(tape_executable_is_destroyed(executable), 1);
  expect_all(TAPE_BAD_HANDLE,
             {tape_executable_upload(executable), tape_executable_launch(executable),
              tape_executable_update(executable, nullptr), tape_executable_describe(executable, kOut),
              tape_executable_destroy(executable)});
}

void expect_dead(tape_module module) {
  expect_all(TAPE_BAD_HANDLE, {tape_module_unload(module), tape_module_describe(module, kOut),
                               tape_kernel_describe(module, "k", kOut),
                               tape_kernel_launch(module, "k", nullptr, nullptr, 0, nullptr),
                               tape_kernel_register(module, "k", "k", nullptr, nullptr)});
}

TEST_P(Misuse, NullAndMistakenHandles) {
  expect_dead(tape_engine{});
  expect_dead(tape_program{});
  expect_dead(tape_executable{});
  expect_dead(tape_module{});
  expect_dead(reinterpret_cast<tape_engine>(program));
  expect_dead(reinterpret_cast<tape_program>(executable));
  expect_dead(reinterpret_cast<tape_executable>(this));
  expect_dead(reinterpret_cast<tape_module>(own));
  expect_usable();
}

TEST_P(Misuse, DestroyedHandles) {
  EXPECT_EQ(tape_program_destroy(program), TAPE_OK);
  expect_dead(program);
  expect_usable();
  EXPECT_EQ(tape_executable_is_destroyed(executable), 0);
  EXPECT_EQ(tape_executable_destroy(executable), TAPE_OK);
  expect_dead(executable);
}

TEST_P(Misuse, HandlesOfADisposedEngine) {
  EXPECT_EQ(tape_executable_launch(executable), TAPE_OK);
  EXPECT_EQ(tape_engine_dispose(own), TAPE_OK);
  const Engine next(GetParam());
  expect_dead(own);
  expect_dead(program);
  expect_dead(executable);
}

TEST_P(Misuse, NullArguments) {
  const std::array<const char*, 1> no_name = {nullptr};
  const std::array<const char*, 1> dimension = {"n"};
  expect_all(TAPE_BAD_INPUT, {tape_device_list(nullptr, kOut),
                              tape_device_list(kOut, nullptr),
                              tape_engine_create(nullptr, nullptr, kOut),
                              tape_engine_create("cpu", nullptr, nullptr),
                              tape_engine_fork(own, nullptr),
                              tape_engine_describe(own, nullptr),
                              tape_pinned_allocate(own, 8, nullptr),
                              tape_pinned_free(own, nullptr),
                              tape_tensor_create(own, nullptr, TAPE_F32, 0, nullptr, nullptr, 0),
                              tape_tensor_create(own, "x", TAPE_F32, 1, nullptr, nullptr, 0),
                              tape_tensor_create(own, "x", TAPE_F32, 0, nullptr, nullptr, 4),
                              tape_tensor_free(own, nullptr),
                              tape_tensor_describe(own, nullptr, kOut),
                              tape_tensor_describe(own, "x", nullptr),
                              tape_tensor_list(own, nullptr, kOut),
                              tape_tensor_list(own, kOut, nullptr),
                              tape_tensor_write(own, "x", 0, nullptr, 4, 0),
                              tape_tensor_read(own, "x", 0, nullptr, 4, 0),
                              tape_tensor_copy(own, nullptr, "x", 0),
                              tape_tensor_copy(own, "x", nullptr, 0),
                              tape_tensor_convert(own, nullptr, TAPE_F32),
                              tape_tensor_fill_uniform(own, nullptr, 0, 1, 0),
                              tape_tensor_save(own, nullptr, nullptr, 0),
                              tape_tensor_save(own, "unwritten", no_name.data(), 1),
                              tape_tensor_load(own, nullptr),
                              tape_tensor_bind(own, "x", nullptr, nullptr),
                              tape_tensor_export(own, "x", nullptr),
                              tape_program_load(own, nullptr, nullptr, kOut),
                              tape_program_load_bytes(own, nullptr, 100, nullptr, kOut),
                              tape_program_load_bytes(own, "", 0, nullptr, nullptr),
                              tape_program_functions(program, nullptr, kOut),
                              tape_program_memory(program, nullptr, dimension.data(), nullptr, 1, kOut),
                              tape_program_memory(program, nullptr, nullptr, nullptr, 0, nullptr),
                              tape_executable_prepare(program, nullptr, nullptr),
                              tape_executable_describe(executable, nullptr),
                              tape_module_load(own, "m", TAPE_SOURCE, nullptr, 1, kOut),
                              tape_compile(nullptr, nullptr, nullptr, nullptr),
                              tape_builder_create(nullptr)});
  expect_usable();
}

TEST_P(Misuse, WrongSizesAndValues) {
  std::array<float, 4> room = {};
  const Shape pair = {2};
  const Shape negative = {-1};
  const Shape huge = {1L << 40, 1L << 40};
  const Shape deep(9, 1);
  const tape_engine_options unsized = {};
  const tape_engine_options no_threads = {.struct_size = sizeof unsized, .threads = -1};
  expect_all(TAPE_BAD_INPUT, {tape_engine_create("cpu", &unsized, kOut),
                              tape_engine_create("cpu", &no_threads, kOut),
                              tape_engine_create("tpu", nullptr, kOut),
                              tape_tensor_create(own, "x", TAPE_F32, 1, pair.data(), room.data(), 4),
                              tape_tensor_create(own, "x", TAPE_F32, 1, pair.data(), room.data(), SIZE_MAX),
                              tape_tensor_create(own, "x", 99, 1, pair.data(), nullptr, 0),
                              tape_tensor_create(own, "x", TAPE_F32, 1, negative.data(), nullptr, 0),
                              tape_tensor_create(own, "x", TAPE_F32, 2, huge.data(), nullptr, 0),
                              tape_tensor_create(own, "x", TAPE_F32, 9, deep.data(), nullptr, 0),
                              tape_tensor_write(own, "x", 1, room.data(), 8, 0),
                              tape_tensor_write(own, "x", -1, room.data(), 4, 0),
                              tape_tensor_write(own, "x", INT64_MAX, room.data(), 4, 0),
                              tape_tensor_write(own, "x", 0, room.data(), 4, 8),
                              tape_tensor_read(own, "x", 0, room.data(), 3, 0),
                              tape_tensor_read(own, "x", 0, room.data(), 12, 0),
                              tape_tensor_copy(own, "x", "w", TAPE_ACCUMULATE),
                              tape_tensor_fill_uniform(own, "x", 1, 0, 0),
                              tape_tensor_fill_normal(own, "x", 0, -1, 0),
                              tape_program_run(program, "mane"),
                              tape_module_load(own, "m", 3, "", 0, kOut)});
  tape_program cut_off = program;
  EXPECT_EQ(tape_program_load_bytes(own, counting_tape().data(), 100, nullptr, &cut_off), TAPE_BAD_TAPE);
  EXPECT_EQ(cut_off, nullptr);
  expect_usable();
}

}  // namespace
}  // namespace tape::test

#include "tests/support/harness.h"

#include <cstdlib>

#include "compiler/frontends/front_end.h"
#include "ops/definitions/philox.h"
#include "ops/selection/devices.h"
#include "schema/tape_file.h"
#include "vm/tensors/fills.h"

namespace tape::test {

const std::vector<std::string>& back_ends() {
  static const std::vector<std::string> kNames = {"cpu", "cpu_baseline", "cuda", "opencl", "webgpu"};
  return kNames;
}

bool uses_graphs() {
  return std::getenv("TAPE_NO_GRAPHS") == nullptr;  // NOLINT(concurrency-mt-unsafe)
}

std::unique_ptr<Device> open_back_end(const std::string& name, DeviceOptions options) {
  if (name.starts_with("cpu")) {
    options.wide_vectors = name == "cpu";
    return open_device("cpu", options);
  }
  options.graphs = options.graphs && uses_graphs();
  try {
    // One device stays open, since starting a GPU takes far longer than most tests.
    std::unique_ptr<Device> device = open_device(name, options);
    static std::map<std::string, std::unique_ptr<Device>> kept_open;
    kept_open.try_emplace(name, device->sibling());
    return device;
  } catch (const Error& error) {
    const char* required = std::getenv("TAPE_REQUIRE_DEVICE");  // NOLINT(concurrency-mt-unsafe)
    EXPECT_FALSE(required != nullptr && std::string_view(required).find(name) != std::string_view::npos)
        << error.what();
    return nullptr;
  }
}

bool takes_a_sample(const Device& device) {
  return (device.info().software || device.info().name == "Simulated GPU") &&
         std::getenv("TAPE_LARGE_TESTS") == nullptr;  // NOLINT(concurrency-mt-unsafe)
}

void BackEndTest::SetUp() {
  engine_ = another_engine();
  if (!engine_) {
    GTEST_SKIP();
  }
}

void LongBackEndTest::SetUp() {
  BackEndTest::SetUp();
  if (!IsSkipped() && takes_a_sample(engine().device())) {
    GTEST_SKIP();
  }
}

std::unique_ptr<Engine> BackEndTest::another_engine(DeviceOptions options, std::uint64_t seed) {
  std::unique_ptr<Device> device = open_back_end(GetParam(), options);
  return device ? std::make_unique<Engine>(std::move(device), seed) : nullptr;
}

Tape compile_source(const std::string& source, const compiler::CompileOptions& options) {
  return decode_tape(encode_tape(compiler::compile(compiler::trace_source("test.tl", source), options)));
}

std::string_view mlp_source() {
  return
#include "mlp.tl.inc"
      ;
}

std::string model_path(const std::string& name) { return TAPE_MODELS_DIR "/" + name; }

NamedTensors run_poisoned(Engine& engine, Program& program, const NamedTensors& inputs, FunctionId function) {
  program.write_inputs(function, inputs);
  const std::shared_ptr<Plan> plan = program.prepare(function);
  const auto poison = [&](const std::shared_ptr<Memory>& memory) {
    fill_tensor(engine.device(), {DType::U8, {memory->size()}, memory},
                {.kind = FillKind::Value, .value = 0xff}, 0);
  };
  poison(engine.arena(0));
  for (const BufferId id : program.tape().functions[function].outputs) {
    if (const Buffer& output = program.tape().buffers[id]; is_bound(output.shape, plan->symbols())) {
      poison(engine.store().get(output.name).memory);
    }
  }
  plan->launch();
  return program.read_outputs(function);
}

NamedTensors run_source(Engine& engine, const std::string& source, const NamedTensors& inputs) {
  Program program(engine, compile_source(source));
  return run_poisoned(engine, program, inputs);
}

HostTensor floats(Shape shape, const std::vector<double>& values) {
  return HostTensor::of(DType::F32, std::move(shape), values);
}

HostTensor uniform_tensor(DType type, const Shape& shape, double low, double high, std::uint64_t seed) {
  HostTensor tensor(type, shape);
  for (std::int64_t index = 0, count = tensor.count(); index < count; ++index) {
    const double value = low + (high - low) * (philox_word(seed, index) + 0.5) * 0x1p-32;
    tensor.set(index, Scalar::of(type, is_float(type) ? value : std::floor(value)));
  }
  return tensor;
}

std::string text_of(const HostTensor& tensor) {
  std::vector<std::string> items;
  for (std::int64_t index = 0; index < tensor.count(); ++index) {
    const std::string item = to_string(tensor.at(index));
    items.push_back(item == "-nan" || item == "-0" ? item.substr(1) : item);
  }
  return "[" + join(items) + "]";
}

bool same_bits(const HostTensor& left, const HostTensor& right) {
  return left.type() == right.type() && left.shape() == right.shape() &&
         std::ranges::equal(left.bytes(), right.bytes());
}

testing::AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& parts,
                                    const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    const std::string message = error.what();
    const bool all_there = std::ranges::all_of(
        parts, [&](const std::string& part) { return message.find(part) != std::string::npos; });
    return testing::AssertionResult(all_there && error.code() == code)
           << "wanted [" << join(parts) << "]; the error has code " << static_cast<int>(error.code())
           << " and says: " << message;
  }
  return testing::AssertionFailure() << "nothing was thrown; wanted " << join(parts);
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "tape-test-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    fail(ErrorCode::Internal, "cannot make {}", name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view text) const {
  write_file(*this / name, text);
  return *this / name;
}

}  // namespace tape::test

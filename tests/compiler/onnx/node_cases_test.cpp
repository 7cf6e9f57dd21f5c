// ONNX's own node cases. Each must give the expected values, within ONNX's tolerances, or be refused as
// listed here.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <regex>

#include "base/file.h"
#include "compiler/compile.h"
#include "compiler/frontends/front_end.h"
#include "compiler/frontends/onnx/file/model.h"
#include "ops/selection/devices.h"
#include "schema/tape_file.h"
#include "vm/running/program.h"

namespace tape {
namespace {

namespace fs = std::filesystem;

/// The cases of plain tensors that are refused, by the start of their names, and what the error says.
const std::map<std::string, std::string> kRefused = {
    {"test_image_decoder", "the op ImageDecoder"},
    {"test_not_", "opset 1 "},
    {"test_tfidfvectorizer", "the op TfIdfVectorizer"},
};

const char* environment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? otherwise : value;
}

fs::path cases_folder() { return environment("TAPE_ONNX_CASES", TAPE_ONNX_CASES); }

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(cases_folder(), ignored)) {
    names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

struct Case {
  std::string name;
  std::string path = cases_folder() / name / "model.onnx";
  onnx::Model model = onnx::decode_model(read_file(path), path);

  /// Whether its inputs and outputs are tensors of Tape's types, and its ops in the default domain.
  bool is_plain() const {
    const auto is_typed = [](const onnx::Port& port) { return port.type.has_value(); };
    return std::ranges::all_of(model.graph.inputs, is_typed) &&
           std::ranges::all_of(model.graph.outputs, is_typed) &&
           std::ranges::none_of(model.graph.nodes, [](const onnx::Node& node) {
             return node.op.find("::") != std::string::npos;
           });
  }

  std::optional<std::string> refusal() const {
    const auto found =
        std::ranges::find_if(kRefused, [&](const auto& entry) { return name.starts_with(entry.first); });
    return !is_plain()               ? "is not supported:"
           : found == kRefused.end() ? std::nullopt
                                     : std::optional(found->second);
  }

  bool draws() const {
    return name.starts_with("test_bernoulli") ||
           (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos);
  }

  NamedTensors tensors(const std::vector<onnx::Port>& ports, const char* kind) const {
    NamedTensors all;
    for (std::size_t index = 0; const onnx::Port& port : ports) {
      const std::string file = cases_folder() / name / fmt::format("test_data_set_0/{}_{}.pb", kind, index++);
      all.emplace(port.name, onnx::decode_tensor(read_file(file), file).second);
    }
    return all;
  }

  /// An input becomes a constant only if an error asks for that.
  Tape compiled(const NamedTensors& inputs) const {
    static const std::regex kAdvice("--const ([^=]+)=FILE");
    compiler::SourceOptions options;
    while (true) {
      try {
        return decode_tape(encode_tape(compiler::compile(compiler::trace_file(path, options))));
      } catch (const Error& error) {
        std::cmatch advice;
        if (!std::regex_search(error.what(), advice, kAdvice) ||
            !options.constant_inputs.emplace(advice[1], inputs.at(advice[1])).second) {
          throw;
        }
      }
    }
  }
};

/// In nine cases the file disagrees with the specification, or with both PyTorch and ONNX Runtime. This gives
/// their values.
HostTensor corrected(const std::string& name, HostTensor expected) {
  if (name == "test_dft_inverse" || name == "test_dft_inverse_opset19") {
    // The input is real, so frequency 5 of 10 has no imaginary part. The file has the rounding of an f32 FFT
    // there.
    for (std::int64_t index = 101; index < 120; index += 2) {
      expected.set(index, Scalar::of(expected.type(), 0));
    }
  } else if (name.starts_with("test_qlinearmatmul_2D_int8")) {
    // The files wrap results that must saturate, as they do in ONNX Runtime.
    expected.set(5, Scalar::of(DType::I8, -128));
  } else if (name.starts_with("test_qlinearmatmul_3D_int8")) {
    for (const std::int64_t index : {1, 2, 7, 8}) {
      expected.set(index, Scalar::of(DType::I8, -128));
    }
  } else if (name == "test_resize_downsample_scales_linear_align_corners") {
    // The corners of the result lie on those of the input.
    return HostTensor::of(DType::F32, expected.shape(), {1, 4});
  } else if (name == "test_resize_downsample_scales_cubic_align_corners") {
    return HostTensor::of(DType::F32, expected.shape(), {1, 2.5, 4, 7, 8.5, 10, 13, 14.5, 16});
  } else if (name == "test_maxunpool_export_with_output_shape") {
    // The indices count in the result's shape.
    expected = HostTensor(DType::F32, expected.shape());
    for (std::int64_t value = 5; const std::int64_t index : {5, 7, 13, 15}) {
      expected.set(index, Scalar::of(DType::F32, value++));
    }
  }
  return expected;
}

testing::AssertionResult agrees(const HostTensor& actual, const HostTensor& expected) {
  // ONNX's runner has these, and allows bf16 two of its steps.
  const double relative = expected.type() == DType::BF16 ? 0x1p-6 : 1e-3;
  constexpr double kAbsolute = 1e-7;
  for (std::int64_t index = 0; index < expected.count(); ++index) {
    const auto got = actual.at(index).as<double>();
    const auto wanted = expected.at(index).as<double>();
    const bool close = std::isfinite(wanted)
                           ? std::abs(got - wanted) <= kAbsolute + relative * std::abs(wanted)
                           : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (is_float(expected.type()) ? !close : actual.at(index) != expected.at(index)) {
      return testing::AssertionFailure() << "element " << index << " is " << got << ", not " << wanted;
    }
  }
  return testing::AssertionSuccess();
}

std::map<std::string, std::unique_ptr<Engine>> engines;

/// Nothing if the back end cannot run here. All cases share one engine, as a server's models would.
Engine* engine_on(const std::string& back_end) {
  if (engines.try_emplace(back_end).second) {
    try {
      engines[back_end] = std::make_unique<Engine>(open_device(back_end));
    } catch (const Error& error) {
      EXPECT_TRUE(back_end != "cpu" &&
                  std::string(environment("TAPE_REQUIRE_DEVICE", "")).find(back_end) == std::string::npos)
          << error.what();
    }
  }
  return engines[back_end].get();
}

void check_refused(const Case& each, const std::string& reason) {
  try {
    each.compiled(each.is_plain() ? each.tensors(each.model.graph.inputs, "input") : NamedTensors());
    ADD_FAILURE() << "it was not refused";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::BadInput);
    EXPECT_NE(std::string(error.what()).find(reason), std::string::npos) << error.what();
  }
}

void check_values(const Case& each, Engine& engine) {
  const NamedTensors inputs = each.tensors(each.model.graph.inputs, "input");
  while (!engine.store().tensors().empty()) {
    engine.store().erase(std::string(engine.store().tensors().begin()->first));
  }
  const NamedTensors outputs = Program(engine, each.compiled(inputs)).run(0, inputs);
  for (const auto& [name, expected] : each.tensors(each.model.graph.outputs, "output")) {
    const HostTensor& actual = outputs.at(name);
    ASSERT_EQ(to_string(actual.type(), actual.shape()), to_string(expected.type(), expected.shape())) << name;
    if (!each.draws()) {
      EXPECT_TRUE(agrees(actual, corrected(each.name, expected))) << name;
    }
  }
}

class NodeCase : public testing::TestWithParam<std::string> {
 public:
  static void TearDownTestSuite() { engines.clear(); }  // NOLINT(readability-identifier-naming)
};

void run_case(const std::string& name, const std::string& back_end) {
  Engine* engine = engine_on(back_end);
  if (engine == nullptr) {
    GTEST_SKIP();
  }
  const Case each{name};
  if (const std::optional<std::string> reason = each.refusal()) {
    check_refused(each, *reason);
  } else {
    check_values(each, *engine);
  }
}

TEST_P(NodeCase, cpu) { run_case(GetParam(), "cpu"); }
TEST_P(NodeCase, cuda) { run_case(GetParam(), "cuda"); }

INSTANTIATE_TEST_SUITE_P(Onnx, NodeCase, testing::ValuesIn(case_names()),
                         [](const auto& each) { return each.param; });

TEST(NodeCases, NearlyAllOfThePlainOnesAreImported) {
  int plain = 0;
  int refused = 0;
  for (const std::string& name : case_names()) {
    const Case each{name};
    plain += each.is_plain() ? 1 : 0;
    refused += each.is_plain() && each.refusal() ? 1 : 0;
  }
  EXPECT_EQ(plain, 1558);
  EXPECT_EQ(refused, 19);
}

}  // namespace
}  // namespace tape

#include "schema/tape_file.h"

#include "schema/text_form.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

Tape small_tape() {
  return compile_source("w = param([1.0, 2.0, 3.0])\nexport fn f(x: f32[3]) -> y { y = x * w }");
}

TEST(TapeFile, WeightsAreAlignedAndMappedFromTheFile) {
  const TemporaryFolder folder;
  write_tape(small_tape(), folder / "t.tape");
  const HostTensor weights = read_tape(folder / "t.tape").buffers[0].fill.data;
  EXPECT_EQ(text_of(weights), "[1, 2, 3]");
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(weights.bytes().data()) % kWeightAlignment, 0U);
}

TEST(TapeFile, EveryCutIsReported) {
  const std::string whole(encode_tape(small_tape()).text());
  for (std::size_t length = 0; length < whole.size(); ++length) {
    ASSERT_TRUE(fails_with(ErrorCode::BadTape, {"cut off"}, [&] {
      decode_tape(SharedBytes::from(whole.substr(0, length)));
    })) << length;
  }
}

TEST(TapeFile, AChangedByteIsRefusedOrLeavesTheCommandsAlone) {
  const std::string whole(encode_tape(small_tape()).text());
  const auto commands_of = [](const std::string& file) {
    const std::string text = print_tape(decode_tape(SharedBytes::from(file)));
    return text.substr(text.find("function"));
  };
  int refused = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(~damaged[at]);
    try {
      ASSERT_EQ(commands_of(damaged), commands_of(whole)) << at;
    } catch (const Error& error) {
      refused += error.code() == ErrorCode::BadTape ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 400);
}

TEST(TapeFile, ADamagedWeightIsFoundWhereverItIsUsed) {
  // A large weight is compared on a thread of its own.
  for (const std::int64_t count : {3, 1 << 19}) {
    const Tape tape =
        compile_source(fmt::format("w = param(zeros({}))\nexport fn f() -> y {{ y = sum(w) }}", count),
                       {.weights = {{"w", HostTensor::full({count}, Scalar::of(DType::F32, 1))}}});
    std::string file(encode_tape(tape).text());
    file[file.rfind('\x3f')] ^= 1;
    const Tape damaged = decode_tape(SharedBytes::from(file));
    Engine engine(open_back_end("cpu"));
    const std::vector<std::function<void()>> uses = {[&] { const Program program(engine, damaged); },
                                                     [&] { encode_tape(damaged); },
                                                     [&] { print_tape(damaged); }};
    for (const auto& use : uses) {
      EXPECT_TRUE(fails_with(ErrorCode::BadTape, {"damaged", "'w'"}, use));
    }
    EXPECT_EQ(engine.store().find("w"), nullptr);
    Program replaced(engine, damaged, {{"w", HostTensor::full({count}, Scalar::of(DType::F32, 2))}});
    EXPECT_EQ(replaced.run(0, {}).at("y").values()[0], 2 * count);
  }
}

TEST(TapeFile, MetadataSurvivesBothForms) {
  Tape tape = small_tape();
  tape.metadata = {{"classes", "[\"cat\", \"d\xc3\xb6g\"]\n"}, {"", std::string("\0\xff", 2)}};
  EXPECT_EQ(decode_tape(encode_tape(tape)).metadata, tape.metadata);
  EXPECT_EQ(parse_tape(print_tape(tape)).metadata, tape.metadata);
}

TEST(Files, AFailedWriteLeavesTheOldFileAndNoOther) {
  const TemporaryFolder folder;
  const std::string path = folder.write("out", "old");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"midway"}, [&] {
    write_file(path, [](const ByteSink& sink) {
      sink(bytes_of("new"));
      fail(ErrorCode::BadInput, "midway");
    });
  }));
  EXPECT_EQ(read_file(path).text(), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 1);
  EXPECT_TRUE(
      fails_with(ErrorCode::BadInput, {"/dev/full", "No space"}, [] { write_file("/dev/full", "text"); }));
}

TEST(Half, EveryValueSurvivesWidening) {
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto wide = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    ASSERT_TRUE((bits & 0x7fffU) > 0x7c00U ? std::isnan(wide) : Half(wide).bits == bits) << bits;
  }
}

TEST(HostTensor, ConvertsOnlyWhatFits) {
  EXPECT_EQ(text_of(HostTensor::of(DType::F64, {2}, {3, 255}).converted(DType::U8)), "[3, 255]");
  const std::vector<std::tuple<DType, double, DType>> rows = {
      {DType::F64, 3.5, DType::I32},         {DType::I64, 256, DType::U8},     {DType::I64, -1, DType::U64},
      {DType::F64, 1e300, DType::F32},       {DType::F64, 0x1p63, DType::I64}, {DType::I8, 2, DType::Bool},
      {DType::F32, std::nan(""), DType::I64}};
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"at [1] does not fit"}, [&] {
      HostTensor::of(std::get<0>(row), {2}, {0, std::get<1>(row)}).converted(std::get<2>(row));
    }));
  }
}

}  // namespace
}  // namespace tape::test

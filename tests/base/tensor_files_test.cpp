#include <locale>

#include "base/tensor_files/tensor_file.h"
#include "schema/text_form.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

using namespace std::string_literals;

std::string decoded(const std::string& file) {
  const HostTensor tensor = decode_tensors(SharedBytes::from(file)).tensors.begin()->second;
  return to_string(tensor.type(), tensor.shape()) + " " + text_of(tensor);
}

std::string npy(const std::string& type, const std::string& order, const std::string& shape,
                const std::string& data) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type, order, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

TEST(TensorFiles, ReadsEachOrdinaryForm) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {npy("'|u1'", "True", "(2, 3)", "\1\4\2\5\3\6"), "u8[2, 3] [1, 2, 3, 4, 5, 6]"},
      {npy("'<f4'", "False", "()", "\0\0\x20\x40"s), "f32[] [2.5]"},
      {npy("'<f8'", "False", "(0, 3)", ""), "f64[0, 3] []"},
      {npy("'>i2'", "False", "(2L,)", "\1\0\xff\xfe"s), "i16[2] [256, -2]"},
      {safetensors(R"({"w":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}})", "\xc0\x3f"),
       "bf16[1] [1.5]"},
      {"\0\0\x0b\2\0\0\0\1\0\0\0\2\1\0\0\7"s, "i16[1, 2] [256, 7]"},
      {"\x1f\x8b\x08\0\0\0\0\0\0\3\x01\x03\0\xfc\xff"s
       "4,5"
       "\xd3\x3b\xa1\xb3"s
       "\3\0\0\0"s,
       "i64[1, 2] [4, 5]"},
      {"\xef\xbb\xbf"
       "4,5\r\n",
       "i64[1, 2] [4, 5]"},
      {"a;b\n1,5;2\n\n;\n3;4e1\n", "f64[2, 2] [1.5, 2, 3, 40]"},
      {"Sales, 2024\t\nx\ty\r1\t-2\r", "i64[1, 2] [1, -2]"},
      {"sep=;\n\"a;\"\"b\";c\n \"1\" ; +2;\n", "i64[1, 2] [1, 2]"},
      {"\xff\xfe"
       "1\0\t\0"
       "2\0\n\0"s,
       "i64[1, 2] [1, 2]"},
      {"label\n9007199254740993\nTRUE", "i64[2, 1] [9007199254740993, 1]"},
      {"a;b\n1\u00a0200,5;2\n", "f64[1, 2] [1200.5, 2]"},
      {"a,b\n", "i64[0, 2] []"},
  };
  for (const auto& [file, expected] : rows) {
    EXPECT_EQ(decoded(file), expected);
  }
}

struct GermanNumbers : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

TEST(TensorFiles, NumbersDoNotFollowTheLocale) {
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new GermanNumbers));
  const TemporaryFolder folder;
  const HostTensor halves = floats({1000}, std::vector(1000, 0.5));
  for (const char* name : {"x.npy", "x.npz", "x.safetensors", "x.csv"}) {
    write_tensors(folder / name, {{{"x", halves}}});
    EXPECT_EQ(text_of(read_tensors(folder / name).tensors.begin()->second), text_of(halves)) << name;
  }
  Engine engine(open_back_end("cpu"));
  Program program(engine,
                  parse_tape(print_tape(compile_source("export fn f() -> y { y = ones([1000]) * 0.5 }"))));
  EXPECT_TRUE(same_bits(program.run(0, {}).at("y"), halves));
  std::locale::global(before);
}

TEST(TensorFiles, ASquareMatrixIsNotTransposed) {
  const TemporaryFolder folder;
  for (const char* name : {"w.npy", "w.npz", "w.safetensors", "w.csv"}) {
    write_tensors(folder / name, {{{"w", floats({2, 2}, {1, 2, 3, 4})}}});
    EXPECT_EQ(text_of(read_tensors(folder / name).tensors.begin()->second), "[1, 2, 3, 4]") << name;
  }
}

TEST(TensorFiles, RefusesWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {npy("'|O'", "False", "(1,)", "x"), "pickled"},
      {npy("'<c8'", "False", "(1,)", "12345678"), "'<c8'"},
      {npy("'<f4'", "False", "(2,)", "1234"), "needs 8 bytes, but there are 4"},
      {npy("'|u1'", "False", "(4611686018427387904, 4)", ""), "too many elements"},
      {"\x80\4\x95", "pickle"},
      {"PK\3\4 and no more", "cut off or damaged"},
      {"\x1f\x8b\x08\0\0\0"s, "gzip data is cut off"},
      {"\0\0\x08\1\0\0\0\5ab"s, "needs 5 bytes"},
      {safetensors(R"({"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})", "12"), "cut off"},
      {safetensors(R"({"w":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", "12"), "gap"},
      {safetensors(R"({"w":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[0,1]}})", "1"),
       "tensor 'w': its type 'F8_E8M0'"},
      {"a,b\n1,2\n3\n", "row 3, column 2 (\"b\") is absent"},
      {"1,2\n3,x\n", "row 2, column 2 is \"x\""},
      {"a,b\n1,2,3\n", "beyond the header"},
      {"1,5;1.234\n", "decimal mark"},
      {"1,\"2\n", "never ends"},
      {"", "empty"},
  };
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadInput, {row.second}, [&] { decoded(row.first); }));
  }
}

TEST(TensorFiles, WhatIsWrittenReadsBack) {
  const TemporaryFolder folder;
  NamedTensors tensors = {{"scalar", floats({}, {2.5})}, {"empty/é", floats({0, 3}, {})}};
  for (int type = 0; type < kDTypeCount; ++type) {
    tensors.emplace(name_of(static_cast<DType>(type)),
                    uniform_tensor(static_cast<DType>(type), {3, 3}, 0, 100, type));
  }
  for (const char* name : {"t.safetensors", "t.npz"}) {
    write_tensors(folder / name, {tensors});
    const NamedTensors read = read_tensors(folder / name).tensors;
    ASSERT_EQ(names_of(read), names_of(tensors));
    for (const auto& [key, tensor] : tensors) {
      const bool numpy_lacks_it = key == "bf16" || is_float8(tensor.type());
      EXPECT_TRUE(same_bits(numpy_lacks_it ? read.at(key).converted(tensor.type()) : read.at(key), tensor))
          << name << " " << key;
    }
  }
  for (const char* name : {"t.npy", "t.csv"}) {
    write_tensors(folder / name, {{{"x", tensors.at("f32")}}});
    EXPECT_TRUE(
        same_bits(read_tensors(folder / name).tensors.at("").converted(DType::F32), tensors.at("f32")))
        << name;
  }
}

TEST(TensorFiles, AnArrayThatIsNotAskedForIsNotRead) {
  const TemporaryFolder folder;
  write_tensors(folder / "t.npz", {{{"names", HostTensor(DType::I16, {1})}, {"x", floats({1}, {7})}}});
  // This makes it an array of text, and breaks its checksum too, which inflating it would find.
  std::string bytes(read_file(folder / "t.npz").text());
  bytes.replace(bytes.find("<i2"), 3, "|S2");
  const TensorFile file(folder.write("t.npz", bytes));
  EXPECT_EQ(text_of(file.read("x")), "[7]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"names.npy"}, [&] { file.read("names"); }));
}

TEST(TensorFiles, ACsvHeaderKeepsNamesAsText) {
  const TemporaryFolder folder;
  write_tensors(folder / "t.csv", {{{"=a,\"b", floats({1}, {1})}, {"c", floats({1, 2}, {2, 0.5})}}});
  EXPECT_EQ(read_file(folder / "t.csv").text(), "\"'=a,\"\"b\",c_0,c_1\n1,2,0.5\n");
}

TEST(TensorFiles, TheIndexDecidesWhichShardCounts) {
  const TemporaryFolder folder;
  write_tensors(folder / "a.safetensors", {{{"w", floats({}, {1})}}});
  write_tensors(folder / "b.safetensors", {{{"w", floats({}, {2})}, {"v", floats({}, {3})}}});
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"w": "a.safetensors", "v": "b.safetensors"}})");
  EXPECT_EQ(text_of(read_tensors(folder / "").tensors.at("w")), "[1]");
  folder.write("model.safetensors.index.json", R"({"weight_map": {"w": "../a.safetensors"}})");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput, {"beside the index"}, [&] { read_tensors(folder / ""); }));
}

}  // namespace
}  // namespace tape::test

// A table is read as it was meant, or is refused with the flag that settles it.
#include "base/tensor_files/csv.h"

#include "tests/support/harness.h"

namespace tape::test {
namespace {

std::string cells_of(const std::string& text, const CsvOptions& options) {
  const CsvTable table(SharedBytes::from(text), options);
  return text_of(table.numbers(table.all_columns()));
}

TEST(Csv, WhatIsAmbiguousIsRefusedUntilAFlagSettlesIt) {
  struct Row {
    std::string text;
    std::vector<std::string> message;
    CsvOptions options;
    std::string cells;
  };
  const std::vector<Row> rows = {
      {"price\n\"1,200\"\n\"3,400\"\n950\n800\n",
       {"row 2", "--decimal"},
       {.decimal_mark = '.'},
       "[1200, 3400, 950, 800]"},
      {"1,234\t5\n", {"row 1", "--decimal"}, {.decimal_mark = '.'}, "[1234, 5]"},
      {"1,234\t5\n", {"row 1", "--decimal"}, {.decimal_mark = ','}, "[1.234, 5]"},
      {"a\n1,5\n2,5\n", {"row 2", "--decimal"}, {.decimal_mark = ','}, "[1.5, 2.5]"},
      {"0,1,2,3\n0.5,1.5,2.5,3.5\n", {"--header"}, {.header = true}, "[0.5, 1.5, 2.5, 3.5]"},
      {"0,1\n0.5,1.5\n", {"--no-header"}, {.header = false}, "[0, 1, 0.5, 1.5]"},
      {"a|b\n1|2\n", {"--separator"}, {.separator = '|'}, "[1, 2]"},
      {"Made by,me\na,b\n1,2\n", {"--skip-rows"}, {.skip_rows = 1}, "[1, 2]"},
      {"a,b\n1,2\nTotal,2\n", {"--skip-footer"}, {.skip_footer = 1}, "[1, 2]"},
      {"M\xfcller\n1\n", {"line 1", "--encoding"}, {.encoding = "windows-1252"}, "[1]"},
      {std::string("1\0,\0002\0", 6), {"--encoding"}, {.encoding = "utf-16le"}, "[1, 2]"}};
  for (const Row& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadInput, row.message, [&] { cells_of(row.text, {}); })) << row.text;
    EXPECT_EQ(cells_of(row.text, row.options), row.cells) << row.text;
  }
}

TEST(Csv, AMissingValueIsNaNWhereTheTypeHasOne) {
  EXPECT_EQ(cells_of("a,b\nNA,NA\n1,\n#N/A,null\n", {}), "[nan, nan, 1, nan, nan, nan]");
  EXPECT_EQ(cells_of("a\n1\n\"\"\n3\n", {}), "[1, nan, 3]");
  EXPECT_TRUE(fails_with(ErrorCode::BadInput,
                         {R"(row 2, column 2 ("b") is blank, and no value may be missing from i64)"},
                         [] { CsvTable(SharedBytes::from("a,b\n1,\n")).numbers({1}, DType::I64); }));
}

TEST(Csv, NoRowOfDataIsDropped) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"a,b\n5%,6%\n0,0\n", R"(row 2, column 1 ("a") is "5%")"},
      {"a\n1\n\n3\n", R"(row 3, column 1 ("a") is blank)"},
      {"NA,NA\n1,2\n", "may be a header or data"},
      {"1,x\n1,2\n", "may be a header or data"}};
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with(ErrorCode::BadInput, {row.second}, [&] { cells_of(row.first, {}); })) << row.first;
  }
  const CsvTable table(SharedBytes::from("Sales\na,b\n1,2\n,\n3,4\n"));
  EXPECT_EQ(join(table.notes(), "; "),
            R"(row 1, "Sales", is left out as a title; row 4 is empty, and is left out)");
}

}  // namespace
}  // namespace tape::test

// Which columns of a CSV file feed each input, and what its text labels stand for.
#pragma once

#include "base/tensor_files/tensor_file.h"
#include "schema/tape.h"
#include "tools/cli/commands.h"

namespace tape::cli {

class TableLayout {
 public:
  /// What the weights' file recorded, or else the tape, and then each INPUT=COLUMNS of --columns in its
  /// place.
  TableLayout(const Metadata& of_weights, const Tape& tape, const Options& options);

  const CsvOptions& csv_options() const { return csv_; }
  bool empty() const { return columns_.empty(); }
  bool covers(const std::string& input) const { return columns_.contains(input); }
  const ClassNames& classes() const { return classes_; }
  /// Throws unless each input that it covers is one of the tape's.
  void check_inputs(const Tape& tape) const;

  /// The input's columns as [rows, columns]. With `learns`, it notes their names, and the classes of a column
  /// of text that has none yet.
  HostTensor read(const Buffer& input, const CsvTable& table, bool learns);

  void record(Metadata& metadata) const;

 private:
  HostTensor labels(const Buffer& input, const CsvTable& table, std::size_t column);

  /// Each item is a name, a number from 1, or a range of either.
  std::map<std::string, Strings> columns_;
  Strings flagged_;
  ClassNames classes_;
  CsvOptions csv_;
};

}  // namespace tape::cli

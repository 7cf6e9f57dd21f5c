// Which columns of a CSV file feed each input, what its labels and texts stand for, and which identify its
// rows.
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

  /// Lets the next table that is learnt decide the source's constants `features` and `classes`, if it has
  /// them and nothing has set them. close() ends that, and gives a NAME=VALUE for each that was decided.
  void leave_open(const Tape& tape, const Options& options);
  Strings close();

  /// Gives the input the columns that are no other's and identify no row, and says whether there are any.
  bool give_other_columns(const std::string& input, const CsvTable& table);

  /// The input's columns as [rows, numbers]. A column of text gives an integer input classes, and a float
  /// input a number for each text. With `learns`, it notes the columns' names, and texts and classes that are
  /// new.
  HostTensor read(const Buffer& input, const CsvTable& table, bool learns);

  /// Keeps the columns that identify the table's rows, if they may be written out.
  void note_ids(const CsvTable& table);
  /// Those columns, if the outputs have a row for each of theirs.
  TextColumns ids_for(const NamedTensors& outputs) const;

  void record(const Tape& tape, Metadata& metadata) const;

 private:
  std::vector<std::size_t> id_columns(const CsvTable& table) const;
  void learn_classes(const Buffer& input, const CsvTable& table, std::size_t column);
  void learn_texts(const Buffer& input, const CsvTable& table, const std::vector<std::size_t>& columns);
  HostTensor labels(const Buffer& input, const CsvTable& table, std::size_t column) const;
  HostTensor features(const Buffer& input, const CsvTable& table,
                      const std::vector<std::size_t>& columns) const;

  /// Each item is a name, a number from 1, or a range of either.
  std::map<std::string, Strings> columns_;
  Strings flagged_;
  ClassNames classes_;
  /// For a float input that has columns of text: the texts of each of its columns, or none for one of
  /// numbers.
  std::map<std::string, std::vector<Strings>> texts_;
  /// The columns that --id named, now or in training. Only the first must exist.
  std::string flagged_ids_;
  std::string recorded_ids_;
  bool writes_table_;
  TextColumns ids_;
  bool is_recorded_ = false;
  /// The constants that are open, with their values once those are known.
  std::map<std::string, std::optional<std::int64_t>> open_;
  std::string first_input_;
  CsvOptions csv_;
};

/// The constants that a checkpoint's table decided, as a JSON object, or nothing.
std::string constants_for_table(const Metadata& metadata);

}  // namespace tape::cli

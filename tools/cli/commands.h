// The tape tool's commands. Each writes results to stdout and messages to stderr, and throws on failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor_files/csv.h"

namespace tape::cli {

using Strings = std::vector<std::string>;

enum ExitCode : int { kDone = 0, kResultsDiffer = 1, kBadInput = 2, kDeviceFailed = 3, kInterrupted = 130 };

/// Every flag of every command.
struct Options {
  /// The source or tape that the command works on.
  std::string path;
  std::string function;
  std::string output;
  bool overwrite = false;

  std::string device = "auto";
  std::uint64_t seed = 0;
  bool json = false;
  bool trace = false;
  bool tf32 = false;
  int threads = 0;
  Strings disabled;
  double timeout = 0;
  double warm_seconds = 60;

  std::string weights;
  std::string adapter;
  bool partial = false;
  bool no_weights = false;
  Strings quantize;
  std::string config;
  Strings settings;
  Strings constants;
  Strings dimensions;
  /// --dim, where it sets the bounds of a source that is compiled to be run.
  Strings bounds;
  Strings inputs;
  Strings columns;
  std::string id_columns;
  CsvOptions csv;
  Strings kernels;

  Strings evaluation;
  std::int64_t batch = 0;
  std::int64_t epochs = 0;
  std::string checkpoint;
  bool resume = false;
  /// That of the checkpoint, once it has been read.
  std::optional<std::map<std::string, std::string>> resumed_metadata;
  std::string best;
  std::string log;
  std::string saved_adapter;
  double validation = 0;
  std::optional<double> learning_rate;

  std::string expected;
  std::string against;
  std::optional<double> rtol;
  std::optional<double> atol;

  int steps = 0;
  std::string report;
  std::string reproducer;
  std::string dump;
  Strings selected;
  std::int64_t cases = 100;
  std::int64_t layers = 40;
  bool profile = false;
  bool ring = false;
  bool force_collectives = false;
  bool batch_invariant = false;
  bool dot = false;
  bool show_kernels = false;
  std::string gpu;
};

ExitCode compile_command(const Options& options);
ExitCode run_command(const Options& options);
ExitCode train_command(const Options& options);
ExitCode verify_command(const Options& options);
ExitCode fuzz_command(const Options& options);
ExitCode bench_command(const Options& options);
ExitCode warm_command(const Options& options);
ExitCode inspect_command(const Options& options);
ExitCode disassemble_command(const Options& options);
ExitCode assemble_command(const Options& options);
ExitCode ops_command(const Options& options);
ExitCode devices_command(const Options& options);

}  // namespace tape::cli

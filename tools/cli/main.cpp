#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/overwriting.h"

namespace tape::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tape " TAPE_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("Exit codes: 0 done, 1 results differ, 2 bad usage or input, 3 device missing or failed.");
    add_shared_flags(app_);
    add_compiling_commands();
    add_running_commands();
    add_examining_commands();
  }

  int run(int count, const char* const* arguments) {
    try {
      app_.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kBadInput;
    }
    if (chosen_ == nullptr) {
      say(app_.help());
      return kBadInput;
    }
    // Training first reads the checkpoint that it resumes, and only one rank writes.
    const std::unique_ptr<ReservedOutputs> reserved =
        chosen_ == train_command ? nullptr : reserve_outputs(options_);
    return chosen_(options_);
  }

 private:
  using Command = ExitCode (*)(const Options&);

  static CLI::Option* repeated(CLI::App& app, const char* name, Strings& values, const char* form,
                               const char* help) {
    const auto append = [&values](const Strings& more) {
      values.insert(values.end(), more.begin(), more.end());
    };
    return app.add_option_function<Strings>(name, append, help)->allow_extra_args(false)->type_name(form);
  }

  void add_shared_flags(CLI::App& app) {
    const auto shared = [](CLI::Option* option) { return option->group("Shared flags"); };
    const CLI::Validator not_negative(
        [](const std::string& text) { return text.starts_with('-') ? "it must not be negative" : ""; }, "");
    shared(app.add_option("--device", options_.device,
                          "auto (the default), cpu, cuda[:N], opencl[:N] or webgpu[:N]"));
    shared(app.add_option("--seed", options_.seed,
                          "Seeds first values, random draws, shuffling and made-up inputs"))
        ->check(not_negative);
    shared(app.add_flag("--json", options_.json, "Print the results as JSON"));
    shared(app.add_flag("--overwrite", options_.overwrite, "Let an output replace a checkpoint"));
    shared(app.add_flag("--trace", options_.trace, "Print every call to the device"));
    shared(app.add_flag("--tf32", options_.tf32, "Let f32 matrix products use TF32"));
    shared(app.add_option("--threads", options_.threads, "CPU threads (default: all cores)"))
        ->check(CLI::Range(1, 4096));
    shared(repeated(app, "--disable", options_.disabled, "LIST", "Features to turn off"))
        ->delimiter(',')
        ->check(CLI::IsMember({"fusion", "graphs", "cudnn"}));
  }

  CLI::App& command(const char* name, const char* help, Command function, const char* subject = "TAPE") {
    CLI::App& app = *app_.add_subcommand(name, help);
    app.callback([this, function] { chosen_ = function; });
    if (subject != nullptr) {
      app.add_option(subject, options_.path)->required()->type_name("");
    }
    add_shared_flags(app);
    return app;
  }

  void add_weights(CLI::App& app) {
    app.add_option("--weights", options_.weights,
                   "A tensor file, checkpoint or model folder with weights by name")
        ->type_name("PATH");
    app.add_option("--adapter", options_.adapter, "A folder with a LoRA adapter in PEFT's format, to apply")
        ->type_name("FOLDER");
    app.add_flag("--partial", options_.partial, "Load the weights whose names match, and report the rest");
  }

  void add_source_flags(CLI::App& app) {
    app.add_option("--config", options_.config, "A JSON file, or JSON text, whose keys set constants")
        ->type_name("JSON");
    repeated(app, "--set", options_.settings, "NAME=VALUE",
             "Sets a constant, or fixes an ONNX model's dimension");
    repeated(app, "--quantize", options_.quantize, "[PATTERN=]SCHEME",
             "Packs the weights of products as int8, fp8, fp8:weights, int4 or int4:GROUP; none leaves them");
    app.add_option_function<std::string>(
           "--precision",
           [this](const std::string& type) { options_.settings.push_back("precision=" + type); },
           "Runs an f32 ONNX model in f16 or bf16; short for --set precision=TYPE")
        ->type_name("TYPE");
    repeated(app, "--const", options_.constants, "INPUT=FILE",
             "Replaces an input by a constant, from a file or as a value");
  }

  void add_call_flags(CLI::App& app) {
    app.add_option("FUNCTION", options_.function, "May be left out if there is only one")->type_name("");
    repeated(app, "-i,--input", options_.inputs, "[NAME=]FILE",
             "An input: .npy, .npz, safetensors, CSV, IDX or ONNX's .pb; or a value, as in n=5 or x=[1,2]");
    add_columns(app);
    app.add_option("--timeout", options_.timeout, "Stop after this many seconds")->check(CLI::PositiveNumber);
    add_weights(app);
    add_kernels(app);
  }

  void add_columns(CLI::App& app) {
    repeated(app, "--columns", options_.columns, "INPUT=COLUMNS",
             "Picks an input's columns from a CSV file: names, numbers from 1 and ranges, as in 1-4,age");
    add_table_flags(app);
  }

  void add_table_flags(CLI::App& app) {
    CsvOptions& csv = options_.csv;
    const auto table = [](CLI::Option* option) { return option->group("CSV flags"); };
    table(app.add_option("--encoding", csv.encoding,
                         "As iconv names it (default: from the byte-order mark, or UTF-8)"))
        ->type_name("NAME");
    const CLI::Validator one_character(
        [](const std::string& text) {
          return text == "tab" || text == "\\t" || (text.size() == 1 && text.find_first_of("\"\r\n") != 0)
                     ? ""
                     : "it is one character, or tab";
        },
        "");
    table(app.add_option_function<std::string>(
              "--separator",
              [&csv](const std::string& text) { csv.separator = text.size() == 1 ? text[0] : '\t'; },
              "What stands between cells: one character, or tab"))
        ->check(one_character)
        ->type_name("CHAR");
    table(app.add_option_function<std::string>(
              "--decimal", [&csv](const std::string& text) { csv.decimal_mark = text[0]; },
              "The decimal mark. The other one may stand between thousands"))
        ->check(CLI::IsMember({".", ","}));
    table(app.add_flag_function(
        "--header,!--no-header", [&csv](std::int64_t count) { csv.header = count > 0; },
        "Whether the first row names the columns"));
    table(app.add_option_function<int>(
              "--skip-rows", [&csv](int count) { csv.skip_rows = count; }, "Lines to leave out at the top"))
        ->check(CLI::NonNegativeNumber);
    table(app.add_option_function<int>(
              "--skip-footer", [&csv](int count) { csv.skip_footer = count; },
              "Rows to leave out at the bottom"))
        ->check(CLI::NonNegativeNumber);
  }

  void add_kernels(CLI::App& app) {
    repeated(
        app, "--kernel", options_.kernels, "NAME=FILE",
        "Runs external(\"NAME\", ...) as the kernel NAME of a .cu, .ptx, .cubin, .cl, .wgsl or .spv file");
  }

  CLI::Option* add_forcing(CLI::App& app) {
    return app.add_flag("--force-collectives", options_.force_collectives,
                        "Run the collectives even on one rank");
  }

  void add_dimensions(CLI::App& app, const char* help) {
    repeated(app, "--dim", options_.dimensions, "NAME=N", help);
  }

  void add_bounds(CLI::App& app) {
    repeated(app, "--dim", options_.bounds, "NAME=N", "Sets the upper bound of a source's dimension");
  }

  void add_id_columns(CLI::App& app) {
    app.add_option(
           "--id", options_.id_columns,
           "The columns that identify a table's rows. They are no features, and are copied to a CSV output")
        ->type_name("COLUMNS");
  }

  void add_compiling_commands() {
    CLI::App& compile =
        command("compile", "Compile a .tl source or an ONNX model to a tape", compile_command, "SOURCE");
    compile.add_option("-o,--output", options_.output, "The tape to write")->required()->type_name("FILE");
    add_weights(compile);
    compile.add_flag("--no-weights", options_.no_weights,
                     "Leave the parameters out; --weights supplies them at run time");
    add_source_flags(compile);
    add_table_flags(compile);
    add_dimensions(compile, "Sets a dimension's upper bound");

    command("ops", "List the ONNX ops that compile supports", ops_command, nullptr);

    CLI::App& dis = command("dis", "Print a tape as editable text", disassemble_command);
    dis.add_option("-o,--output", options_.output, "The file to write (default: stdout)")->type_name("FILE");
    dis.add_flag("--no-weights", options_.no_weights, "Leave out the data of the parameters");

    CLI::App& assemble = command("asm", "Turn that text back into a tape", assemble_command, "TEXT");
    assemble.add_option("-o,--output", options_.output, "The tape to write")->required()->type_name("FILE");
  }

  void add_running_commands() {
    CLI::App& run = command("run", "Run a function of a tape or a source", run_command, "TAPE_OR_SOURCE");
    add_call_flags(run);
    add_source_flags(run);
    add_bounds(run);
    add_id_columns(run);
    run.add_option("-o,--output", options_.output, "Write the outputs as .safetensors, .npz, .npy or .csv")
        ->type_name("FILE");

    run.add_option("--batch", options_.batch, "Run on this many rows at a time, and join the results")
        ->check(CLI::Range(1, 1 << 30));

    CLI::App& train = command("train", "Feed shuffled minibatches to train_step, then run evaluate",
                              train_command, "TAPE_OR_SOURCE");
    repeated(train, "-i,--input", options_.inputs, "[NAME=]FILE", "Training data, one sample for each row")
        ->required();
    repeated(train, "--eval", options_.evaluation, "[NAME=]FILE", "Data for evaluate, after each epoch");
    train.add_option("--batch", options_.batch, "Samples in a step")
        ->required()
        ->check(CLI::Range(1, 1 << 30));
    train.add_option("--epochs", options_.epochs, "Passes over the data, counting those of a resumed run")
        ->required()
        ->check(CLI::Range(1, 1 << 30));
    CLI::Option* checkpoint = train.add_option("--checkpoint", options_.checkpoint,
                                               "A safetensors file, written after each epoch and on Ctrl-C");
    train.add_flag("--resume", options_.resume, "Go on from the checkpoint, if it exists")
        ->needs(checkpoint->type_name("FILE"));
    train
        .add_option("--best", options_.best, "A checkpoint of the epoch whose evaluation has the lowest loss")
        ->type_name("FILE");
    train
        .add_option("--validation", options_.validation,
                    "The share of the training data to hold out for evaluate")
        ->check(CLI::Range(0.0, 1.0))
        ->excludes("--eval");
    train
        .add_option_function<double>(
            "--lr", [this](double value) { options_.learning_rate = value; },
            "Sets each optimizer's learning rate")
        ->check(CLI::NonNegativeNumber);
    train.add_option("--log", options_.log, "Record each step and evaluation, as a line of JSON")
        ->type_name("FILE");
    train.add_option("--report", options_.report, "Plot the curves in a web page")->type_name("FILE");
    train
        .add_option("--save-adapter", options_.saved_adapter,
                    "Write the LoRA adapter alone, in PEFT's format")
        ->type_name("FOLDER");
    add_forcing(train);
    add_source_flags(train);
    add_bounds(train);
    add_columns(train);
    add_id_columns(train);
    add_weights(train);
    add_kernels(train);
  }

  void add_examining_commands() {
    CLI::App& verify =
        command("verify", "Compare the device with the CPU, the reference and expected outputs",
                verify_command, "TAPE_OR_SOURCE");
    add_call_flags(verify);
    verify.add_option("--expect", options_.expected, "A file of expected outputs")->type_name("FILE");
    verify
        .add_option_function<double>(
            "--rtol", [this](double value) { options_.rtol = value; }, "Relative tolerance for each element")
        ->check(CLI::NonNegativeNumber);
    verify
        .add_option_function<double>(
            "--atol", [this](double value) { options_.atol = value; }, "Absolute tolerance for each element")
        ->check(CLI::NonNegativeNumber);
    verify
        .add_option("--steps", options_.steps,
                    "Calls in a row (default: 3 if the function writes state, else 1)")
        ->check(CLI::Range(1, 1 << 20));
    verify
        .add_option("--against", options_.against,
                    "The model in floats: reports what quantising cost, weight by weight")
        ->type_name("TAPE_OR_SOURCE");
    verify.add_option("--report", options_.report, "Write an HTML report")->type_name("FILE");
    verify
        .add_option("--reproducer", options_.reproducer,
                    "Write the first command at fault, with its inputs, for `tape verify`")
        ->type_name("FILE");
    CLI::Option* dump = verify.add_option("--dump", options_.dump, "Write the device's intermediate tensors")
                            ->type_name("FILE");
    repeated(verify, "--select", options_.selected, "WHAT",
             "Dump only this op, [FILE:]LINE, or buffer as `tape dis` labels it")
        ->needs(dump);
    verify.add_flag("--ring", options_.ring, "Check it as a ring, over --steps requests (default: 100)")
        ->excludes("--expect", "--dump", "--reproducer");
    add_source_flags(verify);
    add_dimensions(verify, "A dimension's size in made-up inputs (default: 64, or 1 for a ring)");

    CLI::App& fuzz =
        command("fuzz", "Verify seeded random programs, and shrink any that fail", fuzz_command, nullptr);
    fuzz.add_option("--cases", options_.cases, "How many small programs of many ops (default: 100)")
        ->check(CLI::Range(0, 1 << 30));
    fuzz.add_option("--layers", options_.layers,
                    "How many single layers, at sizes around each kernel's limits (default: 40)")
        ->check(CLI::Range(0, 1 << 30));
    add_kernels(fuzz);
    add_forcing(fuzz);

    CLI::App& warm = command(
        "warm", "Compile the GPU kernels for ranges of dimensions, and keep them in the cache", warm_command);
    warm.add_option("FUNCTION", options_.function, "Only this function")->type_name("");
    repeated(warm, "--dim", options_.dimensions, "NAME=LOW:HIGH",
             "A dimension's range, or one size (default: its bounds, up to 4096)");
    warm.add_option("--seconds", options_.warm_seconds,
                    "The most time for a function's shapes beyond the first grid (default: 60)")
        ->check(CLI::NonNegativeNumber);

    CLI::App& bench = command("bench", "Time a function", bench_command, "TAPE_OR_SOURCE");
    add_source_flags(bench);
    add_call_flags(bench);
    CLI::Option* profile =
        bench.add_flag("--profile", options_.profile, "Give the time of each command and source line");
    bench.add_option("-o,--output", options_.output, "Write the profile as a trace that Perfetto opens")
        ->type_name("FILE")
        ->needs(profile);
    CLI::Option* invariant =
        bench.add_flag("--batch-invariant", options_.batch_invariant,
                       "Use a scheduler's kernels, which give a row the same bits among any rows");
    bench
        .add_flag("--ring", options_.ring, "Time round trips from host memory, as a ring and as a plain run")
        ->excludes(profile, invariant, add_forcing(bench));
    add_dimensions(bench, "A dimension's size in made-up inputs (default: 64, or 1 for a ring)");

    CLI::App& inspect = command("inspect", "List a tape's functions, tensors, commands and memory",
                                inspect_command, "TAPE_OR_SOURCE");
    add_source_flags(inspect);
    inspect.add_option("FUNCTION", options_.function, "Only this function")->type_name("");
    inspect.add_flag("--dot", options_.dot, "Draw the commands as a Graphviz graph");
    inspect.add_flag("--kernels", options_.show_kernels,
                     "Show what runs each command, and why faster candidates declined");
    inspect.add_option("--gpu", options_.gpu, "Plan for a GPU that is not present, such as sm_86")
        ->type_name("NAME");
    add_dimensions(inspect, "A dimension's size for the memory figures (default: its bound)");

    command("devices", "List what can run here, and why the rest cannot", devices_command, nullptr);

    for (const auto& [name, help] : {std::pair("chat", "Talk with a language model (in the Python package)"),
                                     std::pair("serve", "Serve OpenAI's API (in the Python package)")}) {
      app_.add_subcommand(name, help)->preparse_callback([name = name](std::size_t /*arguments*/) {
        fail(ErrorCode::BadInput,
             "`{0}` is part of the Python package. In Tape's folder, run `pip install '.[text]'`, and then "
             "`python -m tapevm {0} MODEL`",
             name);
      });
    }
  }

  CLI::App app_{"Compiles tensor programs to tapes, runs them on a GPU, and checks them on the CPU.", "tape"};
  Options options_;
  Command chosen_ = nullptr;
};

/// Files are mapped while they are read, and touching a part that has been cut off raises SIGBUS.
void report_cut_file(int /*signal*/) {
  constexpr std::string_view kMessage = "error: a file was cut short while it was being read\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kBadInput);
}

}  // namespace
}  // namespace tape::cli

int main(int count, char** arguments) {
  using namespace tape;
  try {
    // A file that passes the size limit is then an error like any other, and its draft is removed.
    std::signal(SIGXFSZ, SIG_IGN);
    std::signal(SIGBUS, cli::report_cut_file);
    return cli::CommandLine().run(count, arguments);
  } catch (const Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return error.code() == ErrorCode::Device || error.code() == ErrorCode::OutOfMemory ? cli::kDeviceFailed
                                                                                       : cli::kBadInput;
  } catch (const std::bad_alloc&) {
    std::fputs("error: the host is out of memory\n", stderr);
    return cli::kDeviceFailed;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return cli::kBadInput;
  }
}

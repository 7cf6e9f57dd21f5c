#include "tools/cli/inputs.h"

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/non_finite.h"
#include "base/tensor_files/literal.h"
#include "compiler/frontends/onnx/file/model.h"
#include "tools/cli/output.h"
#include "vm/planning/symbols.h"

namespace tape::cli {
namespace {

namespace fs = std::filesystem;

/// A table's columns fill the input's trailing axes. A lone row may be a vector, and a lone cell a scalar.
HostTensor fitted(const HostTensor& table, const Sizes& wanted) {
  const Sizes tail(wanted.begin() + (wanted.empty() ? 0 : 1), wanted.end());
  if (!wanted.empty() && is_static(tail) && product_of(tail) == table.shape()[1]) {
    Shape shape = evaluate(tail);
    shape.insert(shape.begin(), table.shape()[0]);
    return table.reshaped(shape);
  }
  if (wanted.size() == 1 && table.shape()[0] == 1) {
    return table.reshaped({table.count()});
  }
  return wanted.empty() && table.count() == 1 ? table.reshaped({}) : table;
}

/// [NAME=]FILE, or NAME=VALUE.
struct InputArgument {
  std::optional<std::string> name;
  std::string path;
  bool is_literal = false;

  explicit InputArgument(const std::string& text) {
    std::error_code ignored;
    // A tensor's name may have '=' in it too, so the file is the longest ending that exists.
    std::size_t mark = std::string::npos;
    while (!fs::exists(text.substr(mark + 1), ignored) && text.find('=', mark + 1) != std::string::npos) {
      mark = text.find('=', mark + 1);
    }
    const bool is_file = fs::exists(text.substr(mark + 1), ignored);
    is_literal = !is_file && mark != std::string::npos && looks_like_literal(text.substr(mark + 1));
    mark = is_file || is_literal ? mark : text.find('=');
    name = mark == std::string::npos ? std::nullopt : std::optional(text.substr(0, mark));
    path = text.substr(mark + 1);
  }

  /// A value may leave out leading axes of size 1, of the `rank` that is wanted.
  TensorFile open(const CsvOptions& options, std::size_t rank) const {
    if (!is_literal) {
      return open_input(path, options);
    }
    const HostTensor tensor =
        with_context(fmt::format("-i {}", name_or_stem()), [&] { return parse_literal(path); });
    Shape shape = tensor.shape();
    shape.insert(shape.begin(), std::max(rank, shape.size()) - shape.size(), 1);
    return {"the command line", TensorArchive{{{"", tensor.reshaped(shape)}}}};
  }

  /// For a lone tensor.
  std::string name_or_stem() const {
    const std::string file = fs::path(path).filename().string();
    return name.value_or(file.substr(0, file.find('.')));
  }
};

std::map<std::string, const Buffer*> defaults_of(const Tape& tape) {
  std::map<std::string, const Buffer*> defaults;
  for (const Buffer& buffer : tape.buffers) {
    if (buffer.storage == BufferClass::Constant && !buffer.name.empty() && !buffer.parameter &&
        buffer.fill.kind == FillKind::Data) {
      defaults.emplace(buffer.name, &buffer);
    }
  }
  return defaults;
}

/// The file's tensor for `buffer`, in its type. It is a copy, so the file may change while the command runs.
HostTensor tensor_for(const Buffer& buffer, const TensorFile& file) {
  const std::string context = fmt::format("input '{}' from {}", buffer.name, file.path());
  if (const std::optional<CsvTable>& table = file.table()) {
    return with_context(
        context, [&] { return fitted(table->numbers(table->all_columns(), buffer.type), buffer.shape); });
  }
  HostTensor tensor = file.read(buffer.name);
  tensor = with_context(context, [&] { return tensor.converted(buffer.type); });
  tensor.mutable_bytes();
  return tensor;
}

HostTensor replacement_for(const Buffer& buffer, const TensorFile& file) {
  HostTensor tensor = tensor_for(buffer, file);
  return with_context(fmt::format("input '{}' from {}", buffer.name, file.path()), [&] {
    if (sizes_of(tensor.shape()) != buffer.shape) {
      fail(ErrorCode::BadInput, "it has shape {}, and its default {}; compile with --const to change that",
           to_string(tensor.shape()), to_string(buffer.shape));
    }
    return tensor;
  });
}

class InputBinder {
 public:
  InputBinder(const Tape& tape, const Function& function, TableLayout& layout, bool learns)
      : tape_(tape), function_(function), layout_(layout), learns_(learns), defaults_(defaults_of(tape)) {
    std::ranges::transform(function.inputs, std::back_inserter(names_),
                           [&](BufferId id) { return tape.buffers[id].name; });
  }

  NamedTensors bind_all(const Strings& arguments) {
    std::vector<TensorFile> unnamed;
    std::optional<TensorFile> picked_from;
    for (const std::string& text : arguments) {
      const InputArgument argument(text);
      const std::string name = argument.name_or_stem();
      if (argument.name && defaults_.contains(name)) {
        continue;
      }
      TensorFile file =
          argument.open(layout_.csv_options(), is_input(name) ? input_named(name).shape.size() : 0);
      if (const std::optional<CsvTable>& table = file.table()) {
        layout_.note_ids(*table);
      }
      if (bind_columns(argument.name.value_or(""), file)) {
        picked_from = std::move(file);
        continue;
      }
      if (argument.name || (file.contains("") && is_input(name))) {
        bind(name, file);
      } else if (!file.contains("")) {
        bind_by_names(file);
      } else if (!defaults_.contains(name)) {
        unnamed.push_back(std::move(file));
      }
    }
    for (const TensorFile& file : unnamed) {
      const auto free =
          std::ranges::find_if(names_, [&](const std::string& name) { return !inputs_.contains(name); });
      if (free == names_.end()) {
        fail(ErrorCode::BadInput, "no input is left for {}; the function is {}", file.path(),
             signature_of(tape_, function_));
      }
      bind(*free, file);
    }
    if (picked_from && inputs_.size() + 1 == names_.size()) {
      bind_other_columns(*picked_from);
    }
    return std::move(inputs_);
  }

 private:
  bool is_input(const std::string& name) const { return std::ranges::count(names_, name) > 0; }

  const Buffer& input_named(const std::string& name) const {
    return tape_.buffers[function_.inputs[std::ranges::find(names_, name) - names_.begin()]];
  }

  void bind(const std::string& name, const TensorFile& file) {
    if (!is_input(name)) {
      fail(ErrorCode::BadInput, "{} has no input '{}'{}", signature_of(tape_, function_), name,
           suggestion(name, names_));
    }
    add(name, tensor_for(input_named(name), file), file);
  }

  /// The one input that is still free takes the columns that no other has.
  void bind_other_columns(const TensorFile& file) {
    const std::string& name =
        *std::ranges::find_if(names_, [&](const std::string& each) { return !inputs_.contains(each); });
    if (const std::optional<CsvTable>& table = file.table();
        table && learns_ && layout_.give_other_columns(name, *table)) {
      bind_columns(name, file);
    }
  }

  void add(const std::string& name, HostTensor tensor, const TensorFile& file) {
    if (!inputs_.emplace(name, std::move(tensor)).second) {
      fail(ErrorCode::BadInput, "the input '{}' is given twice, the second time by {}", name, file.path());
    }
  }

  /// If the file is a table, binds the input `only`, or else every input, that the layout has columns for.
  bool bind_columns(const std::string& only, const TensorFile& file) {
    const std::size_t before = inputs_.size();
    for (const BufferId id : function_.inputs) {
      const Buffer& input = tape_.buffers[id];
      if (const std::optional<CsvTable>& table = file.table();
          table && layout_.covers(input.name) && (only.empty() || only == input.name)) {
        add(input.name,
            with_context(fmt::format("input '{}' from {}", input.name, file.path()),
                         [&] { return fitted(layout_.read(input, *table, learns_), input.shape); }),
            file);
      }
    }
    return inputs_.size() > before;
  }

  void bind_by_names(const TensorFile& file) {
    const std::size_t before = inputs_.size();
    for (const std::string& name : names_) {
      if (file.contains(name)) {
        bind(name, file);
      }
    }
    Strings optional;
    std::ranges::transform(defaults_, std::back_inserter(optional),
                           [](const auto& entry) { return entry.first; });
    std::erase_if(optional, [&](const std::string& name) { return file.contains(name); });
    for (const std::string& name : file.names()) {
      if (const std::string near = suggestion(name, optional);
          !near.empty() && !is_input(name) && !defaults_.contains(name)) {
        say(fmt::format("note: no input takes '{}' of {}{}", name, file.path(), near));
      }
    }
    if (inputs_.size() == before &&
        std::ranges::none_of(defaults_, [&](const auto& entry) { return file.contains(entry.first); })) {
      fail(ErrorCode::BadInput,
           "{} has the tensors [{}], and the inputs [{}] are missing from it; write -i NAME=FILE to bind a "
           "lone tensor",
           file.path(), join(file.names()), join(names_));
    }
  }

  const Tape& tape_;
  const Function& function_;
  TableLayout& layout_;
  bool learns_;
  std::map<std::string, const Buffer*> defaults_;
  Strings names_;
  NamedTensors inputs_;
};

}  // namespace

TensorFile open_input(const std::string& path, const CsvOptions& options) {
  if (path.ends_with(".pb")) {
    const SharedBytes file = read_file(path);
    return {path, TensorArchive{{with_context(path, [&] { return onnx::decode_tensor(file, path); })}}};
  }
  TensorFile file(path, options);
  if (const std::optional<CsvTable>& table = file.table()) {
    std::ranges::for_each(table->notes(),
                          [&](const std::string& note) { say(fmt::format("note: {}: {}", path, note)); });
  }
  return file;
}

std::string first_row_with_nan(const NamedTensors& inputs, bool or_infinity, const std::vector<bool>& among) {
  for (const auto& [name, tensor] : inputs) {
    std::vector<bool> rows = rows_with_nan(tensor, or_infinity);
    for (std::size_t row = 0; rows.size() == among.size() && row < rows.size(); ++row) {
      rows[row] = rows[row] && among[row];
    }
    if (const auto found = std::ranges::find(rows, true); found != rows.end()) {
      return fmt::format("row {} of '{}' (counting from 1, below any header)", found - rows.begin() + 1,
                         name);
    }
  }
  return "";
}

HostTensor load_constant(const std::string& name, const std::string& value, const CsvOptions& options) {
  return InputArgument(name + "=" + value).open(options, 0).read(name);
}

NamedTensors load_defaults(const Options& options, const Tape& tape) {
  const std::map<std::string, const Buffer*> defaults = defaults_of(tape);
  NamedTensors given;
  for (const std::string& text : defaults.empty() ? Strings() : options.inputs) {
    const InputArgument argument(text);
    const std::string& path = argument.path;
    const bool by_names =
        !argument.name && (path.ends_with(".npz") || path.ends_with(".safetensors") || path.ends_with(".pb"));
    if (!by_names && !defaults.contains(argument.name_or_stem())) {
      continue;
    }
    const TensorFile file = argument.open(
        options.csv, argument.is_literal ? defaults.at(argument.name_or_stem())->shape.size() : 0);
    const bool lone = argument.name || file.contains("");
    for (const auto& [name, buffer] : defaults) {
      if (lone ? name == argument.name_or_stem() : file.contains(name)) {
        given.insert_or_assign(name, replacement_for(*buffer, file));
      }
    }
  }
  return given;
}

NamedTensors load_inputs(const Strings& arguments, const Tape& tape, const Function& function,
                         TableLayout& layout, bool learns) {
  layout.check_inputs(tape);
  return InputBinder(tape, function, layout, learns).bind_all(arguments);
}

}  // namespace tape::cli

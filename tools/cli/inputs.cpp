#include "tools/cli/inputs.h"

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "compiler/frontends/onnx/file/model.h"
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

/// [NAME=]FILE.
struct InputArgument {
  std::optional<std::string> name;
  std::string path;

  explicit InputArgument(const std::string& text) {
    std::error_code ignored;
    // A tensor's name may have '=' in it too, so the file is the longest ending that exists.
    std::size_t mark = std::string::npos;
    while (!fs::exists(text.substr(mark + 1), ignored) && text.find('=', mark + 1) != std::string::npos) {
      mark = text.find('=', mark + 1);
    }
    mark = fs::exists(text.substr(mark + 1), ignored) ? mark : text.find('=');
    name = mark == std::string::npos ? std::nullopt : std::optional(text.substr(0, mark));
    path = text.substr(mark + 1);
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

HostTensor replacement_for(const Buffer& buffer, const TensorArchive& archive, const std::string& path) {
  return with_context(fmt::format("input '{}' from {}", buffer.name, path), [&] {
    const HostTensor& read = tensor_named(archive, buffer.name, path);
    const HostTensor tensor = archive.is_table ? fitted(read, buffer.shape) : read;
    if (sizes_of(tensor.shape()) != buffer.shape) {
      fail(ErrorCode::BadInput, "it has shape {}, and its default {}; compile with --const to change that",
           to_string(tensor.shape()), to_string(buffer.shape));
    }
    return tensor.converted(buffer.type);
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
    std::vector<std::pair<std::string, TensorArchive>> unnamed;
    for (const std::string& text : arguments) {
      const InputArgument argument(text);
      const std::string& path = argument.path;
      const std::string name = argument.name_or_stem();
      if ((argument.name && defaults_.contains(name)) || bind_columns(argument.name.value_or(""), path)) {
        continue;
      }
      TensorArchive archive = read_input_file(path);
      if (argument.name || (archive.tensors.contains("") && is_input(name))) {
        bind(name, archive, path);
      } else if (!archive.tensors.contains("")) {
        bind_by_names(archive, path);
      } else if (!defaults_.contains(name)) {
        unnamed.emplace_back(path, std::move(archive));
      }
    }
    for (const auto& [path, archive] : unnamed) {
      const auto free =
          std::ranges::find_if(names_, [&](const std::string& name) { return !inputs_.contains(name); });
      if (free == names_.end()) {
        fail(ErrorCode::BadInput, "no input is left for {}; the function is {}", path,
             signature_of(tape_, function_));
      }
      bind(*free, archive, path);
    }
    return std::move(inputs_);
  }

 private:
  bool is_input(const std::string& name) const { return std::ranges::count(names_, name) > 0; }

  void bind(const std::string& name, const TensorArchive& archive, const std::string& path) {
    if (!is_input(name)) {
      fail(ErrorCode::BadInput, "{} has no input '{}'{}", signature_of(tape_, function_), name,
           suggestion(name, names_));
    }
    const Buffer& input = tape_.buffers[function_.inputs[std::ranges::find(names_, name) - names_.begin()]];
    const HostTensor& tensor = tensor_named(archive, name, path);
    HostTensor converted = with_context(fmt::format("input '{}' from {}", name, path),
                                        [&] { return tensor.converted(input.type); });
    if (!inputs_.emplace(name, archive.is_table ? fitted(converted, input.shape) : converted).second) {
      fail(ErrorCode::BadInput, "the input '{}' is given twice, the second time by {}", name, path);
    }
  }

  /// If the file is a table, binds the input `only`, or else every input, that the layout has columns for.
  bool bind_columns(const std::string& only, const std::string& path) {
    std::vector<BufferId> wanted = function_.inputs;
    std::erase_if(wanted, [&](BufferId id) {
      const std::string& name = tape_.buffers[id].name;
      return !layout_.covers(name) || !(only.empty() || only == name);
    });
    const std::optional<CsvTable> table = wanted.empty() ? std::nullopt : read_table(path);
    for (const BufferId id : table ? wanted : std::vector<BufferId>()) {
      const Buffer& input = tape_.buffers[id];
      const HostTensor cells = with_context(fmt::format("input '{}' from {}", input.name, path),
                                            [&] { return layout_.read(input, *table, learns_); });
      bind(input.name, {.tensors = {{"", cells}}, .is_table = true}, path);
    }
    return table.has_value();
  }

  void bind_by_names(const TensorArchive& archive, const std::string& path) {
    const std::size_t before = inputs_.size();
    for (const std::string& name : names_) {
      if (archive.tensors.contains(name)) {
        bind(name, archive, path);
      }
    }
    if (inputs_.size() == before && std::ranges::none_of(defaults_, [&](const auto& entry) {
          return archive.tensors.contains(entry.first);
        })) {
      fail(ErrorCode::BadInput,
           "{} has the tensors [{}], and the inputs [{}] are missing from it; write -i NAME=FILE to bind a "
           "lone tensor",
           path, join(names_of(archive.tensors)), join(names_));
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

TensorArchive read_input_file(const std::string& path) {
  if (!path.ends_with(".pb")) {
    return read_tensors(path);
  }
  const SharedBytes file = read_file(path);
  return {.tensors = {with_context(path, [&] { return onnx::decode_tensor(file, path); })}};
}

const HostTensor& tensor_named(const TensorArchive& archive, const std::string& name,
                               const std::string& path) {
  const auto found = archive.tensors.size() == 1 ? archive.tensors.begin() : archive.tensors.find(name);
  if (found == archive.tensors.end()) {
    fail(ErrorCode::BadInput, "{} has no tensor '{}'; it has [{}]", path, name,
         join(names_of(archive.tensors)));
  }
  return found->second;
}

NamedTensors load_defaults(const Strings& arguments, const Tape& tape) {
  const std::map<std::string, const Buffer*> defaults = defaults_of(tape);
  NamedTensors given;
  for (const std::string& text : defaults.empty() ? Strings() : arguments) {
    const InputArgument argument(text);
    const std::string& path = argument.path;
    const bool by_names =
        !argument.name && (path.ends_with(".npz") || path.ends_with(".safetensors") || path.ends_with(".pb"));
    if (!by_names && !defaults.contains(argument.name_or_stem())) {
      continue;
    }
    const TensorArchive archive = read_input_file(path);
    const bool lone = argument.name || archive.tensors.contains("");
    for (const auto& [name, buffer] : defaults) {
      if (lone ? name == argument.name_or_stem() : archive.tensors.contains(name)) {
        given.insert_or_assign(name, replacement_for(*buffer, archive, path));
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

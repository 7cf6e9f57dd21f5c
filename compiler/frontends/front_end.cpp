#include "compiler/frontends/front_end.h"

#include <algorithm>
#include <filesystem>

#include "base/encoding.h"
#include "base/file.h"
#include "compiler/frontends/onnx/entry_points.h"
#include "compiler/frontends/tl/exports.h"
#include "compiler/frontends/tl/settings.h"
#include "compiler/frontends/tl/training/finishing.h"
#include "compiler/frontends/torch/aten.h"
#include "ops/weights.h"

namespace tape::compiler {
namespace {

namespace fs = std::filesystem;

/// As torch.save writes one: bare, or first in a zip archive.
bool is_pickle(std::string_view file) {
  return file.starts_with("\x80\x02") ||
         (file.starts_with("PK\x03\x04") && file.substr(0, 300).find("/data.pkl") != std::string_view::npos);
}

Source decoded(const std::string& name, const SharedBytes& file) {
  if (is_pickle(file.text())) {
    fail(ErrorCode::BadInput,
         "{} is a PyTorch pickle, which holds no program that Tape can read; in Python, convert the model "
         "with "
         "tapevm.from_torch(model, inputs).save(\"model.tape\"), or export it to ONNX",
         name);
  }
  return {name, std::string(with_context(name, [&] {
                              return decode_text(file, "", "save the source as UTF-8");
                            }).text())};
}

class FrontEnd {
 public:
  explicit FrontEnd(const SourceOptions& options)
      : options_(options),
        settings_(options),
        interpreter_(tracer_,
                     [this](const Statement& statement, Scope& scope) { declare(statement, scope); }) {}

  Model run(Source source) {
    const std::string name = source.name;
    try {
      tracer_.printer() = options_.print;
      interpreter_.load_prelude();
      load(std::move(source), true);
      tracer_.name_variables(user_files_);
      for (const Closure& exported : exports_) {
        tracer_.model().functions.push_back(
            trace_export(interpreter_, tracer_, exported, options_.constant_inputs));
      }
      add_rates_function(interpreter_, tracer_);
    } catch (const Error& error) {
      interpreter_.report(error);
    }
    if (exports_.empty()) {
      fail(ErrorCode::BadSource, "{} has no `export fn`, so there is nothing to compile", name);
    }
    check_adapters_apply(tracer_.model());
    settings_.check_all_used();
    for (const auto& [constant, value] : settings_.recorded()) {
      tracer_.model().metadata[std::string(kConstantKey) + constant] = value;
    }
    for (const auto& entry : options_.constant_inputs) {
      if (std::ranges::count(input_names_, entry.first) == 0) {
        fail(ErrorCode::BadInput, "no exported function has an input '{}'{}", entry.first,
             suggestion(entry.first, input_names_));
      }
    }
    return std::move(tracer_.model());
  }

 private:
  Scope& load(Source source, bool is_main) {
    std::error_code ignored;
    const std::string key = fs::weakly_canonical(source.name, ignored).string();
    if (!files_.try_emplace(key, nullptr).second) {
      if (files_[key] == nullptr) {
        fail(ErrorCode::BadInput, "'{}' imports itself", source.name);
      }
      return *files_[key];
    }
    const Statements& statements = interpreter_.parse(std::move(source));
    Scope& scope = interpreter_.new_scope(&interpreter_.prelude());
    if (is_main) {
      main_ = &scope;
      note_inputs(statements);
    }
    interpreter_.execute(statements, scope);
    user_files_.push_back(&scope);
    return *(files_[key] = &scope);
  }

  /// A constant input fixes the dimensions that its shape names, so they are found before anything runs.
  void note_inputs(const Statements& statements) {
    for (const Statement& statement : statements) {
      if (statement.kind != Statement::Kind::Export) {
        note_inputs(statement.body);
        note_inputs(statement.alternative);
        continue;
      }
      for (const Parameter& input : statement.parts[0].definition->parameters) {
        input_names_.push_back(input.name);
        const auto given = options_.constant_inputs.find(input.name);
        const Shape shape = given == options_.constant_inputs.end() ? Shape() : given->second.shape();
        for (std::size_t axis = 0; axis < shape.size() && axis + 1 < input.type.parts.size(); ++axis) {
          fixed_dimensions_[input.type.parts[axis + 1].text] = shape[axis];
        }
      }
    }
  }

  Object import(const Expression& file) {
    const bool by_name = file.kind == Expression::Kind::Name;
    if (const std::optional<Object> module =
            by_name ? interpreter_.library_module(file.text) : std::nullopt) {
      return *module;
    }
    if (by_name && file.text == "aten") {
      return aten_module(interpreter_);
    }
    const std::string path =
        (fs::path(file.place.source->name).parent_path() / (by_name ? file.text + ".tl" : file.text))
            .string();
    const SharedBytes bytes = read_file(path);
    if (looks_like_onnx(path, bytes)) {
      return onnx_module(interpreter_, tracer_, path, bytes);
    }
    return {Instance{nullptr, &load(decoded(path, bytes), false)}};
  }

  Object dimension(const Statement& statement, Scope& scope) {
    const std::int64_t lower =
        statement.parts[0].absent() ? 0 : interpreter_.evaluate(statement.parts[0], scope).to_integer();
    const std::int64_t upper =
        settings_.bound_of(statement.name, interpreter_.evaluate(statement.parts[1], scope).to_integer());
    if (upper < lower) {
      fail(ErrorCode::BadInput, "the bound {} of '{}' is below {}", upper, statement.name, lower);
    }
    if (fixed_dimensions_.contains(statement.name)) {
      return {Size(fixed_dimensions_[statement.name])};
    }
    std::vector<Symbol>& symbols = tracer_.model().symbols;
    symbols.push_back({statement.name, lower, upper});
    return {Size::symbol(static_cast<SymbolId>(symbols.size() - 1), symbols.back())};
  }

  void declare(const Statement& statement, Scope& scope) {
    const std::string& name =
        statement.kind == Statement::Kind::Export ? statement.parts[0].definition->name : statement.name;
    if (scope.find_here(name) != nullptr) {
      fail(ErrorCode::BadInput, "'{}' is already defined", name);
    }
    if (statement.kind == Statement::Kind::Import) {
      Expression file = statement.parts[0];
      if (file.kind == Expression::Kind::List) {
        file.text = to_string(interpreter_.evaluate(file.parts[0], scope));
        interpreter_.move_to(file.place);
      }
      scope.bind(name, import(file));
    } else if (statement.kind == Statement::Kind::Dim) {
      scope.bind(name, dimension(statement, scope));
    } else if (statement.kind == Statement::Kind::Const) {
      scope.bind(name,
                 settings_.value_of(name, interpreter_.evaluate(statement.parts[0], scope), interpreter_));
    } else {
      // An imported file's exports are ordinary functions.
      const Closure closure{statement.parts[0].definition.get(), &scope};
      scope.bind(name, {closure});
      if (&scope == main_) {
        exports_.push_back(closure);
      }
    }
  }

  const SourceOptions& options_;
  Settings settings_;
  Tracer tracer_;
  Interpreter interpreter_;
  /// A file that is still loading has no scope yet.
  std::map<std::string, Scope*> files_;
  std::vector<const Scope*> user_files_;
  const Scope* main_ = nullptr;
  std::vector<Closure> exports_;
  std::vector<std::string> input_names_;
  std::map<std::string, std::int64_t> fixed_dimensions_;
};

}  // namespace

Model trace_source(const std::string& name, std::string text, const SourceOptions& options) {
  return FrontEnd(options).run(decoded(name, SharedBytes::from(std::move(text))));
}

Model trace_file(const std::string& path, const SourceOptions& options) {
  return trace_file(path, read_file(path), options);
}

Model trace_file(const std::string& path, const SharedBytes& file, const SourceOptions& options) {
  if (looks_like_onnx(path, file) && !options.config.empty()) {
    fail(ErrorCode::BadInput,
         "a config sets the constants of a source, and {} is an ONNX model; --set fixes its dimensions",
         path);
  }
  return looks_like_onnx(path, file) ? trace_onnx(path, file, options)
                                     : trace_source(path, std::string(file.text()), options);
}

}  // namespace tape::compiler

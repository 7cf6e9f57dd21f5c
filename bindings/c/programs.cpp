#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"
#include "bindings/c/weights.h"
#include "schema/tape_file.h"
#include "vm/planning/symbols.h"
#include "vm/running/recording.h"

using namespace tape;
using namespace tape::api;

namespace {

static_assert(TAPE_REBUILT == static_cast<int>(Rebinding::Rebuilt));

template <typename Read>
tape_status load_program(const char* call, tape_engine engine, const tape_load_options* options,
                         tape_program* program, Read read) {
  clear(program);
  return on_engine(call, engine, [&](Host& host) {
    required(program, "program");
    const tape_load_options chosen = options_from(options);
    const NamedTensors supplied = archive_from(chosen.weights).tensors;
    const LoadOptions loading{
        matching_from(chosen, supplied),
        chosen.scope == nullptr ? std::nullopt : std::optional<std::string>(chosen.scope)};
    *program = host.adopt<tape_program>(
        host.programs, std::make_shared<Program>(*host.engine, read(chosen), supplied, loading));
  });
}

tape_load_options with_weights(const char* weights) {
  tape_load_options options{};
  options.struct_size = sizeof options;
  options.weights = weights;
  return options;
}

template <typename Work>
tape_status on_program(const char* call, tape_program program, Work&& work) {
  return on_child(call, program, &Host::programs, "program", work);
}

template <typename Work>
tape_status on_executable(const char* call, tape_executable executable, Work&& work) {
  return on_child(call, executable, &Host::executables, "executable", work);
}

FunctionId function_of(const Program& program, const char* name) {
  return program.tape().function_named(name == nullptr ? "" : name);
}

}  // namespace

tape_status tape_program_load(tape_engine engine, const char* path, const char* weights,
                              tape_program* program) {
  const tape_load_options options = with_weights(weights);
  return load_program(__func__, engine, &options, program,
                      [&](const auto& /*chosen*/) { return read_tape(required(path, "path")); });
}

tape_status tape_program_load_bytes(tape_engine engine, const void* data, size_t bytes, const char* weights,
                                    tape_program* program) {
  const tape_load_options options = with_weights(weights);
  return load_program(__func__, engine, &options, program, [&](const auto& /*chosen*/) {
    return decode_tape({nullptr, bytes_at(data, bytes)});
  });
}

tape_status tape_program_load_with(tape_engine engine, const char* path, const tape_load_options* options,
                                   tape_program* program) {
  return load_program(__func__, engine, options, program, [&](const tape_load_options& chosen) {
    return chosen.data == nullptr ? read_tape(required(path, "path"))
                                  : decode_tape({nullptr, bytes_at(chosen.data, chosen.bytes)});
  });
}

tape_status tape_program_tensor_name(tape_program program, const char* name, const char** engine_name) {
  clear(engine_name);
  return on_program(__func__, program, [&](Host& /*host*/, const auto& loaded) {
    const std::string& found = loaded->tensor_name(required(name, "name"));
    *required(engine_name, "engine_name") = Descriptions::fresh().text(found);
  });
}

tape_status tape_program_scope(tape_program program, const char** scope) {
  clear(scope);
  return on_program(__func__, program, [&](Host& /*host*/, const auto& loaded) {
    *required(scope, "scope") = Descriptions::fresh().text(loaded->loaded()->claims.scope());
  });
}

tape_status tape_program_destroy(tape_program program) {
  return on_program(__func__, program, [&](Host& host, const auto& /*loaded*/) {
    host.destroy(host.programs, program);
    host.engine->names().forget_unused();
  });
}

tape_status tape_program_functions(tape_program program, const tape_function_info* const** functions,
                                   size_t* count) {
  clear(functions, count);
  return on_program(__func__, program, [&](Host& /*host*/, const auto& loaded) {
    required(count, "count");
    const Tape& tape = loaded->tape();
    Descriptions& descriptions = Descriptions::fresh();
    const auto tensors = [&](const std::vector<BufferId>& ids) {
      std::vector<const tape_tensor_info*> all;
      for (const BufferId id : ids) {
        all.push_back(
            descriptions.tensor(tape.buffers[id].name, tape.buffers[id].type, tape.buffers[id].shape));
      }
      return descriptions.keep(all)->data();
    };
    std::vector<const tape_function_info*> all;
    for (const FunctionId id : tape.exported_functions()) {
      const Function& each = tape.functions[id];
      all.push_back(descriptions.keep(tape_function_info{descriptions.text(each.name), tensors(each.inputs),
                                                         each.inputs.size(), tensors(each.outputs),
                                                         each.outputs.size()}));
    }
    *required(functions, "functions") = descriptions.keep(all)->data();
    *count = all.size();
  });
}

tape_status tape_program_memory(tape_program program, const char* function, const char* const* dimensions,
                                const int64_t* values, size_t count, const tape_memory_info** info) {
  clear(info);
  return on_program(__func__, program, [&](Host& host, const auto& loaded) {
    Dimensions chosen;
    for (std::size_t index = 0; const char* name : items_of(dimensions, count, "dimensions")) {
      chosen[required(name, "dimensions[i]")] = required(values, "values")[index++];
    }
    const Tape& tape = loaded->tape();
    const MemoryNeeds needs = memory_needs(*host.engine, tape, function_of(*loaded, function),
                                           choose_symbols(tape, chosen, kAtTheBound));
    *required(info, "info") =
        Descriptions::fresh().keep(tape_memory_info{needs.persistent, needs.arguments, needs.temporaries});
  });
}

tape_status tape_program_run(tape_program program, const char* function) {
  return on_program(__func__, program, [&](Host& host, const auto& loaded) {
    const std::shared_ptr<Plan> plan = loaded->prepare(function_of(*loaded, function));
    const Deadline deadline(*host.engine, host.time_limit_seconds);
    plan->launch();
    host.engine->synchronize();
  });
}

tape_status tape_program_record(tape_program program, const char* function, const char* path) {
  return on_program(__func__, program, [&](Host& host, const auto& loaded) {
    write_call(required(path, "path"), record_call(*host.engine, *loaded, function_of(*loaded, function)));
  });
}

tape_status tape_executable_prepare(tape_program program, const char* function, tape_executable* executable) {
  clear(executable);
  return on_program(__func__, program, [&](Host& host, const auto& loaded) {
    required(executable, "executable");
    *executable = host.adopt<tape_executable>(
        host.executables, HostExecutable{loaded, loaded->prepare(function_of(*loaded, function))});
  });
}

tape_status tape_executable_upload(tape_executable executable) {
  return on_executable(__func__, executable,
                       [&](Host& /*host*/, HostExecutable& held) { held.plan->upload(); });
}

tape_status tape_executable_launch(tape_executable executable) {
  return on_executable(__func__, executable, [&](Host& /*host*/, HostExecutable& held) {
    held.plan->launch();
    ++held.launches;
  });
}

tape_status tape_executable_update(tape_executable executable, int32_t* outcome) {
  clear(outcome);
  return on_executable(__func__, executable, [&](Host& /*host*/, HostExecutable& held) {
    const FunctionId function = held.plan->function();
    Rebinding result = Rebinding::Rebuilt;
    if (held.program->symbols_now(function) == held.plan->symbols()) {
      result = held.plan->refresh();
    } else {
      held.plan = held.program->prepare(function);
    }
    if (outcome != nullptr) {
      *outcome = static_cast<int32_t>(result);
    }
  });
}

tape_status tape_executable_describe(tape_executable executable, const tape_executable_info** info) {
  clear(info);
  return on_executable(__func__, executable, [&](Host& /*host*/, HostExecutable& held) {
    Descriptions& descriptions = Descriptions::fresh();
    const char* function = descriptions.text(held.program->tape().functions[held.plan->function()].name);
    *required(info, "info") =
        descriptions.keep(tape_executable_info{function, held.launches, held.plan->native_handle()});
  });
}

tape_status tape_executable_destroy(tape_executable executable) {
  return on_executable(__func__, executable, [&](Host& host, HostExecutable& /*held*/) {
    host.destroy(host.executables, executable);
    host.engine->names().forget_unused();
  });
}

int32_t tape_executable_is_destroyed(tape_executable executable) {
  return on_executable(__func__, executable, [](Host& /*host*/, HostExecutable& /*held*/) {}) == TAPE_OK ? 0
                                                                                                         : 1;
}

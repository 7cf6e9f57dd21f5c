#include "tape/compiler.h"

#include "base/assignments.h"
#include "base/tensor_files/safetensors.h"
#include "bindings/c/sources.h"
#include "compiler/compile.h"
#include "compiler/frontends/tl/recorder.h"
#include "compiler/frontends/torch/aten.h"
#include "schema/tape_file.h"
#include "vm/validation/validator.h"

using namespace tape;
using namespace tape::api;
using compiler::Recorder;

namespace {

struct Builder {
  std::mutex mutex;
  Recorder recorder;
};

template <typename Work>
tape_status on_builder(tape_builder builder, Work&& work) {
  return guarded([&] {
    const std::shared_ptr<Builder> held = Handles<Builder>::all().find(builder, "builder");
    const std::lock_guard lock(held->mutex);
    work(held->recorder);
  });
}

template <typename Make>
tape_status make_value(tape_builder builder, tape_value* value, Make&& make) {
  clear(value);
  return on_builder(builder, [&](Recorder& recorder) {
    required(value, "value");
    *value = make(recorder);
  });
}

void emit(const Tape& tape, tape_writer writer, void* context) {
  validate(tape);
  encode_tape(tape, [&](std::span<const std::byte> piece) {
    if (required(writer, "writer")(context, piece.data(), piece.size()) != 0) {
      fail(ErrorCode::Cancelled, "the writer stopped the call");
    }
  });
}

}  // namespace

const char* tape_compiler_last_error() { return last_message.data(); }

tape_status tape_compile(const char* path, const tape_compile_options* options, tape_writer writer,
                         void* context) {
  return guarded([&] {
    const Source source = source_from(required(path, "path"), options);
    emit(compiler::compile(source.model, source.options), writer, context);
  });
}

tape_status tape_aten_ops(tape_writer writer, void* context) {
  return guarded([&] {
    const std::string text = compiler::aten_signatures();
    if (required(writer, "writer")(context, text.data(), text.size()) != 0) {
      fail(ErrorCode::Cancelled, "the writer stopped the call");
    }
  });
}

tape_status tape_builder_create(tape_builder* builder) {
  clear(builder);
  return guarded([&] {
    required(builder, "builder");
    *builder = Handles<Builder>::all().add<tape_builder>(std::make_shared<Builder>());
  });
}

tape_status tape_builder_destroy(tape_builder builder) {
  return on_builder(builder, [&](Recorder& /*recorder*/) { Handles<Builder>::all().erase(builder); });
}

tape_status tape_builder_integer(tape_builder builder, int64_t integer, tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) { return recorder.add({Size(integer)}); });
}

tape_status tape_builder_real(tape_builder builder, double real, tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) { return recorder.add({real}); });
}

tape_status tape_builder_string(tape_builder builder, const char* text, tape_value* value) {
  return make_value(builder, value,
                    [&](Recorder& recorder) { return recorder.add({std::string(required(text, "text"))}); });
}

tape_status tape_builder_data(tape_builder builder, tape_dtype dtype, size_t rank, const int64_t* shape,
                              const void* data, size_t bytes, tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) {
    HostTensor tensor(dtype_from(dtype), shape_from(shape, rank), {nullptr, bytes_at(data, bytes)});
    // This takes a copy, since the caller's bytes do not last.
    tensor.mutable_bytes();
    return recorder.add_data(std::move(tensor));
  });
}

tape_status tape_builder_dimension(tape_builder builder, const char* name, int64_t lower, int64_t upper,
                                   tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) {
    return recorder.add_symbol({required(name, "name"), lower, upper});
  });
}

tape_status tape_builder_apply(tape_builder builder, const char* operation, const tape_value* operands,
                               const char* const* keywords, size_t count, tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) {
    const std::span<const tape_value> ids = items_of(operands, count, "operands");
    std::vector<std::string> names;
    for (const char* keyword : items_of(keywords, keywords == nullptr ? 0 : count, "keywords")) {
      names.emplace_back(keyword == nullptr ? "" : keyword);
    }
    return recorder.apply(required(operation, "operation"), {ids.begin(), ids.end()}, names);
  });
}

tape_status tape_builder_describe(tape_builder builder, tape_value value, const char** text) {
  clear(text);
  return on_builder(builder, [&](Recorder& recorder) {
    thread_local std::string description;
    description = to_string(recorder.object(value));
    *required(text, "text") = description.c_str();
  });
}

tape_status tape_builder_name(tape_builder builder, const char* name, tape_value value) {
  return on_builder(builder, [&](Recorder& recorder) { recorder.name(required(name, "name"), value); });
}

tape_status tape_builder_begin_function(tape_builder builder, const char* name) {
  return on_builder(builder, [&](Recorder& recorder) { recorder.begin_function(required(name, "name")); });
}

tape_status tape_builder_input(tape_builder builder, const char* name, tape_dtype dtype, tape_value shape,
                               tape_value* value) {
  return make_value(builder, value, [&](Recorder& recorder) {
    return recorder.input(required(name, "name"), dtype_from(dtype), shape);
  });
}

tape_status tape_builder_output(tape_builder builder, const char* name, tape_value value) {
  return on_builder(builder, [&](Recorder& recorder) { recorder.output(required(name, "name"), value); });
}

tape_status tape_builder_end_function(tape_builder builder) {
  return on_builder(builder, [&](Recorder& recorder) { recorder.end_function(); });
}

tape_status tape_builder_compile(tape_builder builder, tape_writer writer, void* context) {
  return on_builder(builder,
                    [&](Recorder& recorder) { emit(compiler::compile(recorder.model()), writer, context); });
}

#include "vm/running/recording.h"

#include "schema/tape_file.h"

namespace tape {
namespace {

constexpr const char* kTapeTensor = "$tape";
constexpr const char* kFunctionKey = "tape.call";

}  // namespace

RecordedCall record_call(Engine& engine, Program& program, FunctionId function) {
  program.symbols_now(function);
  RecordedCall call{program.tape_to_reload(), program.tape().functions[function].name,
                    program.read_persistent()};
  for (const BufferId id : call.tape.functions[function].inputs) {
    call.tensors.emplace(call.tape.buffers[id].name, engine.store().read(call.tape.buffers[id].name));
  }
  return call;
}

void write_call(const std::string& path, const RecordedCall& call) {
  TensorArchive archive{call.tensors, {{kFunctionKey, call.function}}};
  const SharedBytes tape = encode_tape(call.tape);
  archive.tensors.insert_or_assign(kTapeTensor, HostTensor(DType::U8, {std::ssize(tape.bytes)}, tape));
  write_file(path, [&](const ByteSink& sink) { encode_safetensors(archive, sink); });
}

std::optional<RecordedCall> call_in(TensorArchive archive) {
  if (!archive.metadata.contains(kFunctionKey) || !archive.tensors.contains(kTapeTensor)) {
    return std::nullopt;
  }
  const auto held = std::make_shared<const HostTensor>(archive.tensors.extract(kTapeTensor).mapped());
  return RecordedCall{decode_tape({held, held->bytes()}), archive.metadata.at(kFunctionKey),
                      std::move(archive.tensors)};
}

}  // namespace tape

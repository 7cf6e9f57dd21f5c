#include "verify/subject.h"

#include <utility>

#include "compiler/quantised/quantize_model.h"
#include "schema/tape_file.h"
#include "vm/validation/validator.h"

namespace tape {

Subject Subject::read(const std::string& path, const std::function<Source()>& trace) {
  const SharedBytes file = read_file(path);
  Subject subject;
  if (path.ends_with(".tape") || looks_like_tape(file.bytes)) {
    subject.tape = read_tape(path);
  } else if (path.ends_with(".safetensors") || (looks_like_safetensors(file.bytes) && file.text()[7] == 0)) {
    std::optional<RecordedCall> call = with_context(path, [&] { return call_in(decode_safetensors(file)); });
    if (!call) {
      fail(ErrorCode::BadInput, "{} holds tensors, and is not a recorded call", path);
    }
    subject = {std::move(call->tape), {}, call->function, std::move(call->tensors)};
  } else {
    auto& [model, options] = subject.source.emplace(trace());
    if (!options.quantize.empty()) {
      subject.in_floats = compiler::compile(model, {.fuse = options.fuse});
    }
    // The reference must compute with the same packed weights.
    model = compiler::quantize_model(std::move(model), std::exchange(options.quantize, {}), options.weights);
    subject.tape = compiler::compile(model, options);
  }
  with_context(path, [&] { validate(subject.tape); });
  return subject;
}

std::vector<FunctionId> Subject::functions(const std::string& name, bool all) const {
  return name.empty() && function.empty() && all
             ? tape.exported_functions()
             : std::vector{tape.function_named(name.empty() ? function : name)};
}

VerifyRequest Subject::completed(VerifyRequest request, FunctionId id) const {
  request.function = id;
  request.source = source ? &*source : nullptr;
  request.inputs.insert(tensors.begin(), tensors.end());
  request.weights.insert(tensors.begin(), tensors.end());
  return request;
}

}  // namespace tape

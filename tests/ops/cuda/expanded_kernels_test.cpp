// The VM writes some kernels only as it prepares a function: those that decode packed weights, and those of
// fp8. They must compile for CUDA, as must the fallbacks of the ops for which it has no kernel.
#include "compiler/frontends/front_end.h"
#include "tests/ops/cuda/gpu_planning.h"
#include "vm/planning/symbols.h"
#include "vm/running/expansion.h"

namespace tape::test {
namespace {

void add_expanded_sources(const Tape& tape, std::string_view function, std::int64_t size,
                          std::vector<std::string>& sources) {
  const Engine engine(open_back_end("cpu"));
  const Planning planning("sm_90", true);
  const SymbolValues symbols = choose_symbols(tape, {}, size);
  cuda::AbsentGpu gpu(planning.target, true, false);
  const auto stays = [&](const Composite& each) { return gpu.supports(each, {tape.buffers, symbols, {}}); };
  const Expansion expansion =
      expand(engine, tape, tape.function_named(function), symbols, {stays, std::identity()});
  Tape expanded;
  expanded.buffers = expansion.buffers;
  add_sources(plan_of(expansion.commands, expanded, symbols, planning), sources);
}

Tape small_model(const std::string& name, const std::string& quantize) {
  const compiler::SourceOptions options{.settings = {{"num_hidden_layers", "1"}, {"precision", "bf16"}}};
  return compiler::compile(compiler::trace_file(model_path(name), options), {.quantize = quantize});
}

TEST(CudaKernels, ThoseOfQuantisedModelsCompile) {
  std::vector<std::string> sources;
  const Tape tape = small_model("llama.tl", "int4,*.q_proj.*=fp8,*.o_proj.*=int8");
  add_expanded_sources(tape, "decode", 1, sources);
  add_expanded_sources(tape, "prefill", 24, sources);
  expect_compiles(sources);
}

TEST(CudaKernels, ThoseOfPagedAndCappedAttentionCompile) {
  std::vector<std::string> sources;
  const Tape served = small_model("serve.tl", "");
  for (const char* function : {"serve_forward", "serve_sample", "serve_copy_page"}) {
    add_expanded_sources(served, function, 64, sources);
  }
  add_expanded_sources(small_model("gemma.tl", ""), "decode", 1, sources);
  expect_compiles(sources);
}

TEST(CudaKernels, ThoseOfFloat8AndFourierTransformsCompile) {
  std::vector<std::string> sources;
  add_expanded_sources(compile_source(R"(
    import fft
    export fn f(x: f8e4m3[3, 12]) -> (y, z) { y, z = tensor(f32(x) * 2, f8e5m2), fft.rfft(f32(x)) })"),
                       "f", 1, sources);
  expect_compiles(sources);
}

}  // namespace
}  // namespace tape::test

#include "ops/cuda/kernels/wgmma.h"

#include <map>
#include <numeric>

#include "base/error.h"

namespace tape::cuda {
namespace {

std::string text_of(const WgmmaForm& form) {
  std::vector<int> sums(form.columns / 2);
  std::iota(sums.begin(), sums.end(), 0);
  const std::string_view type = form.type == DType::F32 ? "tf32"
                                : is_float8(form.type)  ? "e4m3"
                                                        : name_of(form.type);
  const std::size_t right = sums.size();
  const std::string left = form.left_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", right + 2,
                                                                right + 3, right + 4, right + 5)
                                                  : fmt::format("%{}", right + 2);
  // Only 16-bit operands in shared memory have a flag for being transposed.
  const std::string flags = bytes_of(form.type) != 2
                                ? ""
                                : fmt::format("{}, {:d}", form.left_in_registers ? "" : ", 0", form.n_major);
  return fmt::format(
      "template <int Adds = 1>\nTAPE_INLINE void multiply(f32 (&sums)[{0}], {1}, u64 right) {{\n"
      R"(  asm volatile("wgmma.mma_async.sync.aligned.m64n{2}k{3}.f32.{4}.{4} {{{5}}}, {6}, %{0}, %{7}, 1, 1{8};")"
      R"( : {9} : "l"(right), "n"(Adds), {10});)"
      "\n}}\n",
      right, form.left_in_registers ? "const u32 (&left)[4]" : "u64 left", form.columns,
      32 / bytes_of(form.type), type, join(sums, ", ", [](int sum) { return fmt::format("%{}", sum); }), left,
      right + 1, flags, join(sums, ", ", [](int sum) { return fmt::format("\"+f\"(sums[{}])", sum); }),
      form.left_in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))");
}

}  // namespace

const std::string& wgmma_source(const WgmmaForm& form) {
  thread_local std::map<WgmmaForm, std::string> texts;
  std::string& text = texts[form];
  if (text.empty()) {
    text = text_of(form);
  }
  return text;
}

}  // namespace tape::cuda

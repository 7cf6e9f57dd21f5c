#include "ops/cuda/kernels/part_launcher.h"

#include <algorithm>

#include "ops/cuda/kernels/kernel_launcher.h"
#include "ops/cuda/runtime/cuda_dialect.h"

namespace tape::cuda {
namespace {

/// A kernel's arguments are the first block of each part, and then for each part a header and its own words.
/// The header is its count of groups, and whether its early reads are settled.
constexpr std::size_t kHeaderWords = 2;
constexpr std::size_t kMostWords = 500;
/// More would take long to compile.
constexpr std::size_t kMostSources = 8;
constexpr Bytes kMostDeclaredShared = 16 << 10;
constexpr std::int64_t kMostBlocks = 1 << 30;

/// `words` are the kernel's arguments, and the part's own start at `first`.
void describe(const TensorMap& map, std::span<std::uint64_t> words, std::size_t first) {
  constexpr std::array<std::uint32_t, 2> kSteps = {1, 1};
  CUtensorMap description{};
  check(
      driver().cuTensorMapEncodeTiled(
          &description, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, as_pointer(words[first + map.address]),
          map.extents.data(), &map.line_bytes, map.box.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a matrix to the copy engine");
  std::ranges::copy(description.opaque, words.subspan((first + map.address + 8) / 8 * 8).begin());
}

}  // namespace

int PartLauncher::most(int Part::*field) const {
  return (*std::ranges::max_element(parts_, {}, field)).*field;
}

Bytes PartLauncher::shared() const { return std::ranges::max_element(parts_, {}, &Part::shared)->shared; }

bool PartLauncher::has_room_for(const Part& part, const Target& target) const {
  std::size_t words = 1 + kHeaderWords + part.words.size();
  std::size_t sources = 1;
  std::int64_t groups = part.groups;
  Bytes declared = part.declared_shared;
  bool alike = true;
  const std::string* last = &part.source;
  for (const Part& other : parts_) {
    words += 1 + kHeaderWords + other.words.size();
    groups += other.groups;
    alike = alike && other.shared == part.shared && other.cluster == part.cluster &&
            other.residents == part.residents && other.maps.empty() == part.maps.empty() &&
            (part.shared == 0 || other.threads == part.threads);
    if (other.source != *last && other.source != part.source) {
      ++sources;
      declared += other.declared_shared;
    }
    last = &other.source;
  }
  const int cluster = most(&Part::cluster);
  // Each block takes the registers and shared memory of the greediest part, which is harmless in one wave.
  const bool one_wave = groups <= std::int64_t{2} * target.limits.multiprocessors &&
                        std::max(part.threads, most(&Part::threads)) <= 256;
  return words <= kMostWords && sources <= kMostSources && declared <= kMostDeclaredShared &&
         groups <= kMostBlocks && (alike || one_wave) &&
         (cluster == 1 || part.cluster == 1 || cluster == part.cluster);
}

void PartLauncher::add(Part part) {
  const auto same = std::ranges::find(parts_.rbegin(), parts_.rend(), part.source, &Part::source);
  parts_.insert(same == parts_.rend() ? parts_.end() : same.base(), std::move(part));
}

void PartLauncher::overlap(const std::function<bool(BufferId)>& is_settled) {
  overlaps_ = true;
  for (const Part& part : parts_) {
    settled_.push_back(std::ranges::all_of(part.early_reads, is_settled));
  }
}

std::vector<std::string> PartLauncher::take_sources() {
  std::string source;
  std::string cases;
  std::size_t word = parts_.size();
  for (std::size_t first = 0, end = 0; first < parts_.size(); first = end) {
    const Part& part = parts_[first];
    while (end < parts_.size() && parts_[end].source == part.source) {
      ++end;
    }
    const std::size_t stride = kHeaderWords + part.words.size();
    source += fmt::format("namespace part{} {{\n{}}}\n", first, part.source);
    cases += fmt::format(
        "  if ({0}) {{\n"
        "    i32 member = 0;\n"
        "    for (i32 later = 1; later < {1}; ++later) member += block >= (i32)all.words[{2} + later];\n"
        "    const u64* own = all.words + {3} + member * {4};\n"
        "    const i32 group = block - (i32)all.words[{2} + member];\n"
        "    if (group < (i32)own[0] && threadIdx.x < {5}) part{2}::run(own + {6}, group, own[1] != 0);\n"
        "    return;\n  }}\n",
        end == parts_.size() ? "true" : fmt::format("block < (i32)all.words[{}]", end), end - first, first,
        word, stride, part.threads, kHeaderWords);
    word += (end - first) * stride;
  }
  source += fmt::format(
      "struct alignas({}) Arguments {{ u64 words[{}]; }};\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ Arguments all) {{\n"
      "  const i32 block = blockIdx.x;\n{}}}\n",
      parts_[0].maps.empty() ? 8 : 64, word, most(&Part::threads),
      std::ranges::min_element(parts_, {}, &Part::residents)->residents, kEntryName, cases);
  std::ranges::for_each(parts_, [](Part& part) { part.source = std::string(); });
  return {source};
}

void PartLauncher::use_functions(std::span<const CUfunction> functions) {
  function_ = functions[0];
  if (shared() > 0) {
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(shared())),
          "give a kernel its shared memory");
  }
}

void PartLauncher::bind(const Bindings& bindings, Placement workspace) {
  const int cluster = most(&Part::cluster);
  words_.assign(parts_.size(), 0);
  blocks_ = 0;
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    words_[index] = blocks_;
    blocks_ += divide_rounding_up(part.groups, cluster) * cluster;
    words_.push_back(part.groups);
    words_.push_back(!overlaps_ || settled_[index] ? 1 : 0);
    for (const Word& word : part.words) {
      words_.push_back(argument_for(word.kind, word.value, bindings, workspace) + word.offset);
    }
    for (const TensorMap& map : part.maps) {
      describe(map, words_, words_.size() - part.words.size());
    }
  }
  // The arguments' alignment may round their size up.
  words_.resize(words_.size() + 7);
}

void PartLauncher::launch(CUstream stream, bool overlaps) {
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{static_cast<unsigned>(blocks_),
                        1,
                        1,
                        static_cast<unsigned>(most(&Part::threads)),
                        1,
                        1,
                        static_cast<unsigned>(shared()),
                        stream,
                        attributes.data(),
                        0};
  if (overlaps) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (const auto cluster = static_cast<unsigned>(most(&Part::cluster)); cluster > 1) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value.clusterDim = {cluster, 1, 1};
  }
  void* arguments = words_.data();
  check(driver().cuLaunchKernelEx(&config, function_, &arguments, nullptr), "launch a kernel");
}

}  // namespace tape::cuda

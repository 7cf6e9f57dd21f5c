// Plans segment_sum.cuh.
#include "ops/cuda/kernels/sort/sort.h"
#include "ops/definitions/composites/scatter_add.h"

namespace tape::cuda {

Proposal propose_segment_sum(const Request& request) {
  constexpr std::int64_t kPieceBits = 5;
  const Composite* composite = request.composite(kScatterAdd);
  if (composite == nullptr) {
    return Declined();
  }
  const std::vector<View>& inputs = composite->inputs;
  const View& output = composite->outputs[0];
  const std::int64_t batch = request.value(output.shape[0]);
  const std::int64_t places = request.value(output.shape[1]);
  const std::int64_t columns = request.value(output.shape[2]);
  SortRows indices = SortRows::of_elements(request, inputs[1], false);
  const std::int64_t count = indices.length;
  if (auto unmet = indices.objection()
                       ? indices.objection()
                       : first_unmet({{batch * places * columns > 0, "it has no elements"},
                                      {places < std::int64_t{1} << 31, "it has 2^31 places or more"}})) {
    return *unmet;
  }
  PassList passes(request);
  indices.keys = "IndexKeys";
  indices.parameter = places;
  indices.key_bits = std::bit_width(static_cast<std::uint64_t>(places));
  indices.values = passes.reserve(4 * indices.rows * count);
  indices.order = passes.reserve(4 * indices.rows * count);
  add_sort(indices, passes);

  // A further level is worth its launch only if it could shorten a sum by several pieces.
  std::int64_t levels = 0;
  std::int64_t pieces = 0;
  while (count >> (levels + 1) * kPieceBits >= 2) {
    pieces += count >> ++levels * kPieceBits;
  }
  const DType type = request.type_of(output);
  const WorkspaceOffset starts = passes.reserve(4 * indices.rows * (places + 1));
  const WorkspaceOffset piece_sums =
      passes.reserve(std::max<Bytes>(bytes_of(type), 4) * batch * pieces * columns);
  const PassArgument base = inputs.size() == 3 ? PassArgument(inputs[2]) : PassArgument();
  const auto add = [&](const std::string& function, std::int64_t level, std::int64_t threads) {
    passes.add({{"segment_sum.cuh"},
                function,
                {inputs[0], base, output, indices.values, indices.order, starts, piece_sums, batch,
                 indices.rows, count, places, columns, pieces, level},
                divide_rounding_up(threads, kPassThreads),
                kPassThreads});
  };
  const int width =
      access_width(request, std::array{inputs[0], inputs.size() == 3 ? inputs[2] : output, output}, columns);
  const std::string settings = fmt::format("<{}, {}>", name_of(type), width);
  add("find_segments", 0, indices.rows * (places + 1));
  for (std::int64_t level = 1; level <= levels; ++level) {
    add("sum_pieces" + settings, level, batch * (count >> level * kPieceBits) * columns / width);
  }
  add("sum_segments" + settings, levels, batch * places * columns / width);
  return passes.finish();
}

}  // namespace tape::cuda

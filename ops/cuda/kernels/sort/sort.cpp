#include "ops/cuda/kernels/sort/sort.h"

#include <algorithm>

#include "ops/definitions/composites/sort.h"

namespace tape::cuda {
namespace {

constexpr std::int64_t kRadixDigits = 256;

std::int64_t radix_passes(const SortRows& rows) { return divide_rounding_up(rows.key_bits, 8); }

Pass bitonic_sort(const SortRows& rows, const Gpu& gpu) {
  const std::int64_t padded = power_of_two_above(rows.length);
  // Few rows are done sooner with more threads, and many with fewer exchanges.
  const bool fills_gpu = rows.rows * padded >= std::int64_t{1024} * gpu.multiprocessors;
  const std::int64_t items = std::min(padded, fills_gpu ? 8 : std::max<std::int64_t>(2, padded / 256));
  const std::int64_t team = padded / items;
  const std::int64_t threads = std::max<std::int64_t>(team, 128);
  return rows.pass({"bitonic_sort.cuh"}, "sort_short_rows", fmt::format(", {}, {}, {}", threads, team, items),
                   {}, divide_rounding_up(rows.rows * team, threads), threads);
}

/// The keys of a block's row take up to 32 KB of shared memory.
std::int64_t longest_block_row(const SortRows& rows) { return (32 << 10) / rows.key_bytes(); }

Pass block_radix_sort(const SortRows& rows) {
  const std::int64_t threads = rows.length <= longest_block_row(rows) / 2 ? 256 : 512;
  const std::int64_t items = divide_rounding_up(rows.length, 2 * threads) * 2;
  Pass pass = rows.pass({"radix_sort.cuh"}, "sort_rows_in_blocks", fmt::format(", {}, {}", threads, items),
                        {radix_passes(rows)}, rows.rows, threads);
  pass.residents = 2;
  return pass;
}

void add_onesweep(const SortRows& rows, PassList& passes) {
  const std::int64_t multiprocessors = passes.request().target.gpu.multiprocessors;
  const std::int64_t count = rows.rows * rows.length;
  // 512 threads of 12 keys were the fastest of six shapes on an H200. Smaller tiles give a small sort enough
  // blocks.
  const bool is_large = count >= 8192 * multiprocessors;
  const std::int64_t threads = is_large ? 512 : 256;
  const std::int64_t items = is_large ? 48 / rows.key_bytes() : 8;
  const std::int64_t tiles = divide_rounding_up(rows.length, threads * items);
  const std::int64_t digits = radix_passes(rows);
  const WorkspaceOffset counts = passes.reserve_zeroed(4 * rows.rows * digits * kRadixDigits);
  const WorkspaceOffset look_back = passes.reserve(2 * 4 * rows.rows * tiles * kRadixDigits);
  // Each pass but the last writes keys and positions, to one of two pairs of buffers in turn.
  std::array<WorkspaceOffset, 4> between{};
  for (std::int64_t half = 0; half < std::min<std::int64_t>(digits - 1, 2); ++half) {
    between[2 * half] = passes.reserve(count * rows.key_bytes());
    between[2 * half + 1] = passes.reserve(count * 4);
  }
  const auto add = [&](std::string_view function, const std::string& flags, std::int64_t digit,
                       std::int64_t blocks_in_row) {
    const std::int64_t to = digit % 2 * 2;
    Pass pass = rows.pass({"radix_sort.cuh"}, function, fmt::format(", {}, {}{}", threads, items, flags),
                          {digits, digit, tiles, counts, look_back, between[2 - to], between[3 - to],
                           between[to], between[to + 1]},
                          rows.rows * blocks_in_row, threads);
    pass.residents = 2;
    passes.add(pass);
  };
  add("count_digits", "", 0, std::min(tiles, divide_rounding_up(4 * multiprocessors, rows.rows)));
  for (std::int64_t digit = 0; digit < digits; ++digit) {
    add("radix_pass", fmt::format(", {}, {}", digit == 0, digit == digits - 1), digit, tiles);
  }
}

}  // namespace

SortRows SortRows::of_elements(const Request& request, const View& input, bool descending) {
  const DType type = request.type_of(input);
  const std::int64_t length = request.value(input.shape.back());
  return {.input = input,
          .values = {},
          .order = {},
          .places = {},
          .rows = request.value(product_of(std::span(input.shape).first(input.shape.size() - 1))),
          .length = length,
          .kept = length,
          .parameter = descending ? 1 : 0,
          .keys = fmt::format("ElementKeys<{}>", stored_name(type)),
          .key_bits = 8 * bytes_of(type)};
}

Pass SortRows::pass(std::vector<std::string_view> files, std::string_view function,
                    const std::string& settings, std::vector<PassArgument> arguments, std::int64_t blocks,
                    std::int64_t threads) const {
  files.insert(files.begin(), {"block_scan.cuh", "sort_keys.cuh"});
  arguments.insert(arguments.begin(), {input, values, order, places, rows, length, kept, parameter});
  return {std::move(files), fmt::format("{}<{}{}>", function, keys, settings), std::move(arguments), blocks,
          static_cast<int>(threads)};
}

std::optional<Declined> SortRows::objection() const {
  return first_unmet({{rows > 0 && kept > 0, "it has no elements"},
                      {length <= kLongestSortedRow, "a row has about 2^30 elements, or more"}});
}

OrDeclined<SortRows> rows_to_sort(const Request& request, bool takes_sort) {
  const Composite* composite =
      takes_sort && request.composite(kSort) != nullptr ? request.composite(kSort) : request.composite(kTopK);
  if (composite == nullptr) {
    return Declined();
  }
  SortRows rows =
      SortRows::of_elements(request, composite->inputs[0], SortSettings::of(*composite).descending);
  rows.order = composite->outputs[0];
  rows.values = composite->outputs.size() == 2 ? PassArgument(composite->outputs[1]) : PassArgument();
  rows.kept = request.value(composite->outputs[0].shape.back());
  if (auto objection = rows.objection()) {
    return *objection;
  }
  return rows;
}

void add_sort(const SortRows& rows, PassList& passes) {
  // On an H200, four radix passes overtake the network between 512 and 1,024 elements.
  if (rows.length <= (radix_passes(rows) > 4 ? 1024 : 512)) {
    passes.add(bitonic_sort(rows, passes.request().target.gpu));
  } else if (rows.length <= longest_block_row(rows)) {
    passes.add(block_radix_sort(rows));
  } else {
    add_onesweep(rows, passes);
  }
}

/// It also takes any top_k, of which it writes only the first k.
Proposal propose_sort(const Request& request) {
  const OrDeclined<SortRows> rows = rows_to_sort(request, true);
  if (!rows) {
    return rows.declined();
  }
  PassList passes(request);
  add_sort(*rows, passes);
  return passes.finish();
}

}  // namespace tape::cuda

#include "base/quantised/gguf_blocks.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/quantised/packing.h"

namespace tape {
namespace {

using BlockBytes = const std::uint8_t*;

float half_at(BlockBytes bytes) {
  return static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8U)));
}

/// `count` items of `bits` each from runs of `run` bytes. A run holds its items' low bits first: one item in
/// each byte, and then the next `run` items above those.
template <typename Take>
void for_each_field(BlockBytes bytes, unsigned bits, int run, int count, const Take& take) {
  for (int item = 0; item < count; bytes += run) {
    for (unsigned shift = 0; shift < 8; shift += bits) {
      for (int place = 0; place < run; ++place) {
        take(item++, (bytes[place] >> shift) & ((1U << bits) - 1));
      }
    }
  }
}

void read_codes(BlockBytes low, int run, int count, std::uint8_t* codes) {
  for_each_field(low, 4, run, count, [&](int item, unsigned bits) { codes[item] = bits; });
}

void add_high_bits(BlockBytes high, unsigned width, int run, int count, std::uint8_t* codes) {
  for_each_field(high, width, run, count, [&](int item, unsigned bits) { codes[item] |= bits << 4U; });
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, [a minimum], [the fifth bits], the codes.
template <int Bits, bool HasMinimum>
void read_small_block(BlockBytes bytes, std::int64_t block, QuantizedRow& row) {
  row.scales[block] = half_at(bytes);
  if (HasMinimum) {
    row.minimums[block] = half_at(bytes + 2);
  }
  bytes += HasMinimum ? 4 : 2;
  read_codes(bytes + (Bits == 5 ? 4 : 0), 16, 32, &row.codes[32 * block]);
  add_high_bits(bytes, 1, 1, Bits == 5 ? 32 : 0, &row.codes[32 * block]);
}

void read_q8_block(BlockBytes bytes, std::int64_t block, QuantizedRow& row) {
  row.scales[block] = half_at(bytes);
  std::transform(bytes + 2, bytes + 34, &row.codes[32 * block], [](unsigned code) { return code ^ 0x80U; });
}

/// Q4_K and Q5_K: a scale, a negated minimum, sixteen factors of 6 bits, [the fifth bits], the codes.
template <int Bits>
void read_k_block(BlockBytes bytes, std::int64_t block, QuantizedRow& row) {
  row.scales[block] = half_at(bytes);
  row.minimums[block] = -half_at(bytes + 2);
  // The first four factors of each kind have a byte each, whose top bits belong to the last four.
  const auto read_factors = [&](BlockBytes first, unsigned shift, std::int8_t* factors) {
    for (int item = 0; item < 4; ++item) {
      factors[item] = static_cast<std::int8_t>(first[item] & 0x3fU);
      factors[item + 4] =
          static_cast<std::int8_t>(((bytes[12 + item] >> shift) & 0xfU) | (first[item] >> 6U) << 4U);
    }
  };
  read_factors(bytes + 4, 0, &row.scale_factors[8 * block]);
  read_factors(bytes + 8, 4, &row.minimum_factors[8 * block]);
  read_codes(bytes + (Bits == 5 ? 48 : 16), 32, 256, &row.codes[256 * block]);
  add_high_bits(bytes + 16, 1, 32, Bits == 5 ? 256 : 0, &row.codes[256 * block]);
}

void read_q6_block(BlockBytes bytes, std::int64_t block, QuantizedRow& row) {
  read_codes(bytes, 64, 256, &row.codes[256 * block]);
  add_high_bits(bytes + 128, 2, 32, 256, &row.codes[256 * block]);
  std::memcpy(&row.scale_factors[16 * block], bytes + 192, 16);
  row.scales[block] = half_at(bytes + 208);
}

struct BlockType {
  Bytes bytes;
  /// Its group is the block.
  WeightEncoding encoding;
  void (*read)(BlockBytes bytes, std::int64_t block, QuantizedRow& row);
};

const std::map<std::string_view, BlockType>& block_types() {
  static const std::map<std::string_view, BlockType> kTypes = {
      {"Q4_0", {18, {.bits = 4}, read_small_block<4, false>}},
      {"Q4_1", {20, {.bits = 4, .minimums = true}, read_small_block<4, true>}},
      {"Q5_0", {22, {.bits = 5}, read_small_block<5, false>}},
      {"Q5_1", {24, {.bits = 5, .minimums = true}, read_small_block<5, true>}},
      {"Q8_0", {34, {.bits = 8}, read_q8_block}},
      {"Q4_K", {144, {.bits = 4, .group = 256, .subgroup = 32, .minimums = true}, read_k_block<4>}},
      {"Q5_K", {176, {.bits = 5, .group = 256, .subgroup = 32, .minimums = true}, read_k_block<5>}},
      {"Q6_K", {210, {.bits = 6, .group = 256, .subgroup = 16}, read_q6_block}}};
  return kTypes;
}

const std::map<std::string_view, DType>& plain_types() {
  static const std::map<std::string_view, DType> kTypes = {
      {"F64", DType::F64}, {"F32", DType::F32}, {"F16", DType::F16}, {"BF16", DType::BF16},
      {"I8", DType::I8},   {"I16", DType::I16}, {"I32", DType::I32}, {"I64", DType::I64}};
  return kTypes;
}

std::string ggml_type_name(std::uint32_t type) {
  static const std::map<std::uint32_t, const char*> kNames = {
      {0, "F32"},     {1, "F16"},    {2, "Q4_0"},     {3, "Q4_1"},    {6, "Q5_0"},     {7, "Q5_1"},
      {8, "Q8_0"},    {9, "Q8_1"},   {10, "Q2_K"},    {11, "Q3_K"},   {12, "Q4_K"},    {13, "Q5_K"},
      {14, "Q6_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
      {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"}, {24, "I8"},      {25, "I16"},
      {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},  {30, "BF16"},    {34, "TQ1_0"},
      {35, "TQ2_0"},  {39, "MXFP4"}, {40, "NVFP4"},   {41, "Q1_0"}};
  return kNames.contains(type) ? kNames.at(type) : fmt::format("number {}", type);
}

SharedBytes leading_bytes(const GgufTensor& stored, std::int64_t items, Bytes each) {
  if (items > std::ssize(stored.data.bytes) / each) {
    fail(ErrorCode::BadInput,
         "the file is cut off or damaged: it has only {} bytes for this {} tensor of shape {}",
         stored.data.bytes.size(), ggml_type_name(stored.type), to_string(stored.shape));
  }
  return {stored.data.owner, stored.data.bytes.first(items * each)};
}

HostTensor plain_tensor(const GgufTensor& stored, DType type, const RowOrder& order) {
  HostTensor tensor(type, stored.shape, leading_bytes(stored, count_of(stored.shape), bytes_of(type)));
  if (!order || tensor.count() == 0) {
    return tensor;
  }
  HostTensor ordered(type, stored.shape);
  const std::size_t row_bytes = tensor.bytes().size() / stored.shape[0];
  for (std::int64_t row = 0; row < stored.shape[0]; ++row) {
    std::memcpy(&ordered.mutable_bytes()[row * row_bytes], &tensor.bytes()[order(row) * row_bytes],
                row_bytes);
  }
  return ordered;
}

HostTensor block_tensor(const GgufTensor& stored, const BlockType& type, const RowOrder& order) {
  WeightEncoding encoding = type.encoding;
  encoding.columns = stored.shape.empty() ? 0 : stored.shape.back();
  if (encoding.columns == 0 || encoding.columns % encoding.group != 0) {
    fail(ErrorCode::BadInput, "the file is damaged: the shape {} is not of whole blocks of {}",
         to_string(stored.shape), encoding.group);
  }
  encoding.rows = count_of(stored.shape) / encoding.columns;
  const std::int64_t blocks = encoding.columns / encoding.group;
  const auto* bytes =
      reinterpret_cast<BlockBytes>(leading_bytes(stored, encoding.rows * blocks, type.bytes).bytes.data());
  const bool is_matrix = stored.shape.size() == 2;
  HostTensor packed = pack_rows(encoding, [&](std::int64_t number, QuantizedRow& row) {
    const std::int64_t first = (order && is_matrix ? order(number) : number) * blocks;
    for (std::int64_t block = 0; block < blocks; ++block) {
      type.read(bytes + (first + block) * type.bytes, block, row);
    }
  });
  if (is_matrix) {
    return packed;
  }
  const auto floats = std::make_shared<const HostTensor>(dequantize(packed, encoding));
  return plain_tensor({0, stored.shape, {floats, floats->bytes()}}, DType::F32, order);
}

}  // namespace

HostTensor tensor_from_gguf(const GgufTensor& stored, const RowOrder& order) {
  const std::string name = ggml_type_name(stored.type);
  if (plain_types().contains(name)) {
    return plain_tensor(stored, plain_types().at(name), order);
  }
  if (!block_types().contains(name)) {
    fail(ErrorCode::BadInput, "its GGUF type is {}, and Tape reads F32, F16, BF16, {}", name,
         join(block_types(), ", ", [](const auto& entry) { return entry.first; }));
  }
  return block_tensor(stored, block_types().at(name), order);
}

}  // namespace tape

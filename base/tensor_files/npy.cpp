#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/tensor_files/numpy.h"

namespace tape {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::string_view, kDTypeCount> kTypeCodes = {
    "f8", "f4", "f2", "bf16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1", "f8e4m3", "f8e5m2"};

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header is a Python dictionary. This gives the text from the start of one value onwards.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) {
    fail(ErrorCode::BadInput, "the .npy header has no '{}'", key);
  }
  return skip(skip(header.substr(at + key.size()), "'\" "), ": ");
}

std::string_view type_code(std::string_view header) {
  std::string_view text = field(header, "descr");
  if (text.starts_with('[')) {
    fail(ErrorCode::BadInput, "the array has named fields; save each field as an array of its own");
  }
  text = skip(text, "'\"");
  return text.substr(0, text.find_first_of("'\""));
}

DType type_of(std::string_view code) {
  const std::string_view bare = skip(code, "<>|=");
  if (bare.starts_with('O')) {
    fail(ErrorCode::BadInput, "the array holds pickled Python objects, which Tape does not load");
  }
  const auto* found = std::ranges::find(kTypeCodes, bare);
  if (found == kTypeCodes.end()) {
    fail(ErrorCode::BadInput, "the NumPy type '{}' is not a float, integer or bool that Tape has",
         code.substr(0, 20));
  }
  return static_cast<DType>(found - kTypeCodes.begin());
}

Shape shape_of(std::string_view header) {
  Shape shape;
  for (std::string_view text = skip(field(header, "shape"), "( "); !text.starts_with(')');
       text = skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) {
      fail(ErrorCode::BadInput, "the shape in the .npy header is not a tuple of numbers");
    }
    text.remove_prefix(end - text.data());
  }
  return shape;
}

HostTensor from_column_major(const HostTensor& stored) {
  const Shape& shape = stored.shape();
  HostTensor tensor(stored.type(), shape);
  std::byte* to = tensor.mutable_bytes().data();
  const Bytes width = bytes_of(stored.type());
  for (std::int64_t index = 0, count = stored.count(); index < count; ++index) {
    std::int64_t target = 0;
    for (std::int64_t rest = index; const std::int64_t dimension : shape) {
      target = target * dimension + rest % dimension;
      rest /= dimension;
    }
    std::memcpy(to + target * width, &stored.bytes()[index * width], width);
  }
  return tensor;
}

}  // namespace

HostTensor byte_swapped(HostTensor tensor) {
  const Bytes width = bytes_of(tensor.type());
  if (width > 1) {
    const std::span<std::byte> bytes = tensor.mutable_bytes();
    for (auto element = bytes.begin(); element != bytes.end(); element += width) {
      std::reverse(element, element + width);
    }
  }
  return tensor;
}

bool looks_like_npy(std::string_view file) { return file.starts_with(kMagic); }

HostTensor decode_npy(const SharedBytes& file) {
  const std::string_view text = file.text();
  if (!looks_like_npy(text) || text.size() < 12) {
    fail(ErrorCode::BadInput, "this is not a .npy file, or it is cut off");
  }
  if (text[6] < 1 || text[6] > 3) {
    fail(ErrorCode::BadInput, "the .npy format version {} is unknown", static_cast<int>(text[6]));
  }
  const std::size_t start = text[6] == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &text[8], start - 8);
  if (length > text.size() - start) {
    fail(ErrorCode::BadInput, "the file is cut off in its .npy header");
  }
  const std::string_view header = text.substr(start, length);
  const std::string_view code = type_code(header);
  const DType type = type_of(code);
  HostTensor tensor(type, shape_of(header), {file.owner, file.bytes.subspan(start + length)});
  if (code.starts_with('>')) {
    tensor = byte_swapped(std::move(tensor));
  }
  return field(header, "fortran_order").starts_with("True") ? from_column_major(tensor) : tensor;
}

void encode_npy(const HostTensor& tensor, const ByteSink& sink) {
  const bool numpy_lacks_it = tensor.type() == DType::BF16 || is_float8(tensor.type());
  const HostTensor stored = numpy_lacks_it ? tensor.converted(DType::F32) : tensor;
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   bytes_of(stored.type()) == 1 ? '|' : '<',
                                   kTypeCodes.at(static_cast<std::size_t>(stored.type())),
                                   join(stored.shape()), stored.shape().size() == 1 ? "," : "");
  constexpr std::size_t kPrefixBytes = 10;
  header.resize((kPrefixBytes + header.size() + 64) / 64 * 64 - kPrefixBytes, ' ');
  header.back() = '\n';
  const std::string prefix = {1, 0, static_cast<char>(header.size() % 256),
                              static_cast<char>(header.size() / 256)};
  sink(bytes_of(std::string(kMagic) + prefix + header));
  sink(stored.bytes());
}

}  // namespace tape

#include "base/quantised/gguf_file.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace tape {
namespace {

class GgufParser {
 public:
  explicit GgufParser(const SharedBytes& file) : file_(file), rest_(file.text()) {}

  Gguf run() {
    if (!looks_like_gguf(file_.bytes)) {
      fail(ErrorCode::BadInput, "this is not a GGUF file");
    }
    take(4);
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3) {
      fail(ErrorCode::BadInput, "its GGUF version is {}; Tape reads little-endian files of versions 2 and 3",
           version);
    }
    const auto tensors = number<std::uint64_t>();
    Gguf gguf;
    for (auto left = number<std::uint64_t>(); left > 0; --left) {
      const std::string key = text();
      gguf.metadata[key] = value(number<std::uint32_t>(), 0);
    }
    std::map<std::string, std::uint64_t> offsets;
    for (std::uint64_t left = tensors; left > 0; --left) {
      const std::string name = text();
      if (!gguf.tensors.emplace(name, with_context(quote(name), [&] { return description(); })).second) {
        fail(ErrorCode::BadInput, "two tensors are named {}", quote(name));
      }
      offsets[name] = number<std::uint64_t>();
    }
    const std::span<const std::byte> data =
        data_section(gguf.metadata.value("general.alignment", nlohmann::json(32U)));
    for (auto& [name, tensor] : gguf.tensors) {
      tensor.data = {file_.owner, data.subspan(std::min<std::uint64_t>(offsets[name], data.size()))};
    }
    limit_to_next_tensor(gguf);
    return gguf;
  }

 private:
  static constexpr std::uint32_t kText = 8;
  static constexpr std::uint32_t kArray = 9;

  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) {
      fail(ErrorCode::BadInput, "the file is cut off or damaged in its GGUF header");
    }
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <typename Number>
  Number number() {
    Number result{};
    std::memcpy(&result, take(sizeof result).begin(), sizeof result);
    return result;
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  nlohmann::json value(std::uint32_t type, int depth) {
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case kText: return text();
      case kArray: return array(depth + 1);
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: fail(ErrorCode::BadInput, "the file is damaged: its metadata has a value of type {}", type);
    }
  }

  nlohmann::json array(int depth) {
    constexpr std::uint64_t kLongestKept = 4096;
    if (depth > 8) {
      fail(ErrorCode::BadInput, "the file is damaged: its metadata nests more than 8 arrays");
    }
    const auto type = number<std::uint32_t>();
    const auto count = number<std::uint64_t>();
    nlohmann::json items =
        type != kText && count <= kLongestKept ? nlohmann::json::array() : nlohmann::json();
    for (std::uint64_t left = count; left > 0; --left) {
      nlohmann::json item = value(type, depth);
      if (items.is_array()) {
        items.push_back(std::move(item));
      }
    }
    return items;
  }

  GgufTensor description() {
    const auto rank = number<std::uint32_t>();
    if (rank > kMaxRank) {
      fail(ErrorCode::BadInput, "the file is damaged: a tensor has {} axes", rank);
    }
    Shape shape(rank);
    std::generate(shape.rbegin(), shape.rend(), [&] { return number<std::int64_t>(); });
    count_of(shape);
    return {number<std::uint32_t>(), shape, {}};
  }

  std::span<const std::byte> data_section(const nlohmann::json& alignment) const {
    if (!alignment.is_number_unsigned() || !std::has_single_bit(alignment.get<std::uint64_t>())) {
      fail(ErrorCode::BadInput, "the file is damaged: its general.alignment is not a power of two");
    }
    const std::uint64_t end = file_.bytes.size() - rest_.size();
    const std::uint64_t padding = (0 - end) % alignment.get<std::uint64_t>();
    return file_.bytes.subspan(end + std::min<std::uint64_t>(padding, rest_.size()));
  }

  /// No two tensors then share bytes, so a small file cannot unfold into a huge model.
  static void limit_to_next_tensor(Gguf& gguf) {
    std::vector<std::span<const std::byte>*> spans;
    for (auto& [name, tensor] : gguf.tensors) {
      spans.insert(spans.end(), count_of(tensor.shape) == 0 ? 0 : 1, &tensor.data.bytes);
    }
    std::ranges::stable_sort(spans, std::greater(), [](const auto* span) { return span->size(); });
    for (std::size_t next = 1; next < spans.size(); ++next) {
      *spans[next - 1] = spans[next - 1]->first(spans[next - 1]->size() - spans[next]->size());
    }
  }

  const SharedBytes& file_;
  std::string_view rest_;
};

}  // namespace

Gguf parse_gguf(const SharedBytes& file) { return GgufParser(file).run(); }

Gguf read_gguf(const std::string& path) {
  const SharedBytes file = read_file(path);
  Gguf given = with_context(path, [&] { return parse_gguf(file); });
  const nlohmann::json count = given.metadata.value("split.count", nlohmann::json());
  if (!count.is_number_unsigned() || count < 2) {
    return given;
  }
  const std::string ending = fmt::format("-of-{:05}.gguf", count.get<std::uint64_t>());
  if (!path.ends_with(ending) || path.size() < ending.size() + 5) {
    fail(ErrorCode::BadInput, "{} is one of {} parts, so its name must end like -00001{}", path, count.dump(),
         ending);
  }
  Gguf whole;
  for (std::uint64_t number = 1; number <= count; ++number) {
    const std::string name =
        fmt::format("{}{:05}{}", path.substr(0, path.size() - ending.size() - 5), number, ending);
    const SharedBytes bytes = read_file(name);
    Gguf part = with_context(name, [&] { return parse_gguf(bytes); });
    whole.metadata.update(part.metadata);
    whole.tensors.merge(part.tensors);
  }
  return whole;
}

}  // namespace tape

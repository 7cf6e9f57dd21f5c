#include "base/tensor_files/safetensors.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/tensor_files/model_folder.h"

namespace tape {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr std::array<std::string_view, kDTypeCount> kTypeNames = {"F64", "F32", "F16",  "BF16",    "I8",
                                                                  "I16", "I32", "I64",  "U8",      "U16",
                                                                  "U32", "U64", "BOOL", "F8_E4M3", "F8_E5M2"};

Shape whole_numbers(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::ranges::all_of(*list, [](const Json& item) { return item.is_number_unsigned(); })) {
    fail(ErrorCode::BadInput, "its {} is not a list of whole numbers", key);
  }
  return list->get<Shape>();
}

DType type_of(const Json& entry) {
  const auto name = entry.find("dtype");
  const std::string text = name != entry.end() && name->is_string() ? name->get<std::string>() : "";
  const auto* found = std::ranges::find(kTypeNames, text);
  if (found == kTypeNames.end()) {
    fail(ErrorCode::BadInput, "its type '{}' is not one of {}", text, join(kTypeNames));
  }
  return static_cast<DType>(found - kTypeNames.begin());
}

Json parse_object(std::string_view text, std::string_view what) {
  Json object = Json::parse(text, nullptr, false);
  if (!object.is_object()) {
    fail(ErrorCode::BadInput, "the {} is not a JSON object", what);
  }
  return object;
}

void check_coverage(std::vector<Shape> ranges, Bytes total) {
  std::ranges::sort(ranges);
  ranges.push_back({total, total});
  Bytes end = 0;
  for (const Shape& range : ranges) {
    if (range[0] != end) {
      fail(ErrorCode::BadInput, "the tensors {} at byte {} of the data",
           range[0] < end ? "overlap" : "leave a gap", end);
    }
    end = range[1];
  }
}

TensorArchive read_one(const std::string& path) {
  const SharedBytes file = read_file(path);
  return with_context(path, [&] { return decode_safetensors(file); });
}

TensorArchive read_shards(const fs::path& path) {
  const SharedBytes file = read_file(path);
  const Json index = with_context(path.string(), [&] { return parse_object(file.text(), "index"); });
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    fail(ErrorCode::BadInput, "{}: the index has no weight_map", path.string());
  }
  std::map<std::string, TensorArchive> shards;
  TensorArchive whole;
  for (const auto& [name, place] : map->items()) {
    const std::string shard = place.is_string() ? place.get<std::string>() : "";
    if (shard.empty() || fs::path(shard).has_parent_path()) {
      fail(ErrorCode::BadInput, "{}: the shard of '{}' is not a file beside the index", path.string(), name);
    }
    if (!shards.contains(shard)) {
      shards[shard] = read_one(path.parent_path() / shard);
    }
    const NamedTensors& tensors = shards[shard].tensors;
    if (!tensors.contains(name)) {
      fail(ErrorCode::BadInput, "{}: the index puts '{}' in {}, which lacks it", path.string(), name, shard);
    }
    whole.tensors.emplace(name, tensors.at(name));
  }
  return whole;
}

fs::path model_file_in(const fs::path& folder) {
  std::error_code error;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(folder / name, error)) {
      return folder / name;
    }
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".safetensors") {
      files.push_back(entry.path());
    }
  }
  if (files.size() != 1) {
    fail(ErrorCode::BadInput,
         "the folder '{}' has no model.safetensors or index, and {} other .safetensors files{}",
         folder.string(), files.size(),
         fs::exists(folder / "pytorch_model.bin", error)
             ? fmt::format("; its pytorch_model.bin is a pickle: {}", kPickleCure)
             : "");
  }
  return files[0];
}

}  // namespace

bool looks_like_safetensors(std::span<const std::byte> file) {
  return file.size() > 8 && file[7] == std::byte{0} && file[8] == std::byte{'{'};
}

TensorArchive decode_safetensors(const SharedBytes& file) {
  if (!looks_like_safetensors(file.bytes)) {
    fail(ErrorCode::BadInput, "this is not a safetensors file");
  }
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.bytes.data(), sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes || header_bytes > file.bytes.size() - 8) {
    fail(ErrorCode::BadInput, "the file is cut off or damaged: its header claims {} bytes", header_bytes);
  }
  const Json header = parse_object(file.text().substr(8, header_bytes), "safetensors header");
  const std::span<const std::byte> data = file.bytes.subspan(8 + header_bytes);
  TensorArchive archive;
  std::vector<Shape> ranges;
  for (const auto& item : header.items()) {
    const Json& entry = item.value();
    if (item.key() == kMetadataKey) {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) {
          archive.metadata[key] = value.get<std::string>();
        }
      }
      continue;
    }
    with_context(fmt::format("tensor '{}'", item.key()), [&] {
      const Shape& range = ranges.emplace_back(whole_numbers(entry, "data_offsets"));
      if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > std::ssize(data)) {
        fail(ErrorCode::BadInput,
             "the file is cut off or damaged: offsets {} do not lie in its {} bytes of data",
             to_string(range), data.size());
      }
      const SharedBytes bytes{file.owner, data.subspan(range[0], range[1] - range[0])};
      archive.tensors.emplace(item.key(), HostTensor(type_of(entry), whole_numbers(entry, "shape"), bytes));
    });
  }
  check_coverage(std::move(ranges), std::ssize(data));
  return archive;
}

void encode_safetensors(const TensorArchive& archive, const ByteSink& sink) {
  // Wider types go first, which aligns every tensor without gaps.
  std::vector<const NamedTensors::value_type*> order;
  for (const auto& entry : archive.tensors) {
    order.push_back(&entry);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return bytes_of(entry->second.type()); });
  Json header = Json::object();
  if (!archive.metadata.empty()) {
    header[std::string(kMetadataKey)] = archive.metadata;
  }
  std::size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    if (name == kMetadataKey) {
      fail(ErrorCode::BadInput, "safetensors reserves the name '{}'", name);
    }
    header[name] = {{"dtype", kTypeNames.at(static_cast<std::size_t>(tensor.type()))},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes().size()}}};
    offset += tensor.bytes().size();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    fail(ErrorCode::BadInput, "safetensors needs names in UTF-8");
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t header_bytes = text.size();
  sink(std::as_bytes(std::span(&header_bytes, 1)));
  sink(bytes_of(text));
  for (const auto* entry : order) {
    sink(entry->second.bytes());
  }
}

TensorArchive read_safetensors(const std::string& path) {
  std::error_code error;
  const fs::path file = fs::is_directory(path, error) ? model_file_in(path) : fs::path(path);
  TensorArchive archive = file.extension() == ".json" ? read_shards(file) : read_one(file);
  // As in transformers, an adapter that lies beside a model's weights is part of it.
  if (const fs::path adapter = fs::path(path) / kAdapterFile; adapter != file && fs::exists(adapter, error)) {
    archive.tensors.merge(read_one(adapter).tensors);
  }
  return archive;
}

}  // namespace tape

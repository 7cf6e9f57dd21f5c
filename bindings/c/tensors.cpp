#include "base/tensor_files/safetensors.h"
#include "bindings/c/descriptions.h"
#include "bindings/c/host.h"
#include "ops/definitions/scalar_math.h"
#include "vm/tensors/fills.h"
#include "vm/tensors/tensor_math.h"

using namespace tape;
using namespace tape::api;

namespace {

const DeviceTensor& named(Host& host, const char* name) {
  return host.engine->store().get(required(name, "name"));
}

const DeviceTensor& written(Host& host, const char* name) {
  return host.engine->store().get_for_writing(required(name, "name"));
}

void check_flags(std::uint32_t flags, std::uint32_t allowed, DType type) {
  if ((flags & ~allowed) != 0 || flags == (TAPE_ACCUMULATE | TAPE_ASYNC)) {
    fail(ErrorCode::BadInput, "the flags {:#x} cannot be used here", flags);
  }
  if (flags == TAPE_ACCUMULATE && type == DType::Bool) {
    fail(ErrorCode::BadInput, "a tensor of bool cannot be accumulated");
  }
}

/// The place that a transfer of `data` starts at.
Placement checked_range(const Host& host, const DeviceTensor& tensor, std::int64_t offset,
                        std::span<const std::byte> data, std::uint32_t flags) {
  check_flags(flags, TAPE_ACCUMULATE | TAPE_ASYNC, tensor.type);
  const Bytes width = bytes_of(tensor.type);
  if (offset < 0 || std::ssize(data) % width != 0 ||
      std::ssize(data) / width > count_of(tensor.shape) - offset) {
    fail(ErrorCode::BadInput, "{} bytes at element {} are not whole elements inside {}", data.size(), offset,
         to_string(tensor.type, tensor.shape));
  }
  if (flags == TAPE_ASYNC) {
    const auto after = host.pinned.upper_bound(data.data());
    if (after == host.pinned.begin() || std::prev(after)->second.bytes.end() < data.end()) {
      fail(ErrorCode::BadInput, "TAPE_ASYNC needs memory from tape_pinned_allocate");
    }
  }
  return tensor.at(offset * width);
}

void add_on_host(std::byte* totals, const HostTensor& addends) {
  for (std::int64_t index = 0; index < addends.count(); ++index, totals += bytes_of(addends.type())) {
    apply_scalar(Opcode::Add, std::array{Scalar::load(addends.type(), totals), addends.at(index)})
        .store(totals);
  }
}

tape_status fill_randomly(const char* call, tape_engine engine, const char* name, const Fill& fill,
                          std::uint64_t seed) {
  return on_engine(call, engine, [&](Host& host) {
    const DeviceTensor& tensor = written(host, name);
    if (!is_float(tensor.type) || !(fill.scale >= 0) || !std::isfinite(fill.scale + fill.shift)) {
      fail(ErrorCode::BadInput,
           "a random fill needs floats and a finite range that is not reversed; '{}' is {}", name,
           to_string(tensor.type, tensor.shape));
    }
    fill_tensor(host.engine->device(), tensor, fill, seed);
  });
}

}  // namespace

tape_status tape_tensor_create(tape_engine engine, const char* name, tape_dtype dtype, size_t rank,
                               const int64_t* shape, const void* data, size_t bytes) {
  return on_engine(__func__, engine, [&](Host& host) {
    TensorStore& store = host.engine->store();
    Device& device = host.engine->device();
    required(name, "name");
    if (data == nullptr && bytes == 0) {
      fill_tensor(device, store.allocate_own(name, dtype_from(dtype), shape_from(shape, rank)),
                  {FillKind::Value}, 0);
    } else {
      store.write(name, {dtype_from(dtype), shape_from(shape, rank), {nullptr, bytes_at(data, bytes)}});
    }
    device.synchronize();
  });
}

tape_status tape_tensor_free(tape_engine engine, const char* name) {
  return on_engine(__func__, engine, [&](Host& host) { host.engine->names().free(required(name, "name")); });
}

tape_status tape_tensor_describe(tape_engine engine, const char* name, const tape_tensor_info** info) {
  clear(info);
  return on_engine(__func__, engine, [&](Host& host) {
    const DeviceTensor& tensor = named(host, name);
    const std::string own_name = name;
    *required(info, "info") = Descriptions::fresh().tensor(own_name, tensor.type, sizes_of(tensor.shape));
  });
}

tape_status tape_tensor_list(tape_engine engine, const tape_tensor_info* const** tensors, size_t* count) {
  clear(tensors, count);
  return on_engine(__func__, engine, [&](Host& host) {
    required(count, "count");
    Descriptions& descriptions = Descriptions::fresh();
    std::vector<const tape_tensor_info*> all;
    for (const auto& [name, tensor] : host.engine->store().tensors()) {
      all.push_back(descriptions.tensor(name, tensor.type, sizes_of(tensor.shape)));
    }
    *required(tensors, "tensors") = descriptions.keep(all)->data();
    *count = all.size();
  });
}

tape_status tape_tensor_write(tape_engine engine, const char* name, int64_t offset, const void* data,
                              size_t bytes, uint32_t flags) {
  return on_engine(__func__, engine, [&](Host& host) {
    Device& device = host.engine->device();
    const DeviceTensor& tensor = written(host, name);
    const std::span<const std::byte> from = bytes_at(data, bytes);
    const Placement place = checked_range(host, tensor, offset, from, flags);
    if (flags == TAPE_ACCUMULATE) {
      const DeviceTensor addends{
          tensor.type, {std::ssize(from) / bytes_of(tensor.type)}, device.allocate(std::ssize(from))};
      device.upload(addends.at(), from);
      accumulate(device, tensor, offset, addends);
      return;
    }
    device.upload(place, from);
    if (flags != TAPE_ASYNC) {
      device.synchronize();
    }
  });
}

tape_status tape_tensor_read(tape_engine engine, const char* name, int64_t offset, void* data, size_t bytes,
                             uint32_t flags) {
  return on_engine(__func__, engine, [&](Host& host) {
    Device& device = host.engine->device();
    const DeviceTensor& tensor = named(host, name);
    const std::span<std::byte> to = items_of(static_cast<std::byte*>(data), bytes, "data");
    const Placement place = checked_range(host, tensor, offset, to, flags);
    if (flags == TAPE_ASYNC) {
      device.start_download(to, place);
      return;
    }
    host.engine->synchronize();
    if (flags == TAPE_ACCUMULATE) {
      HostTensor addends(tensor.type, {std::ssize(to) / bytes_of(tensor.type)});
      device.download(addends.mutable_bytes(), place);
      add_on_host(to.data(), addends);
    } else {
      device.download(to, place);
    }
  });
}

tape_status tape_tensor_copy(tape_engine engine, const char* to, const char* from, uint32_t flags) {
  return on_engine(__func__, engine, [&](Host& host) {
    const DeviceTensor source = named(host, from);
    check_flags(flags, TAPE_ACCUMULATE, source.type);
    if (flags == 0) {
      host.engine->device().copy(
          host.engine->store().allocate_own(required(to, "to"), source.type, source.shape).at(), source.at(),
          source.bytes());
      return;
    }
    const DeviceTensor& target = written(host, to);
    if (target.type != source.type || target.shape != source.shape) {
      fail(ErrorCode::BadInput, "cannot add '{}', {}, to '{}', {}", from,
           to_string(source.type, source.shape), to, to_string(target.type, target.shape));
    }
    accumulate(host.engine->device(), target, 0, source);
  });
}

tape_status tape_tensor_swap(tape_engine engine, const char* left, const char* right) {
  return on_engine(__func__, engine, [&](Host& host) {
    host.engine->store().exchange(required(left, "left"), required(right, "right"));
  });
}

tape_status tape_tensor_convert(tape_engine engine, const char* name, tape_dtype dtype) {
  return on_engine(__func__, engine, [&](Host& host) {
    TensorStore& store = host.engine->store();
    if (named(host, name).type != dtype_from(dtype)) {
      with_context(fmt::format("'{}'", name),
                   [&] { store.write(name, store.read(name).converted(dtype_from(dtype))); });
    }
  });
}

tape_status tape_tensor_fill_uniform(tape_engine engine, const char* name, double low, double high,
                                     uint64_t seed) {
  return fill_randomly(__func__, engine, name, {.kind = FillKind::Uniform, .scale = high - low, .shift = low},
                       seed);
}

tape_status tape_tensor_fill_normal(tape_engine engine, const char* name, double mean, double deviation,
                                    uint64_t seed) {
  return fill_randomly(__func__, engine, name, {.kind = FillKind::Normal, .scale = deviation, .shift = mean},
                       seed);
}

tape_status tape_tensor_save(tape_engine engine, const char* path, const char* const* names, size_t count) {
  return on_engine(__func__, engine, [&](Host& host) {
    const TensorStore& store = host.engine->store();
    host.engine->synchronize();
    TensorArchive archive;
    for (const char* name : items_of(names, count, "names")) {
      archive.tensors.emplace(name, store.read(required(name, "names[i]")));
    }
    for (auto entry = store.tensors().begin(); names == nullptr && entry != store.tensors().end(); ++entry) {
      archive.tensors.emplace(entry->first, store.read(entry->first));
    }
    write_file(required(path, "path"), [&](const ByteSink& sink) { encode_safetensors(archive, sink); });
  });
}

tape_status tape_tensor_load(tape_engine engine, const char* path) {
  return on_engine(__func__, engine, [&](Host& host) {
    TensorStore& store = host.engine->store();
    NamedTensors tensors = read_safetensors(required(path, "path")).tensors;
    // All are converted first, so that a value that does not fit changes nothing.
    for (auto& entry : tensors) {
      if (const DeviceTensor* old = store.find(entry.first);
          old != nullptr && old->shape == entry.second.shape()) {
        entry.second =
            with_context(fmt::format("'{}'", entry.first), [&] { return entry.second.converted(old->type); });
      }
    }
    for (const auto& [name, tensor] : tensors) {
      store.write(name, tensor);
    }
    host.engine->device().synchronize();
  });
}

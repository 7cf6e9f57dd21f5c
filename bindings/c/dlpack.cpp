#include <dlpack/dlpack.h>

#include "bindings/c/host.h"
#include "vm/tensors/tensor_math.h"

using namespace tape;
using namespace tape::api;

namespace {

constexpr std::uint8_t kBoolCode = 6;   // Headers before DLPack 0.8 lack kDLBool.
constexpr std::uint8_t kE4m3Code = 10;  // Those before 1.1 lack the fp8 types.
constexpr std::uint8_t kE5m2Code = 12;
constexpr auto kWebGpuDevice = static_cast<DLDeviceType>(15);  // Those before 0.7 lack kDLWebGPU.
constexpr Bytes kRequiredAlignment = 16;

DLDataType dlpack_type(DType type) {
  const std::uint8_t code = type == DType::Bool       ? kBoolCode
                            : type == DType::BF16     ? std::uint8_t{kDLBfloat}
                            : type == DType::F8E4M3   ? kE4m3Code
                            : type == DType::F8E5M2   ? kE5m2Code
                            : is_float(type)          ? std::uint8_t{kDLFloat}
                            : is_signed_integer(type) ? std::uint8_t{kDLInt}
                                                      : std::uint8_t{kDLUInt};
  return {code, static_cast<std::uint8_t>(8 * bytes_of(type)), 1};
}

DType type_from(DLDataType given) {
  for (int number = 0; number < kDTypeCount; ++number) {
    const DLDataType known = dlpack_type(static_cast<DType>(number));
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) {
      return static_cast<DType>(number);
    }
  }
  fail(ErrorCode::BadInput, "Tape has no type for DLPack's code {} with {} bits and {} lanes", given.code,
       given.bits, given.lanes);
}

DLDevice dlpack_device(const DeviceInfo& device) {
  return {device.id.starts_with("cuda")     ? kDLCUDA
          : device.id.starts_with("opencl") ? kDLOpenCL
          : device.id.starts_with("webgpu") ? kWebGpuDevice
                                            : kDLCPU,
          device.ordinal};
}

/// The elements from the lowest that a strided tensor touches to the highest, counted from its first.
struct Reach {
  Shape strides;
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  bool dense = true;

  Reach(const DLTensor& tensor, const Shape& shape) : strides(evaluate(row_major_strides(sizes_of(shape)))) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (tensor.strides != nullptr && shape[axis] > 1) {
        dense = dense && tensor.strides[axis] == strides[axis];
        strides[axis] = tensor.strides[axis];
      }
      std::int64_t& end = strides[axis] < 0 ? lowest : highest;
      end = (Size(strides[axis]) * (shape[axis] - 1) + end).constant();
    }
    count_of({(Size(highest) - lowest).constant()});
  }
};

/// Gives whether the tensor was copied.
bool bind_tensor(Engine& engine, const char* name, const std::shared_ptr<DLManagedTensor>& owner) {
  const DLTensor& given = owner->dl_tensor;
  Device& device = engine.device();
  const DLDevice own = dlpack_device(device.info());
  const bool on_host = given.device.device_type == kDLCPU || given.device.device_type == kDLCUDAHost;
  const bool is_here = own.device_type == kDLCPU ? on_host
                                                 : given.device.device_type == own.device_type &&
                                                       given.device.device_id == own.device_id;
  if (!is_here && !on_host) {
    fail(ErrorCode::BadInput, "'{}' is on DLPack device ({}, {}), and the engine is on {}", name,
         static_cast<int>(given.device.device_type), given.device.device_id, device.info().id);
  }
  const DType type = type_from(given.dtype);
  const Shape shape = shape_from(given.shape, given.ndim);
  if (count_of(shape) == 0) {
    engine.store().allocate_own(name, type, shape);
    return false;
  }
  const Reach reach(given, shape);
  const Bytes width = bytes_of(type);
  const Bytes start = static_cast<Bytes>(given.byte_offset) + reach.lowest * width;
  std::byte* lowest = static_cast<std::byte*>(required(given.data, "data")) + start;
  // There `data` is a buffer's handle, so only its start can be named.
  const bool is_handle = is_here && (own.device_type == kDLOpenCL || own.device_type == kWebGpuDevice);
  const Bytes skew = is_handle ? start
                     : is_here
                         ? static_cast<Bytes>(std::bit_cast<std::uintptr_t>(lowest) % kRequiredAlignment)
                         : 0;
  if (skew < 0) {
    fail(ErrorCode::BadInput, "'{}' starts before its buffer", name);
  }
  if (skew % width != 0) {
    fail(ErrorCode::BadInput, "'{}' is not aligned to the size of its elements", name);
  }
  DeviceTensor source{type, {skew / width + reach.highest - reach.lowest + 1}, nullptr};
  source.memory =
      is_here ? device.adopt({owner, lowest - skew}, source.bytes()) : device.allocate(source.bytes());
  if (!is_here) {
    device.upload(source.at(), {lowest, static_cast<std::size_t>(source.bytes())});
    device.synchronize();
  }
  const bool fits = reach.dense && skew == 0;
  const DeviceTensor bound{type, shape, fits ? source.memory : device.allocate(bytes_of(type, shape)),
                           fits && is_here};
  if (!fits) {
    gather_strided(device, bound, source, skew / width - reach.lowest, reach.strides);
  }
  engine.store().insert(name, bound);
  return !bound.borrowed;
}

struct Exported {
  DLManagedTensor managed;
  DeviceTensor tensor;
  Shape strides;
};

}  // namespace

tape_status tape_tensor_bind(tape_engine engine, const char* name, DLManagedTensor* tensor, int32_t* copied) {
  clear(copied);
  std::shared_ptr<DLManagedTensor> owner;
  const tape_status status = guarded([&] {
    owner.reset(required(tensor, "tensor"), [](DLManagedTensor* held) {
      if (held->deleter != nullptr) {
        held->deleter(held);
      }
    });
  });
  return status != TAPE_OK ? status : on_engine(__func__, engine, [&](Host& host) {
    const bool was_copied = bind_tensor(*host.engine, required(name, "name"), owner);
    if (copied != nullptr) {
      *copied = was_copied ? 1 : 0;
    }
  });
}

tape_status tape_tensor_export(tape_engine engine, const char* name, DLManagedTensor** tensor) {
  clear(tensor);
  return on_engine(__func__, engine, [&](Host& host) {
    required(tensor, "tensor");
    const DeviceTensor& stored = host.engine->store().get(required(name, "name"));
    stored.packed->stop_tracking();
    auto* exported = new Exported{{}, stored, evaluate(row_major_strides(sizes_of(stored.shape)))};
    exported->managed = {{stored.memory->handle(), dlpack_device(host.engine->device().info()),
                          static_cast<int>(stored.shape.size()), dlpack_type(stored.type),
                          exported->tensor.shape.data(), exported->strides.data(), 0},
                         exported,
                         [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
    *tensor = &exported->managed;
  });
}

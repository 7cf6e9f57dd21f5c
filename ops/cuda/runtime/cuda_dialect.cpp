#include "ops/cuda/runtime/cuda_dialect.h"

#include <cmath>

#include "ops/cuda/runtime/device_source.h"

namespace tape::cuda {
namespace {

std::string_view value_type(DType type) { return name_of(compute_type(type)); }
std::string_view stored_type(DType type) { return type == DType::Bool ? "boolean" : name_of(type); }

std::string joining(std::string_view function, Opcode combiner, DType type, const std::string& value,
                    const KernelSchedule& schedule) {
  return fmt::format("{0}<{1}, {2}, {3}, {4}>({5}, []({6} a, {6} b) {{ return op_{7}(a, b); }})", function,
                     schedule.row_threads, schedule.along_rows ? 1 : schedule.group_rows,
                     schedule.group_threads(), schedule.clustered ? schedule.splits : 1, value,
                     value_type(type), name_of(combiner));
}

class CudaDialect final : public Dialect {
 public:
  std::string declare(DType type, Text name, const std::vector<int>& counts) const override {
    return fmt::format("{} {}{}", value_type(type), name,
                       join(counts, "", [](int count) { return fmt::format("[{}]", count); }));
  }

  std::string literal(Scalar value) const override {
    const Scalar held = value.cast(compute_type(value.type));
    if (held.type == DType::I32 && held.as<int>() >= 0) {
      return to_string(held);
    }
    if (!is_float(held.type)) {
      return fmt::format("({}){:#x}ull", name_of(held.type), held.bits);
    }
    if (!std::isfinite(held.as<double>())) {
      return fmt::format("({})__longlong_as_double({:#x}ull)", name_of(held.type), held.bits);
    }
    return fmt::format("{:a}{}", held.as<double>(), held.type == DType::F32 ? "f" : "");
  }

  std::string call(Opcode function, DType type, const std::vector<std::string>& arguments) const override {
    const bool coarse = is_narrow_float(type) && (function == Opcode::Erf || function == Opcode::Sigmoid);
    return fmt::format("{}_{}({})", coarse ? "coarse" : "op", name_of(function), join(arguments));
  }

  std::string cast(DType to, DType from, Text value) const override {
    if (is_narrow_float(to)) {
      return fmt::format("rounded<{}>((f32){})", name_of(to), value);
    }
    if (is_float(from) && is_integer(to)) {
      return fmt::format("saturated<{}>({})", name_of(to), value);
    }
    return fmt::format("({}){}", name_of(to), value);
  }

  std::string bitcast(DType to, Text value) const override {
    return fmt::format("{}({})",
                       to == DType::F32   ? "__uint_as_float"
                       : to == DType::U32 ? "__float_as_uint"
                       : to == DType::F64 ? "__longlong_as_double"
                                          : "(u64)__double_as_longlong",
                       value);
  }

  std::string load(DType /*type*/, Text pointer, Text offset) const override {
    return fmt::format("widen({}[{}])", pointer, offset);
  }

  std::string store(DType /*type*/, Text pointer, Text offset, Text value) const override {
    return fmt::format("narrow({}[{}], {})", pointer, offset, value);
  }

  std::string load_vector(DType /*type*/, int /*count*/, Text array, Text pointer,
                          Text offset) const override {
    return fmt::format("load_vector({}, {} + ({}))", array, pointer, offset);
  }

  std::string store_vector(DType /*type*/, int /*count*/, Text pointer, Text offset,
                           Text array) const override {
    return fmt::format("store_vector({} + ({}), {})", pointer, offset, array);
  }

  std::string across_threads(Opcode combiner, DType type, Text value,
                             const KernelSchedule& schedule) const override {
    // One value in one block has a shorter way.
    return joining(schedule.clustered ? "across_cluster" : "across_threads", combiner, type, value, schedule);
  }

  std::optional<std::string> lanes_across_threads(Opcode combiner, DType type, Text array,
                                                  const KernelSchedule& schedule) const override {
    return joining("lanes_across_cluster", combiner, type, array, schedule);
  }

  std::optional<std::string> random_lanes(Text array, Text seed, Text positions) const override {
    return fmt::format("random_lanes({}, {}, {})", array, seed, positions);
  }

  std::string unroll(int times) const override { return fmt::format("#pragma unroll {}", times); }
};

std::string declaration(const KernelParameter& parameter) {
  switch (parameter.kind) {
    case KernelParameter::Kind::Number: return "i64 " + parameter.name;
    case KernelParameter::Kind::Fault: return "FaultRecord* " + parameter.name;
    default:
      return fmt::format("{}{}* __restrict__ {}", parameter.written ? "" : "const ",
                         stored_type(parameter.type), parameter.name);
  }
}

}  // namespace

const Dialect& dialect() {
  static const CudaDialect kDialect;
  return kDialect;
}

std::string source_of(const PrintedKernel& kernel) {
  const std::string parameters = join(kernel.parameters, ", ", declaration);
  const std::string arguments =
      join(kernel.parameters, ", ", [](const KernelParameter& each) { return each.name; });
  const std::string_view comma = kernel.parameters.empty() ? "" : ", ";
  return fmt::format(
      "TAPE_INLINE void run_group(i32 group, i32 thread{0}{1}) {{\n{2}}}\n\n"
      "extern \"C\" __global__ void __launch_bounds__({3}){6} {4}({1}) {{\n"
      "  run_group(blockIdx.x, threadIdx.x{0}{5});\n}}\n",
      comma, parameters, kernel.body, kernel.group_threads, kEntryName, arguments,
      kernel.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster) : "");
}

std::string_view prelude() { return device_source("prelude.cuh"); }

}  // namespace tape::cuda

#include "ops/opencl/opencl_dialect.h"

#include <array>

#include "ops/portable/prelude.h"

namespace tape::opencl {
namespace {

std::string stored_type(DType type) {
  constexpr std::array<const char*, kDTypeCount> kNames = {"double", "float", "ushort", "ushort", "char",
                                                           "short",  "int",   "long",   "uchar",  "ushort",
                                                           "uint",   "ulong", "uchar"};
  return kNames[static_cast<std::size_t>(type)];
}

std::string value_type(DType type) { return type == DType::Bool ? "bool" : stored_type(compute_type(type)); }

/// The lanes that one access moves. Only 16 bytes of alignment are promised.
int lanes_at_once(DType type, int count) { return std::min(count, static_cast<int>(16 / bytes_of(type))); }

class OpenClDialect final : public portable::PortableDialect {
 public:
  using PortableDialect::PortableDialect;

  std::string declare(DType type, Text name, const std::vector<int>& counts) const override {
    return fmt::format("{} {}{}", value_type(type), name,
                       join(counts, "", [](int count) { return fmt::format("[{}]", count); }));
  }

  std::string literal(Scalar value) const override {
    const Scalar held = value.cast(compute_type(value.type));
    if (held.type == DType::I32 && held.as<int>() >= 0) {
      return to_string(held);
    }
    if (held.type == DType::F32) {
      return fmt::format("as_float({:#x}u)", std::bit_cast<std::uint32_t>(held.as<float>()));
    }
    return held.type == DType::F64 ? fmt::format("as_double({:#x}ul)", held.bits)
                                   : fmt::format("({}){:#x}ul", value_type(held.type), held.bits);
  }

  std::string cast(DType to, DType from, Text value) const override {
    if (is_narrow_float(to)) {
      return fmt::format("widen_{0}(narrow_{0}((float){1}))", name_of(to), value);
    }
    if (is_float(from) && is_integer(to)) {
      return fmt::format("({0} != {0} ? 0 : convert_{1}_sat({0}))", value, value_type(to));
    }
    return to == DType::Bool ? fmt::format("({} != 0)", value) : fmt::format("({}){}", value_type(to), value);
  }

  std::string bitcast(DType to, Text value) const override {
    return fmt::format("as_{}({})", value_type(to), value);
  }

  std::string load(DType type, Text pointer, Text offset) const override {
    return fmt::format("widen_{}({}[{}])", name_of(type), pointer, offset);
  }

  std::string store(DType type, Text pointer, Text offset, Text value) const override {
    return fmt::format("{}[{}] = narrow_{}({})", pointer, offset, name_of(type), value);
  }

  std::string load_vector(DType type, int count, Text array, Text pointer, Text offset) const override {
    const int lanes = lanes_at_once(type, count);
    std::string text = fmt::format("{{ {}{} whole;", stored_type(type), lanes);
    for (int lane = 0; lane < count; ++lane) {
      if (lane % lanes == 0) {
        text += fmt::format(" whole = ((const __global {}{}*)({} + ({})))[{}];", stored_type(type), lanes,
                            pointer, offset, lane / lanes);
      }
      text += fmt::format(" {}[{}] = widen_{}(whole.s{});", array, lane, name_of(type), lane % lanes);
    }
    return text + " }";
  }

  std::string store_vector(DType type, int count, Text pointer, Text offset, Text array) const override {
    const int lanes = lanes_at_once(type, count);
    std::string text = fmt::format("{{ {}{} whole;", stored_type(type), lanes);
    for (int lane = 0; lane < count; ++lane) {
      text += fmt::format(" whole.s{} = narrow_{}({}[{}]);", lane % lanes, name_of(type), array, lane);
      if (lane % lanes == lanes - 1) {
        text += fmt::format(" ((__global {}{}*)({} + ({})))[{}] = whole;", stored_type(type), lanes, pointer,
                            offset, lane / lanes);
      }
    }
    return text + " }";
  }

  std::string across_threads(Opcode combiner, DType type, Text value,
                             const KernelSchedule& schedule) const override {
    return schedule.row_threads == 1
               ? value
               : fmt::format("across_{}_{}({}, {}, {}, thread, exchange)", name_of(combiner),
                             name_of(compute_type(type)), value, schedule.row_threads,
                             schedule.along_rows ? 1 : schedule.group_rows);
  }

  std::string unroll(int times) const override {
    return fmt::format("#pragma unroll {}", unrolls() ? times : 1);
  }

  /// A driver for CPUs turns a group's threads into loops of its own. PoCL's optimiser then takes some trip
  /// counts that differ by thread for uniform, and gives every thread the last one's.
  bool needs_uniform_loops() const override { return !unrolls(); }

  std::string declare_quad(DType type, Text name) const override { return value_type(type) + "4 " + name; }
  std::string quad(DType type, Text values) const override {
    return fmt::format("({}4)({})", value_type(type), values);
  }
  std::string share_quads(DType type, Text name, int count) const override {
    return fmt::format("__local {}[{}];", declare_quad(type, name), count);
  }
  std::string barrier() const override { return "barrier(CLK_LOCAL_MEM_FENCE)"; }
};

}  // namespace

const portable::PortableDialect& dialect(bool unrolls) {
  static const OpenClDialect kUnrolling(true);
  static const OpenClDialect kPlain(false);
  return unrolls ? kUnrolling : kPlain;
}

std::string definition_of(const PrintedKernel& kernel) {
  std::vector<std::string> parameters;
  std::string pointers;
  for (const KernelParameter& parameter : kernel.parameters) {
    if (parameter.kind == KernelParameter::Kind::Number) {
      parameters.push_back("long " + parameter.name);
      continue;
    }
    const std::string_view space = parameter.written ? "__global" : "const __global";
    // Two parameters may be one buffer, but what one of them writes the other does not touch.
    parameters.push_back(fmt::format("{0} char* restrict {1}_buffer, long {1}_at", space, parameter.name));
    pointers += fmt::format("  {0} {1}* {2} = ({0} {1}*)({2}_buffer + {2}_at);\n", space,
                            stored_type(parameter.type), parameter.name);
  }
  const bool exchanges = kernel.body.find("exchange") != std::string::npos;
  return fmt::format(
      "__attribute__((reqd_work_group_size({}, 1, 1)))\n({}) {{\n  {}\n"
      "  const int group = get_group_id(0);\n  const int thread = get_local_id(0) & {};\n{}{}}}\n",
      kernel.group_threads, join(parameters),
      exchanges ? fmt::format("__local ulong exchange[{}];", kernel.group_threads) : kernel.shared,
      kernel.group_threads - 1, pointers, kernel.body);
}

std::string entry_name(std::size_t index) { return fmt::format("tape_kernel{}", index); }

std::string program_of(const std::vector<std::string>& definitions) {
  static const portable::Prelude kPrelude(
#include "prelude.cl.inc"
      , [](DType type) -> portable::Prelude::Words {
        return {{"$Value", value_type(type)},
                {"$Stored", stored_type(type)},
                {"$Wrapping", bytes_of(type) == 8 ? "ulong" : "uint"}};
      });
  std::string kernels;
  for (std::size_t index = 0; index < definitions.size(); ++index) {
    const std::size_t heading = definitions[index].find('\n') + 1;
    kernels += fmt::format("\n__kernel {}void {}{}", definitions[index].substr(0, heading), entry_name(index),
                           definitions[index].substr(heading));
  }
  return kPrelude.needed_by(kernels) + kernels;
}

}  // namespace tape::opencl

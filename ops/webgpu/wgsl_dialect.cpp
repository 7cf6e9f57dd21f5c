#include "ops/webgpu/wgsl_dialect.h"

#include <algorithm>

#include "ops/definitions/signatures.h"
#include "ops/portable/prelude.h"

namespace tape::webgpu {
namespace {

bool is_long(DType type) { return bytes_of(type) == 8; }

std::string value_type(DType type) {
  return is_long(type)               ? "vec2u"
         : is_float(type)            ? "f32"
         : is_signed_integer(type)   ? "i32"
         : is_unsigned_integer(type) ? "u32"
                                     : "bool";
}

class WgslDialect final : public portable::PortableDialect {
 public:
  using PortableDialect::PortableDialect;

  std::string declare(DType type, Text name, const std::vector<int>& counts) const override {
    std::string whole = value_type(type);
    for (auto count = counts.rbegin(); count != counts.rend(); ++count) {
      whole = fmt::format("array<{}, {}>", whole, *count);
    }
    return fmt::format("var {}: {}", name, whole);
  }

  std::string literal(Scalar value) const override {
    if (is_float(value.type)) {
      return fmt::format("from_bits({:#x}u)", std::bit_cast<std::uint32_t>(value.as<float>()));
    }
    if (is_long(value.type)) {
      return fmt::format("vec2u({}u, {}u)", value.bits & 0xffffffffU, value.bits >> 32U);
    }
    return value == Scalar{DType::I32, 0} ? "zero_i32()"
                                          : fmt::format("{}({})", value_type(value.type), to_string(value));
  }

  std::string cast(DType to, DType from, Text value) const override {
    if (is_narrow_float(to)) {
      return fmt::format("widen_{0}(narrow_{0}({1}))", name_of(to), cast(DType::F32, from, value));
    }
    if (to == compute_type(from)) {
      return value;
    }
    if (to == DType::Bool) {
      return call(Opcode::NotEqual, from, {value, literal(Scalar::of(from, 0))});
    }
    if (from == DType::Bool) {
      return cast(to, DType::U32, fmt::format("u32({})", value));
    }
    if (is_float(from) || is_float(to)) {
      return fmt::format("{}_float_{}({})", is_float(to) ? "to" : "from", name_of(is_float(to) ? from : to),
                         value);
    }
    return fmt::format("from_long_{}(to_long_{}({}))", name_of(to), name_of(from), value);
  }

  std::string bitcast(DType to, Text value) const override {
    return fmt::format("{}({})", is_float(to) ? "from_bits" : "bitcast<u32>", value);
  }

  std::string load(DType /*type*/, Text pointer, Text offset) const override {
    return fmt::format("load1_{}({})", pointer, offset);
  }
  std::string store(DType /*type*/, Text pointer, Text offset, Text value) const override {
    return fmt::format("store1_{}({}, {})", pointer, offset, value);
  }
  std::string load_vector(DType /*type*/, int count, Text array, Text pointer, Text offset) const override {
    return fmt::format("{} = load{}_{}({})", array, count, pointer, offset);
  }
  std::string store_vector(DType /*type*/, int count, Text pointer, Text offset, Text array) const override {
    return fmt::format("store{}_{}({}, {})", count, pointer, offset, array);
  }

  std::string across_threads(Opcode combiner, DType type, Text value,
                             const KernelSchedule& schedule) const override {
    if (type == DType::Bool) {
      // NVIDIA's Vulkan driver gets this wrong for bools.
      return cast(type, DType::U32,
                  across_threads(combiner, DType::U32, cast(DType::U32, type, value), schedule));
    }
    return schedule.row_threads == 1
               ? value
               : fmt::format("across_{}_{}({}, {}u, {}u, u32(thread))", name_of(combiner),
                             name_of(compute_type(type)), value, schedule.row_threads,
                             schedule.along_rows ? 1 : schedule.group_rows);
  }

  std::string unroll(int /*times*/) const override { return ""; }
  std::optional<std::string> loop_constant(Text name, int value) const override {
    return fmt::format("const {} = {}i", name, value);
  }
  std::string below(Text value, Text limit) const override {
    return call(Opcode::Less, DType::U64, {value, limit});
  }

  std::string declare_quad(DType /*type*/, Text name) const override { return "var " + name + ": vec4f"; }
  std::string quad(DType /*type*/, Text values) const override { return "vec4f(" + values + ")"; }
  std::string share_quads(DType /*type*/, Text name, int count) const override {
    return fmt::format("var<workgroup> {}: array<vec4f, {}>;", name, count);
  }
  std::string barrier() const override { return "workgroupBarrier()"; }
};

/// The functions through which a kernel reaches one buffer. The buffer is an array of the widest unit that
/// every access covers whole. Threads that write parts of one word must do so atomically.
class Accessors {
 public:
  Accessors(const KernelParameter& parameter, bool packed, std::size_t number)
      : parameter_(parameter),
        width_(static_cast<int>(bytes_of(parameter.type))),
        atomic_(packed || (parameter.written && width_ * parameter.narrowest < 4)),
        unit_words_(atomic_ ? 1 : std::clamp(width_ * parameter.narrowest / 4, 1, 4)),
        array_(packed ? "packed_parameters" : parameter.name),
        base_(packed ? fmt::format("numbers[{}].x + ", number) : "") {}

  std::string unit_type() const {
    return atomic_ ? "atomic<u32>" : unit_words_ == 1 ? "u32" : fmt::format("vec{}u", unit_words_);
  }

  std::string called_by(const std::string& body) const {
    std::string text;
    for (const int count : {1, 2, 4, 8}) {
      const auto is_called = [&](const char* verb) {
        return body.find(fmt::format("{}{}_{}(", verb, count, parameter_.name)) != std::string::npos;
      };
      text += is_called("load") ? load(count) : "";
      text += is_called("store") ? store(count) : "";
    }
    return text;
  }

 private:
  std::string values_type(int count) const {
    return count == 1 ? value_type(parameter_.type)
                      : fmt::format("array<{}, {}>", value_type(parameter_.type), count);
  }

  int units(int count) const { return std::max(1, count * width_ / 4 / unit_words_); }

  std::string locate(int count) const {
    return fmt::format("  let byte = u32(offset) * {}u;\n  let at = {}byte / {}u;\n  let shift = {};\n",
                       width_, base_, 4 * unit_words_, count * width_ < 4 ? "byte % 4u * 8u" : "0u");
  }

  std::string load(int count) const {
    std::string text = fmt::format("fn load{}_{}(offset: i32) -> {} {{\n{}", count, parameter_.name,
                                   values_type(count), locate(count));
    for (int unit = 0; unit < units(count); ++unit) {
      const std::string place = fmt::format("{}[at + {}u]", array_, unit);
      text += fmt::format("  let unit{} = {};\n", unit, atomic_ ? "atomicLoad(&" + place + ")" : place);
    }
    const auto word = [&](int index) {
      return fmt::format("unit{}{}", index / unit_words_,
                         unit_words_ == 1 ? "" : fmt::format("[{}]", index % unit_words_));
    };
    std::vector<std::string> lanes;
    for (int byte = 0; byte < count * width_; byte += width_) {
      lanes.push_back(width_ == 8 ? fmt::format("vec2u({}, {})", word(byte / 4), word(byte / 4 + 1))
                                  : fmt::format("widen_{}({} >> (shift + {}u))", name_of(parameter_.type),
                                                word(byte / 4), byte % 4 * 8));
    }
    return text + fmt::format("  return {}({});\n}}\n", values_type(count), join(lanes));
  }

  std::string store(int count) const {
    std::vector<std::string> words(std::max(1, count * width_ / 4), "0u");
    for (int lane = 0; lane < count; ++lane) {
      const std::string value = count == 1 ? "values" : fmt::format("values[{}]", lane);
      const int byte = lane * width_;
      if (width_ == 8) {
        words[byte / 4] = value + ".x";
        words[byte / 4 + 1] = value + ".y";
      } else {
        words[byte / 4] +=
            fmt::format(" | (narrow_{}({}) << (shift + {}u))", name_of(parameter_.type), value, byte % 4 * 8);
      }
    }
    std::string text = fmt::format("fn store{}_{}(offset: i32, values: {}) {{\n{}", count, parameter_.name,
                                   values_type(count), locate(count));
    if (count * width_ < 4) {
      return text +
             fmt::format("  atomicAnd(&{0}[at], ~({1:#x}u << shift));\n  atomicOr(&{0}[at], {2});\n}}\n",
                         array_, (1U << (8 * count * width_)) - 1, words[0]);
    }
    for (int unit = 0; unit < units(count); ++unit) {
      const std::string parts = join(std::span(words).subspan(unit * unit_words_, unit_words_));
      text += atomic_ ? fmt::format("  atomicStore(&{}[at + {}u], {});\n", array_, unit, parts)
                      : fmt::format("  {}[at + {}u] = {}({});\n", array_, unit, unit_type(), parts);
    }
    return text + "}\n";
  }

  const KernelParameter& parameter_;
  int width_;
  bool atomic_;
  int unit_words_;
  std::string array_;
  std::string base_;
};

const portable::Prelude& prelude() {
  static const portable::Prelude kPrelude(
#include "floats.wgsl.inc"
#include "integers.wgsl.inc"
#include "prelude.wgsl.inc"
      , [](DType type) -> portable::Prelude::Words {
        return {{"$Value", value_type(type)},
                {"$lowest", dialect(true).literal(identity_of(Opcode::ReduceMaximum, type))},
                {"$highest", dialect(true).literal(identity_of(Opcode::ReduceMinimum, type))}};
      });
  return kPrelude;
}

}  // namespace

const portable::PortableDialect& dialect(bool unrolls) {
  static const WgslDialect kUnrolling(true);
  static const WgslDialect kPlain(false);
  return unrolls ? kUnrolling : kPlain;
}

std::string source_of(const PrintedKernel& kernel, const std::vector<Access>& accesses) {
  std::string globals = fmt::format(
      "const group_threads = {}u;\n{}\n@group(0) @binding(0) var<uniform> numbers: array<vec4u, {}>;\n",
      kernel.group_threads, kernel.shared, kernel.parameters.size() + 1);
  std::string locals;
  int binding = 0;
  const auto bind = [&](const std::string& name, const std::string& unit, Access access) {
    globals += fmt::format("@group(0) @binding({}) var<storage, {}> {}: array<{}>;\n", ++binding,
                           access == Access::ReadOnly ? "read" : "read_write", name, unit);
  };
  for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
    const KernelParameter& parameter = kernel.parameters[index];
    if (parameter.kind == KernelParameter::Kind::Number) {
      locals += fmt::format("  let {} = numbers[{}].xy;\n", parameter.name, index + 1);
    } else if (parameter.kind == KernelParameter::Kind::Fault) {
      // A buffer cannot be passed to a function.
      locals += fmt::format("  let {} = 0u;\n", parameter.name);
      bind("fault_record", "atomic<u32>", Access::Writable);
    } else {
      const Accessors accessors(parameter, accesses[index] == Access::Packed, index + 1);
      if (accesses[index] != Access::Packed) {
        bind(parameter.name, accessors.unit_type(), accesses[index]);
      }
      globals += accessors.called_by(kernel.body);
    }
  }
  if (std::ranges::count(accesses, Access::Packed) > 0) {
    bind("packed_parameters", "atomic<u32>", Access::Writable);
  }
  const std::string own = fmt::format(
      "{}\n@compute @workgroup_size(group_threads)\n"
      "fn {}(@builtin(workgroup_id) at: vec3u, @builtin(num_workgroups) grid: vec3u,\n"
      "    @builtin(local_invocation_id) inside: vec3u) {{\n"
      "  let group = i32(at.x + at.y * grid.x);\n  let thread = i32(inside.x % group_threads);\n"
      "  if (u32(group) >= numbers[0].y) {{ return; }}\n{}{}}}\n",
      globals, kEntryName, locals, kernel.body);
  return prelude().needed_by(own) + own;
}

}  // namespace tape::webgpu

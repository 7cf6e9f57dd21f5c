#include "schema/opcode.h"

#include <array>

namespace tape {
namespace {

constexpr std::array<OpcodeInfo, kOpcodeCount> kOpcodes = {{
#define TAPE_ROW(enumerator, name, arguments, domain) {#name, arguments, Domain::domain},
    TAPE_OPCODES(TAPE_ROW)
#undef TAPE_ROW
}};

}  // namespace

const OpcodeInfo& info_of(Opcode opcode) { return kOpcodes.at(static_cast<std::size_t>(opcode)); }

std::optional<Opcode> opcode_named(std::string_view name) {
  for (std::size_t index = 0; index < kOpcodes.size(); ++index) {
    if (kOpcodes[index].name == name) {
      return static_cast<Opcode>(index);
    }
  }
  return std::nullopt;
}

}  // namespace tape

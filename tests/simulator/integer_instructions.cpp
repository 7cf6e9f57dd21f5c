// Moves, selections, comparisons, and arithmetic on integers and bits.
#include "tests/simulator/decoding.h"

namespace tape::simulator {
namespace {

__extension__ using Wide = __int128;

Wide exact(const Type& type, Word word) {
  return type.kind == 's' ? Wide{static_cast<std::int64_t>(type.extended(word))} : Wide{type.extended(word)};
}

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

/// mov also packs and unpacks vectors.
Effect moved(const Decoded& statement) {
  const std::vector<Register>&to = statement.registers[0], &from = statement.registers[1];
  const int bits = statement.types[0].bits / static_cast<int>(std::max(to.size(), from.size()));
  if (to.size() == from.size()) {
    return lanewise(statement,
                    [offset = statement.operands[1].offset](Word a, auto...) { return a + offset; });
  }
  return [=](Warp& warp, Mask lanes) {
    for_each_lane(lanes, [&](int lane) {
      Word whole = 0;
      for (std::size_t part = 0; part < from.size(); ++part) {
        whole |= (warp.registers[from[part]][lane] & low_bits(from.size() > 1 ? bits : 64)) << part * bits;
      }
      for (std::size_t part = 0; part < to.size(); ++part) {
        warp.registers[to[part]][lane] = whole >> part * bits;
      }
    });
  };
}

/// For setp. The result has a bit for each of less, equal, greater and unordered.
unsigned outcomes_of(const std::string& test) {
  static const std::map<std::string, unsigned> kOutcomes = {
      {"lt", 1},  {"lo", 1},   {"eq", 2},   {"le", 3},   {"ls", 3},   {"gt", 4},
      {"hi", 4},  {"ne", 5},   {"ge", 6},   {"hs", 6},   {"num", 7},  {"nan", 8},
      {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  return kOutcomes.at(test);
}

Effect compared(const Decoded& statement) {
  if (statement.operands.size() > 3 || statement.registers[0].size() > 1) {
    return {};
  }
  const auto outcome = [](auto a, auto b) { return a < b ? 1U : a == b ? 2U : a > b ? 4U : 8U; };
  return lanewise(statement,
                  [=, type = statement.types[0], wanted = outcomes_of(statement.modifiers[0])](
                      Word a, Word b, auto...) -> Word {
                    const unsigned found = type.is_float() ? outcome(type.value(a), type.value(b))
                                                           : outcome(exact(type, a), exact(type, b));
                    return (found & wanted) != 0;
                  });
}

/// add, sub, mul and mad, with their forms that read or write the carry.
Effect summed(const Decoded& statement) {
  const Type type = statement.types[0];
  const bool multiplies = statement.opcode[0] == 'm';
  const bool subtracts = statement.opcode[0] == 's';
  const bool adds = statement.opcode != "mul";
  const int shift = statement.has("hi") ? type.bits : 0;
  const auto term = [=](Word a, Word b) -> Word {
    const auto product = static_cast<__uint128_t>(exact(type, a)) * static_cast<__uint128_t>(exact(type, b));
    return multiplies ? product >> shift : a;
  };
  const bool reads_carry = statement.opcode.size() == 4;
  const bool writes_carry = statement.has("cc");
  if (!reads_carry && !writes_carry) {
    return lanewise(statement, [=](Word a, Word b, Word c, Word) {
      if (multiplies) {
        return term(a, b) + (adds ? c : 0);
      }
      return subtracts ? a - b : a + b;
    });
  }
  return [=, to = statement.at(0), a = statement.at(1), b = statement.at(2),
          c = statement.at(multiplies ? 3 : 2)](Warp& warp, Mask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Wide left = term(warp.registers[a][lane], warp.registers[b][lane]) & low_bits(type.bits);
      const Wide right =
          Wide{warp.registers[c][lane] & low_bits(type.bits)} + (reads_carry ? warp.carries >> lane & 1U : 0);
      const Wide sum = subtracts ? left - right : left + right;
      warp.registers[to][lane] = static_cast<Word>(sum);
      if (writes_carry) {
        warp.carries = (warp.carries & ~(1U << lane)) | (sum >> type.bits != 0 ? 1U << lane : 0);
      }
    });
  };
}

Word permuted(Word a, Word b, Word selector, Word /*unused*/) {
  const Word bytes = (a & low_bits(32)) | b << 32;
  Word result = 0;
  for (int index = 0; index < 4; ++index, selector >>= 4) {
    const Word byte = bytes >> (selector & 7) * 8 & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * index;
  }
  return result;
}

Word looked_up(Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row) {
    const Word matches = ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= (table >> row & 1) != 0 ? matches : 0;
  }
  return result;
}

/// dp4a, and dp2a with the low or the high bytes of its second operand.
Effect dotted(const Decoded& statement) {
  const int count = statement.opcode[2] - '0';
  return lanewise(statement, [=, left = Type{statement.types[0].kind, 32 / count},
                              right = Type{statement.types[1].kind, 8},
                              first = statement.has("hi") ? 2 : 0](Word a, Word b, Word sum, Word) {
    for (int index = 0; index < count; ++index) {
      sum += left.extended(a >> index * left.bits) * right.extended(b >> (first + index) * 8);
    }
    return sum;
  });
}

Effect on_fields(const Decoded& statement) {
  const Type type = statement.types[0];
  const std::string& opcode = statement.opcode;
  const auto each = [&](auto function) { return lanewise(statement, function); };
  if (opcode == "bfe") {
    return each([=](Word a, Word start, Word length, Word) -> Word {
      const Type field{type.kind, static_cast<int>(std::min<Word>(length & 0xff, 64))};
      return field.bits == 0 ? 0 : field.extended(exact(type, a) >> std::min<Word>(start & 0xff, 64));
    });
  }
  if (opcode == "bfi") {
    return each([](Word a, Word b, Word start, Word length) {
      const Word field = low_bits(length & 0xff) << (start & 63);
      return (b & ~field) | (a << (start & 63) & field);
    });
  }
  if (opcode == "shf") {
    return each([left = statement.has("l"), wraps = statement.has("wrap")](Word a, Word b, Word by, Word) {
      const Word count = wraps ? by & 31 : std::min<Word>(by & low_bits(32), 32);
      return ((a & low_bits(32)) | b << 32) >> (left ? 32 - count : count);
    });
  }
  if (opcode == "brev") {
    return each([=](Word a, auto...) {
      Word result = 0;
      for (int bit = 0; bit < type.bits; ++bit) {
        result = result << 1 | (a >> bit & 1);
      }
      return result;
    });
  }
  if (opcode == "bfind" && type.kind == 'u') {
    return each([=, shift = statement.has("shiftamt")](Word a, auto...) -> Word {
      const auto width = static_cast<int>(std::bit_width(type.extended(a)));
      return shift && width > 0 ? type.bits - width : width - 1;
    });
  }
  return opcode == "prmt" && statement.modifiers.size() == 1 ? each(permuted)
         : opcode == "lop3"                                  ? each(looked_up)
                                                             : Effect();
}

}  // namespace

Effect integer_effect(const Decoded& statement) {
  const std::string& opcode = statement.opcode;
  const Type type = statement.types[0];
  const auto each = [&](auto function) { return lanewise(statement, function); };
  if (opcode == "mov" || opcode == "setp") {
    return opcode == "mov" ? moved(statement) : compared(statement);
  }
  if (opcode == "selp") {
    return each([](Word a, Word b, Word picks, Word) { return (picks & 1) != 0 ? a : b; });
  }
  if (type.is_float() || statement.has("sat")) {
    return {};
  }
  for (const char* sum : {"add", "addc", "sub", "subc", "mul", "mad", "madc"}) {
    if (opcode == sum) {
      return summed(statement);
    }
  }
  const auto count = [=](Word by) { return std::min<Word>(by & low_bits(32), type.bits); };
#define TAPE_INTEGER(name, result)                                                                    \
  if (opcode == (name)) {                                                                             \
    return each([=](Word a, [[maybe_unused]] Word b, auto...) { return static_cast<Word>(result); }); \
  }
  TAPE_INTEGER("and", a & b)
  TAPE_INTEGER("or", a | b)
  TAPE_INTEGER("xor", a ^ b)
  TAPE_INTEGER("not", ~a)
  TAPE_INTEGER("neg", 0 - a)
  TAPE_INTEGER("abs", std::max(exact(type, a), -exact(type, a)))
  TAPE_INTEGER("min", std::min(exact(type, a), exact(type, b)))
  TAPE_INTEGER("max", std::max(exact(type, a), exact(type, b)))
  TAPE_INTEGER("div", exact(type, b) == 0 ? -1 : exact(type, a) / exact(type, b))
  TAPE_INTEGER("rem", exact(type, b) == 0 ? -1 : exact(type, a) % exact(type, b))
  TAPE_INTEGER("shl", __uint128_t{a} << count(b))
  TAPE_INTEGER("shr", exact(type, a) >> count(b))
  TAPE_INTEGER("popc", std::popcount(type.extended(a)))
  TAPE_INTEGER("clz", type.bits - std::bit_width(type.extended(a)))
  return opcode == "dp2a" || opcode == "dp4a" ? dotted(statement) : on_fields(statement);
}

}  // namespace tape::simulator

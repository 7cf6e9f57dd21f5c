#include "ops/webgpu/shader_text.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <span>

#include "base/error.h"

namespace tape::webgpu {
namespace {

using Tokens = std::span<const std::string_view>;

bool is_in_word(char letter) {
  const char lower = static_cast<char>(letter | 0x20);
  return (lower >= 'a' && lower <= 'z') || (letter >= '0' && letter <= '9') || letter == '_' ||
         static_cast<unsigned char>(letter) >= 0x80;
}

/// Such comments nest.
std::size_t block_comment_length(std::string_view text) {
  std::size_t at = 2;
  for (int depth = 1; depth > 0 && at < text.size();) {
    const int change = text.substr(at, 2) == "/*" ? 1 : text.substr(at, 2) == "*/" ? -1 : 0;
    depth += change;
    at += change == 0 ? 1 : 2;
  }
  return at;
}

/// Words, and single marks.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      length = block_comment_length(text);
    } else if (static_cast<unsigned char>(text[0]) > ' ') {
      length = std::max<std::size_t>(1, std::ranges::find_if_not(text, is_in_word) - text.begin());
      tokens.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return tokens;
}

Tokens before(Tokens tokens, std::string_view mark) {
  return {tokens.begin(), std::ranges::find(tokens, mark)};
}
Tokens past(Tokens tokens, std::string_view mark) {
  return tokens.subspan(std::min(before(tokens, mark).size() + 1, tokens.size()));
}

GroupSize group_size_of(Tokens expression, Tokens all) {
  if (expression.size() != 1) {
    return {0};
  }
  const std::string word(expression[0]);
  if (word[0] >= '0' && word[0] <= '9') {
    return {static_cast<std::uint32_t>(std::strtoul(word.c_str(), nullptr, 0))};
  }
  int depth = 0;
  for (std::size_t at = 0; at + 1 < all.size(); ++at) {
    depth += all[at] == "{" ? 1 : all[at] == "}" ? -1 : 0;
    if (depth == 0 && all[at + 1] == word && (all[at] == "override" || all[at] == "const")) {
      return all[at] == "override" ? GroupSize{0, word}
                                   : group_size_of(before(past(all.subspan(at), "="), ";"), all);
    }
  }
  return {0};
}

}  // namespace

Shader<std::string> read_wgsl(std::string_view source) {
  const std::vector<std::string_view> all = tokens_of(source);
  Shader<std::string> shader;
  const char* copied = source.data();
  for (Tokens rest = all; rest.size() > 3; rest = rest.subspan(1)) {
    if (rest[0] == "var" && rest[1] == "<" && rest[2] == "storage") {
      shader.code.append(copied, std::to_address(rest[2].begin())).append("storage, read_write");
      copied = std::ranges::find(rest, ">")->data();
    } else if (rest[0] == "@" && rest[1] == "workgroup_size") {
      std::array<GroupSize, 3>& sizes = shader.kernels[std::string(past(rest, "fn")[0])];
      Tokens arguments = before(rest.subspan(3), ")");
      for (std::size_t axis = 0; axis < 3 && !arguments.empty(); ++axis, arguments = past(arguments, ",")) {
        sizes[axis] = group_size_of(before(arguments, ","), all);
      }
    }
  }
  shader.code.append(copied, source.data() + source.size());
  return shader;
}

bool is_spirv(std::string_view bytes) { return bytes.starts_with("\x03\x02\x23\x07"); }

Shader<std::vector<std::uint32_t>> read_spirv(std::string_view bytes) {
  enum : std::uint32_t {
    kEntryPoint = 15,
    kExecutionMode = 16,
    kFunctionEnd = 56,
    kDecorate = 71,
    kMemberDecorate = 72
  };
  constexpr std::uint32_t kLocalSize = 17;
  constexpr std::uint32_t kNonWritable = 24;
  constexpr std::size_t kHeaderWords = 5;
  std::vector<std::uint32_t> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), 4 * words.size());
  std::span<const std::uint32_t> rest = std::span(words).subspan(std::min(kHeaderWords, words.size()));
  Shader<std::vector<std::uint32_t>> shader{{words.begin(), words.end() - std::ssize(rest)}};
  std::map<std::uint32_t, std::string> names;
  std::uint32_t opcode = 0;
  while (!rest.empty() && rest[0] >> 16U > 0 && rest[0] >> 16U <= rest.size()) {
    const std::span<const std::uint32_t> each = rest.first(rest[0] >> 16U);
    rest = rest.subspan(each.size());
    opcode = each[0] & 0xffffU;
    if (opcode == kEntryPoint && each.size() > 3) {
      const auto* name = reinterpret_cast<const char*>(&each[3]);
      names[each[2]] = {name, strnlen(name, 4 * (each.size() - 3))};
      shader.kernels[names[each[2]]].fill({0});
    } else if (opcode == kExecutionMode && each.size() == 6 && each[2] == kLocalSize) {
      shader.kernels[names[each[1]]] = {{{each[3]}, {each[4]}, {each[5]}}};
    }
    const bool is_flag =
        (opcode == kDecorate && each.size() == 3) || (opcode == kMemberDecorate && each.size() == 4);
    if (!is_flag || each.back() != kNonWritable) {
      shader.code.insert(shader.code.end(), each.begin(), each.end());
    }
  }
  if (!is_spirv(bytes) || bytes.size() % 4 != 0 || !rest.empty() || opcode != kFunctionEnd) {
    fail(ErrorCode::BadInput, "the code is not SPIR-V, or is cut off");
  }
  return shader;
}

bool is_utf8(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  while (!text.empty()) {
    const auto first = static_cast<std::uint8_t>(text[0]);
    const std::size_t length = std::countl_one(first);
    if (length == 1 || length > std::min<std::size_t>(4, text.size())) {
      return false;
    }
    std::uint32_t point = first & (0x7fU >> length);
    for (std::size_t at = 1; at < length; ++at) {
      const std::uint32_t part = static_cast<std::uint8_t>(text[at]) ^ 0x80U;
      if (part >= 64) {
        return false;
      }
      point = point * 64 + part;
    }
    if (point < kLeast[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) {
      return false;
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return true;
}

}  // namespace tape::webgpu

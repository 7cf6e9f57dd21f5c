#include "base/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"

namespace tape {
namespace {

struct ByteOrderMark {
  std::string_view bytes;
  const char* encoding;
};

/// UTF-32's little-endian mark starts with UTF-16's, so it comes first.
constexpr std::array<ByteOrderMark, 5> kByteOrderMarks = {{{"\xef\xbb\xbf", "UTF-8"},
                                                           {{"\xff\xfe\0\0", 4}, "UTF-32LE"},
                                                           {{"\0\0\xfe\xff", 4}, "UTF-32BE"},
                                                           {"\xff\xfe", "UTF-16LE"},
                                                           {"\xfe\xff", "UTF-16BE"}}};

}  // namespace

SharedBytes decode_text(const SharedBytes& file, const std::string& encoding, std::string_view cure) {
  const auto* mark = std::ranges::find_if(
      kByteOrderMarks, [&](const ByteOrderMark& each) { return file.text().starts_with(each.bytes); });
  const bool is_marked = mark != kByteOrderMarks.end();
  const std::string name = is_marked ? mark->encoding : encoding.empty() ? "UTF-8" : encoding;
  SharedBytes body{file.owner, file.bytes.subspan(is_marked ? mark->bytes.size() : 0)};

  iconv_t converter = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    fail(ErrorCode::BadInput, "--encoding: {} is not an encoding; `iconv --list` names them", quote(name));
  }
  const std::unique_ptr<void, decltype(&iconv_close)> owner(converter, iconv_close);
  const bool copies = name != "UTF-8";
  std::string text;
  std::string piece(1U << 16U, '\0');
  char* from = const_cast<char*>(body.text().data());
  for (std::size_t left = body.bytes.size(); left > 0;) {
    char* to = piece.data();
    std::size_t room = piece.size();
    const bool failed =
        iconv(converter, &from, &left, &to, &room) == static_cast<std::size_t>(-1) && errno != E2BIG;
    text.append(piece.data(), copies ? piece.size() - room : 0);
    if (failed) {
      const std::string_view before = copies ? text : body.text().substr(0, body.bytes.size() - left);
      fail(ErrorCode::BadInput, "line {} is not valid {} text{}", std::ranges::count(before, '\n') + 1, name,
           is_marked ? "" : fmt::format("; {}", cure));
    }
  }
  return copies ? SharedBytes::from(std::move(text)) : body;
}

}  // namespace tape

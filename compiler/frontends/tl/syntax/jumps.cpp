#include "compiler/frontends/tl/syntax/jumps.h"

#include <algorithm>

namespace tape::compiler {
namespace {

/// Each one nests the rest of its block one level deeper.
constexpr int kMostJumps = 100;

Statement setting(const std::string& flag, const char* value, const Place& place) {
  return {Statement::Kind::Assign,
          place,
          {{Expression::Kind::Name, place, flag}, {Expression::Kind::Name, place, value}}};
}

Statement guarded_by(const std::string& flag, Statements body, const Place& place) {
  return {Statement::Kind::If, place, {{Expression::Kind::Name, place, flag}}, "", std::move(body)};
}

/// No program can write these names.
struct Jumps {
  std::string goes_on;
  std::string in_turn;
  int count = 0;
  bool breaks = false;

  /// Says whether the block has any.
  bool replace_in(Statements& block) {
    for (auto next = block.begin(); next != block.end(); ++next) {
      const Place place = next->place;
      if (next->kind == Statement::Kind::Break || next->kind == Statement::Kind::Continue) {
        if (++count > kMostJumps) {
          fail_at(place, fmt::format("a loop has at most {} of 'break' and 'continue'", kMostJumps));
        }
        const bool ends_loop = next->kind == Statement::Kind::Break;
        block.erase(next, block.end());
        block.push_back(setting(in_turn, "false", place));
        if (ends_loop) {
          block.push_back(setting(goes_on, "false", place));
          breaks = true;
        }
        return true;
      }
      const bool in_body = next->kind == Statement::Kind::If && replace_in(next->body);
      if (replace_in(next->alternative) || in_body) {
        Statements rest(std::make_move_iterator(next + 1), std::make_move_iterator(block.end()));
        block.erase(next + 1, block.end());
        replace_in(rest);
        block.push_back(guarded_by(in_turn, std::move(rest), place));
        return true;
      }
    }
    return false;
  }
};

}  // namespace

void replace_jumps(Statement& loop) {
  const Place& place = loop.place;
  Jumps jumps{fmt::format("<loop {}>", place.offset), fmt::format("<turn {}>", place.offset)};
  if (!jumps.replace_in(loop.body)) {
    return;
  }
  loop.body.insert(loop.body.begin(), setting(jumps.in_turn, "true", place));
  if (!jumps.breaks) {
    return;
  }
  loop.name = jumps.goes_on;
  if (loop.kind == Statement::Kind::For) {
    loop.body = {guarded_by(loop.name, std::move(loop.body), place)};
  } else {
    loop.parts[0] = {
        Expression::Kind::Binary, place, "and", {{Expression::Kind::Name, place, loop.name}, loop.parts[0]}};
  }
}

}  // namespace tape::compiler

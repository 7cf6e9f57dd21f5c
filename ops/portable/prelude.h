// Device functions for a language that has no templates or overloading. A kernel gets only those that it
// calls.
//
// A definition starts in the first column, and its name is the first word that '(' or ':' follows. One
// without a name is always included. A call of `add_i8` takes the first of add_i8, add_Long (for 64-bit
// integers), add_Integer or add_Float, and add_Any. A call of `across_add_i8` may also take
// across_Function_Any, in which $function is `add`. In such a definition $type is `i8`, and so are $bits,
// $signed and the dialect's words filled in.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "base/dtype.h"

namespace tape::portable {

class Prelude {
 public:
  /// By placeholder, with its '$'.
  using Words = std::map<std::string, std::string>;

  Prelude(std::string_view text, std::function<Words(DType)> words);

  /// The definitions that `source` needs, each after those that it needs.
  std::string needed_by(std::string_view source) const;

 private:
  std::optional<std::string> definition_of(const std::string& name) const;
  void add_needs(std::string_view source, std::set<std::string>& seen, std::string& result) const;

  std::string unnamed_;
  std::map<std::string, std::string> definitions_;
  std::function<Words(DType)> words_;
};

}  // namespace tape::portable

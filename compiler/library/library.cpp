#include "compiler/library/library.h"

#include <map>

namespace tape::compiler {

std::string_view library_source(std::string_view name) {
  // clang-format off
  static const std::map<std::string_view, std::string_view> kFiles = {
      {"prelude",
#include "prelude.tl.inc"
      },
      {"indexing",
#include "indexing.tl.inc"
      },
      {"selection",
#include "selection.tl.inc"
      },
      {"layers",
#include "layers.tl.inc"
      },
      {"images",
#include "images.tl.inc"
      },
      {"nn",
#include "nn.tl.inc"
      },
      {"optim",
#include "optim.tl.inc"
      },
  };
  // clang-format on
  const auto found = kFiles.find(name);
  return found == kFiles.end() ? "" : found->second;
}

}  // namespace tape::compiler

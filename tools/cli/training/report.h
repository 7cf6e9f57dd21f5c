// The curves of a run of training, as a web page that loads nothing else.
#pragma once

#include "tools/cli/training/log.h"

namespace tape::cli {

std::string training_report(const std::string& title, const Curves& curves);

}  // namespace tape::cli

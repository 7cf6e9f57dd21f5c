// The binding of tape::Scheduler.
#pragma once

#include <nanobind/nanobind.h>

namespace tapevm {

void add_schedulers(nanobind::module_& module);

}  // namespace tapevm

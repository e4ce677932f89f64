// Callables that stand in a job's way and tell a profiler what passes.
#pragma once

#include <nanobind/nanobind.h>

namespace dynascope {

void bind_probes(nanobind::module_& module);

}  // namespace dynascope

// The part of `dynascope._core` that reads TORCH_TRACE logs.
#pragma once

#include <nanobind/nanobind.h>

namespace dynascope {

void bind_trace(nanobind::module_& module);

}  // namespace dynascope

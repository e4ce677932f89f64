// The checker's part of the module.
#pragma once

#include <nanobind/nanobind.h>

namespace dynascope {

void bind_prove(nanobind::module_& module);

}  // namespace dynascope

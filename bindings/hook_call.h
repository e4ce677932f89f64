// Calls a hooked function of torch's with no Python frame of ours on the stack.
#pragma once

#include <nanobind/nanobind.h>

namespace dynascope {

void bind_hook_call(nanobind::module_& module);

}  // namespace dynascope

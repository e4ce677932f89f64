// The part of the module that folds the frames that Dynamo rewrites.
#pragma once

#include <nanobind/nanobind.h>

namespace dynascope {

void bind_frames(nanobind::module_& module);

}  // namespace dynascope

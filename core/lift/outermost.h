// Decompiles the outermost code object of a job, and with it all those within.
#pragma once

#include <memory>

#include "lift/unit.h"

namespace dynascope {

// Leaves in `job` the attempt that counts, with its `result`. The tree lives in that job's arena.
Block decompile_outermost(std::unique_ptr<Job>& job, const Code& code, const Options& options);

}  // namespace dynascope

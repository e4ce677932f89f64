// Instructions to a graph. Python versions end here.
#pragma once

#include <span>

#include "flow/graph.h"
#include "support/arena.h"

namespace dynascope {

// Constants go in `arena`, and the graph in `scratch`.
// Throws BytecodeError if the stack underflows, differs between paths, or an index is out of range.
Graph lower(const Code& code, std::span<const Instruction> instructions, bool is_expression, Arena& arena,
            Arena& scratch);

}  // namespace dynascope

// The graph and the tree as text for whoever works on a pass. Unlike the printer, this refuses nothing.
#pragma once

#include <string>

#include "flow/graph.h"

namespace dynascope {

// One line for each region and each reachable node.
std::string ir_text(const Graph& graph);

// One line for each statement, with its expressions in prefix form. Nested functions and classes are left
// out.
std::string ir_text(Block body);

}  // namespace dynascope

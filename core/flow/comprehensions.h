// Turns the loop of a comprehension into straight code.
#pragma once

#include "flow/graph.h"

namespace dynascope {

// Leaves alone a loop that does more than filter and add an element. Whatever it holds must be straight
// already. Tells whether the graph changed.
bool collapse_comprehension(Graph& graph, NodeId loop);

}  // namespace dynascope

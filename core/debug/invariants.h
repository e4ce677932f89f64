// What every pass may take for granted, whatever the input was.
#pragma once

#include <optional>
#include <string>

#include "flow/graph.h"

namespace dynascope {

// Edges and handlers lead to nodes, regions form a tree, and each count of predecessors is right. Along every
// edge the stack has the depth that both ends expect, and each collapsed construct reaches its end.
std::optional<std::string> find_fault(const Graph& graph);

// Each statement and expression has the items that its kind needs, clauses stand only in their own
// statements, and `break` and `continue` only in loops.
std::optional<std::string> find_fault(Block body);

}  // namespace dynascope

// Tells from the way a callee was loaded whether its call stood beside it in the source.
//
// `(f if c else g)(x)` at the end of a function has its call copied into both arms, and then differs from
// `f(x) if c else g(x)` in that alone.
#pragma once

#include "flow/graph.h"

namespace dynascope {

// Whether the node's instruction also readies a call, so that no other arm can join between the two.
bool loads_for_call(const Graph& graph, NodeId id);

// Follows the calls whose callee is all that one arm of a conditional expression has computed.
class CalleeChecker {
  public:
    CalleeChecker(const Graph& graph, NodeId arm);

    // `callee` is the last node of the callee, and `operand` that of the last argument, or `callee` again.
    bool is_own_call(NodeId callee, NodeId operand, NodeId call);

  private:
    const Graph& graph_;
    int nulls_ = 0;  // that the arm pushes first, for callees to come
};

}  // namespace dynascope

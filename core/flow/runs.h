// Looks ahead through straight code, knowing only what each node does to the stack.
#pragma once

#include "flow/stack_effect.h"

namespace dynascope {

// Steps through code that computes values without touching those that lay on the stack before.
class ExpressionRun {
  public:
    ExpressionRun(const Graph& graph, NodeId start)
        : graph_(graph), at_(start), region_(graph[start].region) {}

    // Passes one node, or one collapsed construct. Refuses at a join, a statement or another region.
    bool advance();
    void finish() {
        while (advance()) {
        }
    }
    // Lets the run start at a join, such as the head of a loop.
    void allow_join() { may_join_ = true; }

    [[nodiscard]] NodeId at() const { return at_; }
    [[nodiscard]] NodeId last() const { return last_; }
    [[nodiscard]] std::int32_t height() const { return height_; }
    // Whether the node reached belongs to this run alone.
    [[nodiscard]] bool owns_next() const {
        return (graph_[at_].predecessors == 1 || may_join_) && graph_[at_].region == region_;
    }

  private:
    const Graph& graph_;
    NodeId at_;
    NodeId last_ = kNoNode;
    RegionId region_;
    std::int32_t height_ = 0;
    bool may_join_ = false;
};

// The Branch that tests the one value computed from `start` on, or kNoNode.
NodeId test_at(const Graph& graph, NodeId start, bool may_join = false);

// The last node of the assignment target that starts at `start` and takes the top of the stack, or kNoNode.
NodeId target_end(const Graph& graph, NodeId start, int nesting = 0);

// The last node of the targets that take two or three values at once, as in `a, b = x, y`; or kNoNode. Either
// a Swap comes first, or stores to different locals come in reverse order, which nothing can observe.
NodeId parallel_end(const Graph& graph, NodeId start, std::size_t count);

// From 3.13, a store that the next one overwrites is a Pop. Gives that next Store, or kNoNode.
NodeId overwriting_store(const Graph& graph, NodeId pop);

}  // namespace dynascope

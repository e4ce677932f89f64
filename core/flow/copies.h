// Undoes the compiler's copying of code: loop tests, small exit blocks and `finally` bodies.
#pragma once

#include <span>

#include "flow/graph.h"

namespace dynascope {

// Groups the nodes that come from one line and from which the same things happen.
class Twins {
  public:
    Twins() = default;
    explicit Twins(const Graph& graph);

    // Nodes added to the graph later are their own.
    [[nodiscard]] NodeId first(NodeId id) const {
        return static_cast<std::size_t>(id) < first_.size() && id != kNoNode
                   ? first_[static_cast<std::size_t>(id)]
                   : id;
    }
    [[nodiscard]] bool same(NodeId a, NodeId b) const { return first(a) == first(b); }
    [[nodiscard]] bool any() const { return count_ > 0; }

  private:
    void group(const Graph& graph);
    bool group_loops(const Graph& graph);
    bool group_cycles(const Graph& graph, NodeId a, NodeId b);

    std::span<NodeId> first_;
    std::size_t count_ = 0;  // of nodes that are not the first of their group
};

// Whether the same few steps follow from both nodes, whatever their lines, up to an exit or a common node.
bool same_tail(const Graph& graph, NodeId a, NodeId b);

// Joins twins that start a statement. Those within one are joined by the expression that they end.
void merge_copies(Graph& graph, const Twins& twins);

// Where every way out of a region runs a copy of its handler, replaces each copy by a RunFinally node.
void fold_finally(Graph& graph, const Twins& twins);

// Makes one node of each set of cleanups that leave the same statement for the same place.
void merge_cleanups(Graph& graph);

}  // namespace dynascope

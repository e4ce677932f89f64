// Reverse postorder, dominators and loop heads. A region's handler counts as a successor of its entries.
#pragma once

#include <span>

#include "flow/graph.h"

namespace dynascope {

class Order {
  public:
    // Throws Unstructured for a loop with more than one entry.
    explicit Order(const Graph& graph);

    [[nodiscard]] std::int32_t rank(NodeId id) const { return facts(id).rank; }
    [[nodiscard]] NodeId dominator(NodeId id) const { return facts(id).dominator; }
    [[nodiscard]] bool is_join(NodeId id) const { return facts(id).forward_edges > 1; }
    [[nodiscard]] std::int32_t forward_edges(NodeId id) const { return facts(id).forward_edges; }
    [[nodiscard]] bool is_loop_head(NodeId id) const { return facts(id).is_loop_head; }

    // Whether every path to `id` passes `head`, given that some path does.
    [[nodiscard]] bool is_under(NodeId id, NodeId head) const {
        return id != head && facts(id).dominator != kNoNode && rank(facts(id).dominator) >= rank(head);
    }

    [[nodiscard]] std::span<const NodeId> successors(NodeId id) const;
    [[nodiscard]] std::span<const NodeId> predecessors(NodeId id) const;

  private:
    using RunId = std::int32_t;
    static constexpr RunId kNoRun = -1;

    struct Range {
        std::uint32_t first = 0;
        std::uint32_t size = 0;
    };
    // Nodes that follow each other with no other way in or out. The algorithms work on these, which are far
    // fewer.
    struct Run {
        NodeId first = kNoNode;
        NodeId last = kNoNode;
        Range successors;
        Range predecessors;
        RunId dominator = kNoRun;
    };
    struct Facts {
        std::int32_t rank = -1;
        NodeId dominator = kNoNode;
        std::int32_t forward_edges = 0;
        RunId run = kNoRun;
        bool is_loop_head = false;
    };

    static std::span<const NodeId> slice(std::span<const NodeId> all, Range range) {
        return all.subspan(range.first, range.size);
    }
    Facts& facts(NodeId id) { return facts_[static_cast<std::size_t>(id)]; }
    [[nodiscard]] const Facts& facts(NodeId id) const { return facts_[static_cast<std::size_t>(id)]; }
    Run& run(RunId id) { return runs_[static_cast<std::size_t>(id)]; }
    [[nodiscard]] const Run& run_of(NodeId id) const {
        return runs_[static_cast<std::size_t>(facts(id).run)];
    }

    [[nodiscard]] std::span<RegionId> find_entries() const;
    RunId add_run(NodeId first, std::span<const RegionId> entered_from);
    ArenaVector<RunId> walk();
    void number(std::span<const RunId> ordered);
    void find_dominators(std::span<const RunId> ordered);
    void check_loops(std::span<const RunId> ordered);

    const Graph& graph_;
    std::span<Facts> facts_;
    ArenaVector<Run> runs_;
    ArenaVector<NodeId> successors_;
    std::span<NodeId> predecessors_;
};

}  // namespace dynascope

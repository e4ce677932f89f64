#include "flow/order.h"

#include <algorithm>

namespace dynascope {

Order::Order(const Graph& graph)
    : graph_(graph), facts_(graph.table<Facts>()), runs_(*graph.scratch), successors_(*graph.scratch) {
    if (graph.is_straight) return;
    const ArenaVector<RunId> ordered = walk();
    number(ordered);
    find_dominators(ordered);
    if (std::ranges::any_of(runs_, [&](const Run& each) { return is_loop_head(each.first); }))
        check_loops(ordered);
}

std::span<const NodeId> Order::successors(NodeId id) const {
    const Run& own = run_of(id);
    return id == own.last ? slice(successors_, own.successors) : std::span(&graph_[id].next.to, 1);
}

std::span<const NodeId> Order::predecessors(NodeId id) const {
    const Run& own = run_of(id);
    return id == own.first ? slice(predecessors_, own.predecessors) : std::span(&facts(id).dominator, 1);
}

// For each node, the outermost region from which an edge comes.
std::span<RegionId> Order::find_entries() const {
    const std::span<RegionId> entered_from = graph_.table(kNoRegion);
    if (graph_.regions.empty()) return entered_from;
    std::ranges::transform(graph_.nodes, entered_from.begin(), &Node::region);
    const auto enter = [&](NodeId id, RegionId from) {
        RegionId& outer = entered_from[static_cast<std::size_t>(id)];
        while (outer != from && !graph_.encloses(outer, from)) outer = graph_.region(outer).parent;
    };
    enter(graph_.entry, kNoRegion);
    for (const Node& node : graph_.nodes) {
        if (node.predecessors == 0 || node.exits()) continue;
        enter(node.next.to, node.region);
        if (node.forks()) enter(node.jump.to, node.region);
    }
    for (const Region& region : graph_.regions) {
        if (region.handler != kNoNode) enter(region.handler, region.parent);
    }
    return entered_from;
}

Order::RunId Order::add_run(NodeId first, std::span<const RegionId> entered_from) {
    const auto added = static_cast<RunId>(runs_.size());
    NodeId last = first;
    for (;; last = graph_[last].next.to) {
        facts(last).run = added;
        const Node& node = graph_[last];
        if (node.forks() || node.exits() || graph_[node.next.to].predecessors != 1 ||
            node.region != entered_from[static_cast<std::size_t>(last)])
            break;
    }
    // Listed in the order of the source: the nearer successor first, and outer handlers last.
    const Node& node = graph_[last];
    const std::size_t start = successors_.size();
    if (!node.exits()) successors_.push_back(node.next.to);
    if (node.forks()) {
        successors_.push_back(node.jump.to);
        if (node.op == Op::Branch && graph_[node.jump.to].instruction < graph_[node.next.to].instruction) {
            std::swap(successors_[start], successors_.back());
        }
    }
    for (RegionId region = node.region; region != entered_from[static_cast<std::size_t>(last)];
         region = graph_.region(region).parent) {
        if (graph_.region(region).handler != kNoNode) successors_.push_back(graph_.region(region).handler);
    }
    runs_.push_back(
        {first,
         last,
         {static_cast<std::uint32_t>(start), static_cast<std::uint32_t>(successors_.size() - start)}});
    return added;
}

// Finds the runs, counts the edges into each, and gives them in reverse postorder.
ArenaVector<Order::RunId> Order::walk() {
    const std::span<const RegionId> entered_from = find_entries();
    const std::size_t usual = (graph_.nodes.size() / 4) + 8;
    ArenaVector<RunId> ordered(*graph_.scratch);
    ArenaVector<std::pair<RunId, std::uint32_t>> path(*graph_.scratch);
    ordered.reserve(usual);
    path.reserve(usual);
    runs_.reserve(usual);
    successors_.reserve(2 * usual);
    const auto descend = [&](NodeId first) {
        const RunId added = add_run(first, entered_from);
        path.emplace_back(added, run(added).successors.size);
    };
    descend(graph_.entry);
    while (!path.empty()) {
        auto& [id, left] = path.back();
        if (left == 0) {
            ordered.push_back(id);
            path.pop_back();
            continue;
        }
        const NodeId next = slice(successors_, run(id).successors)[--left];
        if (facts(next).run == kNoRun) descend(next);
        ++run(facts(next).run).predecessors.size;
    }
    std::ranges::reverse(ordered);
    return ordered;
}

// Ranks the nodes, and lists the predecessors of each run by rank.
void Order::number(std::span<const RunId> ordered) {
    std::uint32_t edges = 0;
    std::int32_t rank = 0;
    for (const RunId id : ordered) {
        Run& each = run(id);
        each.predecessors.first = edges;
        edges += std::exchange(each.predecessors.size, 0);
        facts(each.first).rank = rank++;
        for (NodeId at = each.first; at != each.last; at = graph_[at].next.to) {
            Facts& next = facts(graph_[at].next.to);
            next.rank = rank++;
            next.dominator = at;
            next.forward_edges = 1;
        }
    }
    predecessors_ = graph_.scratch->array<NodeId>(edges);
    for (const RunId id : ordered) {
        for (const NodeId next : slice(successors_, run(id).successors)) {
            Range& range = run(facts(next).run).predecessors;
            predecessors_[range.first + range.size++] = run(id).last;
        }
    }
}

// One pass is enough without irreducible loops, and those are refused.
void Order::find_dominators(std::span<const RunId> ordered) {
    for (const RunId id : ordered) {
        const NodeId first = run(id).first;
        RunId dominator = kNoRun;
        const std::span<const NodeId> sources = slice(predecessors_, run(id).predecessors);
        // Deepest first, so that the walk up a long `elif` chain is made once.
        for (const NodeId source : std::views::reverse(sources)) {
            if (rank(source) >= rank(first)) {
                facts(first).is_loop_head = true;
                continue;
            }
            ++facts(first).forward_edges;
            RunId other = facts(source).run;
            if (dominator == kNoRun) dominator = other;
            while (dominator != other) {
                RunId& deeper = rank(run(dominator).first) > rank(run(other).first) ? dominator : other;
                deeper = run(deeper).dominator;
            }
        }
        run(id).dominator = dominator;
        if (dominator != kNoRun) facts(first).dominator = run(dominator).last;
    }
}

// With the runs under each one counted, dominance is a comparison of intervals.
void Order::check_loops(std::span<const RunId> ordered) {
    const std::span<Range> intervals = graph_.scratch->array(runs_.size(), Range{0, 1});
    const auto of = [&](RunId id) -> Range& { return intervals[static_cast<std::size_t>(id)]; };
    const std::span<const RunId> dominated = ordered.subspan(1);
    for (const RunId id : std::views::reverse(dominated)) {
        Range& parent = of(run(id).dominator);
        of(id).first = parent.size;
        parent.size += of(id).size;
    }
    for (const RunId id : dominated) of(id).first += of(run(id).dominator).first;
    for (const RunId id : ordered) {
        const NodeId head = run(id).first;
        for (const NodeId source : predecessors(head)) {
            if (rank(source) >= rank(head) && of(facts(source).run).first - of(id).first >= of(id).size) {
                throw Unstructured("a loop has two entries", graph_.offset(head));
            }
        }
    }
}

}  // namespace dynascope

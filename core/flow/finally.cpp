// Finds the copies of `finally` bodies by walking each in step with the handler.
#include <optional>
#include <set>

#include "flow/copies.h"

namespace dynascope {
namespace {

struct Crossing {
    NodeId from = kNoNode;
    Edge Node::* edge = nullptr;
};

class CopyMatcher {
  public:
    CopyMatcher(const Graph& graph, const Twins& twins, RegionId region)
        : graph_(graph), twins_(twins), region_(region) {}

    // The edge by which the copy at `start` ends, which leads nowhere if the body always jumps away.
    std::optional<Edge> match(NodeId start) {
        pending_ = {{graph_.region(region_).handler, Edge{start}}};
        while (!pending_.empty()) {
            const auto [original, copy] = pending_.back();
            pending_.pop_back();
            if (seen_.emplace(original, copy.to).second && !compare(original, copy)) return std::nullopt;
        }
        return onward_;
    }

    [[nodiscard]] const Graph::NumberPairs& merged_annotations() const { return merged_annotations_; }

  private:
    [[nodiscard]] bool is_own(const Node& node, Op op) const { return node.op == op && node.aux == region_; }

    bool compare(NodeId original, Edge copy) {
        const Node& a = graph_[original];
        const Node& b = graph_[copy.to];
        if (is_own(a, Op::Reraise)) {
            if (onward_.to == kNoNode) onward_ = copy;
            return twins_.same(onward_.to, copy.to) || same_tail(graph_, onward_.to, copy.to);
        }
        if (is_own(a, Op::DropException)) {
            pending_.emplace_back(a.next.to, copy);
            return true;
        }
        if (is_own(a, Op::PopExcept)) {  // The body jumps away, and the copy drops a pending return value.
            if (b.depth > a.depth) {
                const Node& pop = b.is(Op::Swap, 2) ? graph_[b.next.to] : b;
                if (pop.op != Op::Pop) return false;
                copy = pop.next;
            }
            pending_.emplace_back(a.next.to, copy);
            return true;
        }
        if (original == copy.to) return true;
        const NodeId number = graph_.annotation_number(original);
        if (const NodeId other = graph_.annotation_number(copy.to); number != kNoNode && other != kNoNode) {
            merged_annotations_.emplace_back(graph_[number].constant->integer,
                                             graph_[other].constant->integer);
            pending_.emplace_back(graph_[number].next.to, graph_[other].next);
            return true;
        }
        const bool same_arg =
            a.arg == b.arg || a.op == Op::WithExcept || (a.is_none() && b.is_none()) ||
            (a.op == Op::Constant && b.op == Op::Constant && same_code(*a.constant, *b.constant));
        if (a.op != b.op || a.flag != b.flag || !same_arg) return false;
        if (can_raise(a) && !compare_handlers(a.region, b.region)) return false;
        if (!a.exits()) pending_.emplace_back(a.next.to, b.next);
        if (a.forks()) pending_.emplace_back(a.jump.to, b.jump);
        return true;
    }

    // A function in the body is compiled once for each copy.
    static bool same_code(const Constant& a, const Constant& b) {
        return a.code != nullptr && b.code != nullptr && a.code->name == b.code->name &&
               a.code->first_line == b.code->first_line &&
               std::ranges::equal(a.code->instructions, b.code->instructions) &&
               std::ranges::equal(a.code->line_table, b.code->line_table) &&
               std::ranges::equal(a.code->names, b.code->names);
    }

    static bool can_raise(const Node& node) {
        return node.op != Op::Constant && node.op != Op::Pop && node.op != Op::Swap &&
               node.op != Op::Return && node.op != Op::End;
    }

    bool compare_handlers(RegionId a, RegionId b) {
        const Region& own = graph_.region(region_);
        while (a != b && a != own.twin) {
            if (a == kNoRegion || b == kNoRegion) return false;
            const Region& x = graph_.region(a);
            const Region& y = graph_.region(b);
            if (x.kind != y.kind || (x.handler == kNoNode) != (y.handler == kNoNode)) return false;
            if (x.handler != kNoNode) pending_.emplace_back(x.handler, Edge{y.handler});
            a = x.parent;
            b = y.parent;
        }
        return a == b || b == own.parent;
    }

    const Graph& graph_;
    const Twins& twins_;
    RegionId region_;
    std::vector<std::pair<NodeId, Edge>> pending_;
    std::set<std::pair<NodeId, NodeId>> seen_;
    Graph::NumberPairs merged_annotations_;
    Edge onward_;
};

bool may_be_finally(const Region& region) {
    return region.kind == RegionKind::CatchAll && region.handler != kNoNode;
}

// A `finally` that only jumps looks like a bare `except`, and reads well as one unless it discards a return
// value.
bool reads_as_except(const Graph& graph, RegionId id, const std::vector<Crossing>& crossings) {
    const Region& region = graph.region(id);
    return graph[region.handler].op == Op::DropException &&
           std::ranges::none_of(crossings, [&](const Crossing& crossing) {
               if (crossing.edge == nullptr) return false;
               const Node& first = graph[(graph[crossing.from].*crossing.edge).to];
               return first.op == Op::Pop && first.depth > region.depth;
           });
}

void fold(Graph& graph, const Twins& twins, RegionId id, const std::vector<Crossing>& crossings) {
    if (reads_as_except(graph, id, crossings)) return;
    std::vector<Edge> onward;
    Graph::NumberPairs merged;
    for (const Crossing& crossing : crossings) {
        if (crossing.edge == nullptr) return;  // a return that skips the body
        CopyMatcher matcher(graph, twins, id);
        const std::optional<Edge> end = matcher.match((graph[crossing.from].*crossing.edge).to);
        if (!end) return;
        onward.push_back(*end);
        std::ranges::copy(matcher.merged_annotations(), std::back_inserter(merged));
    }
    std::ranges::copy(merged, std::back_inserter(graph.merged_annotations));
    graph.region(id).kind = RegionKind::Finally;
    for (std::size_t i = 0; i < crossings.size(); ++i) {
        const auto [from, edge] = crossings[i];
        const Node& first = graph[(graph[from].*edge).to];
        Node run{.op = Op::RunFinally,
                 .aux = id,
                 .next = onward[i],
                 .region = graph.region(id).parent,
                 .depth = first.depth,
                 .instruction = first.instruction,
                 .line = graph[from].line};
        if (run.next.to == kNoNode) {  // Nothing follows a body that always jumps away.
            Node dead_end = run;
            dead_end.op = Op::Unreachable;
            run.next = {graph.add(dead_end)};
        }
        const NodeId added = graph.add(run);
        (graph[from].*edge).to = added;
    }
}

}  // namespace

void fold_finally(Graph& graph, const Twins& twins) {
    if (std::ranges::none_of(graph.regions, may_be_finally)) return;
    std::vector<std::vector<Crossing>> crossings(graph.regions.size());
    const auto record = [&](NodeId from, Edge Node::* edge) {
        const RegionId reached = edge == nullptr ? kNoRegion : graph[(graph[from].*edge).to].region;
        for (RegionId id = graph[from].region; !graph.encloses(id, reached); id = graph.region(id).parent) {
            crossings[static_cast<std::size_t>(id)].push_back({from, edge});
        }
    };
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph[id];
        if (node.predecessors == 0 || node.region == kNoRegion) continue;
        if (node.op == Op::Return) record(id, nullptr);
        if (!node.exits()) record(id, &Node::next);
        if (node.forks()) record(id, &Node::jump);
    }
    // Regions are numbered outside in, so a body is compared before the regions within it change.
    for (RegionId id = 0; static_cast<std::size_t>(id) < crossings.size(); ++id) {
        if (may_be_finally(graph.region(id))) fold(graph, twins, id, crossings[static_cast<std::size_t>(id)]);
    }
    graph.count_predecessors();
}

}  // namespace dynascope

#include "flow/copies.h"

#include <bit>
#include <map>
#include <ranges>
#include <tuple>

#include "bytecode/versions.h"
#include "flow/stack_effect.h"

namespace dynascope {
namespace {

bool ends_statement(const Node& node) {
    switch (node.op) {
        case Op::Pop:
        case Op::Store:
        case Op::StoreAttribute:
        case Op::StoreSubscript:
        case Op::StoreSlice:
        case Op::Delete:
        case Op::DeleteAttribute:
        case Op::DeleteSubscript:
        case Op::ExitWith:
        case Op::PopExcept:
        case Op::SetupAnnotations:
        case Op::ImportStar: return true;
        default: return false;
    }
}

bool is_end(const Graph& graph, const Node& node) {
    return node.op == Op::End || (node.is_none() && graph[node.next.to].op == Op::Return);
}

// Whether an edge leads out of any expression, as far as its two ends tell.
bool starts_statement(const Graph& graph, NodeId source, Edge edge) {
    const Node& from = graph[source];
    const Node& node = graph[edge.to];
    // These end an expression or an or-pattern.
    if (node.op == Op::Pop || node.op == Op::Store ||
        (node.op == Op::Swap && graph[node.next.to].op != Op::Copy))
        return true;
    const bool changes_line = from.line != node.line || edge.marked() || node.instruction < from.instruction;
    if (from.op == Op::Branch) return changes_line && from.keep() == Keep::Neither;
    if (from.op == Op::ForIter) return changes_line && stack_effect(node).pops == 0;
    const bool is_walrus = from.op == Op::Store && source > 0 && graph[source - 1].is(Op::Copy, 1);
    return ends_statement(from) && !is_walrus && (from.op != Op::Store || stack_effect(node).pops == 0);
}

bool is_cleanup(const Node& node) {
    return node.op == Op::ExitWith || node.op == Op::Reraise ||
           (node.op >= Op::DropException && node.op <= Op::RunFinally);
}

auto action(const Node& node) {
    return std::tuple(node.op, node.flag, node.arg, node.aux, node.line, node.region, node.depth);
}

class CleanupMerger {
  public:
    explicit CleanupMerger(Graph& graph)
        : graph_(graph), merged_(graph.table(kNoNode)), first_(*graph.scratch) {}

    void redirect(Edge& edge, std::int32_t line, int nesting = 0) {
        constexpr int kLongestChain = 500;
        const Node& node = graph_[edge.to];
        if (!is_cleanup(node) || nesting > kLongestChain) return;
        // In a handler, the first step of a jump statement takes the place of its no-op.
        const bool is_first_step = node.op == Op::PopExcept || node.op == Op::DropException;
        if (is_first_step && !edge.marked() && line != kNoLine && node.line > line)
            edge.anchor = node.instruction;
        edge.to = merged(edge.to, nesting);
    }

  private:
    using Key = std::tuple<Op, std::int32_t, RegionId, std::int32_t, std::int32_t, NodeId>;

    NodeId merged(NodeId id, int nesting) {
        NodeId& known = merged_[static_cast<std::size_t>(id)];
        if (known != kNoNode) return known;
        known = id;
        // The clearing of an exception's name belongs to the PopExcept before it.
        const NodeId store = graph_.follower(graph_.follower(id, Op::Constant), Op::Store);
        const NodeId cleared = graph_[id].op == Op::PopExcept ? graph_.follower(store, Op::Delete) : kNoNode;
        Node& last = graph_[cleared == kNoNode ? id : cleared];
        if (!last.exits()) redirect(last.next, last.line, nesting + 1);
        const Node& node = graph_[id];
        const std::int32_t name = cleared == kNoNode ? -1 : last.arg;
        return known =
                   first_.try_emplace({node.op, node.aux, node.region, node.depth, name, last.next.to}, id)
                       .first->second;
    }

    Graph& graph_;
    std::span<NodeId> merged_;
    std::map<Key, NodeId, std::less<>, ArenaAllocator<std::pair<const Key, NodeId>>> first_;
};

}  // namespace

void merge_cleanups(Graph& graph) {
    if (graph.regions.empty()) return;
    CleanupMerger merger(graph);
    for (Node& node : graph.nodes) {
        if (node.predecessors == 0 || node.exits() || node.op == Op::ExceptMatch) continue;
        merger.redirect(node.next, node.line);
        if (node.forks()) merger.redirect(node.jump, node.line);
    }
    graph.count_predecessors();
}

Twins::Twins(const Graph& graph) : first_(graph.table<NodeId>()) {
    for (NodeId id = 0; id < graph.size(); ++id) first_[static_cast<std::size_t>(id)] = id;
    // A backward edge is seen before its target's group is known, so loops within loops take another round.
    constexpr int kMostRounds = 6;
    const auto has_stale_edge = [&](NodeId id) {
        const Node& node = graph[id];
        return (node.next.to < id && first(node.next.to) != node.next.to) ||
               (node.jump.to < id && first(node.jump.to) != node.jump.to);
    };
    for (int round = 0; round < kMostRounds; ++round) {
        const std::size_t before = count_;
        group(graph);
        if (group_loops(graph)) continue;
        if (count_ == before || std::ranges::none_of(std::views::iota(0, graph.size()), has_stale_edge))
            break;
    }
}

// A comprehension in the test of a `while` is copied with it. Grouping by successors never enters a cycle.
bool Twins::group_loops(const Graph& graph) {
    const Version version = graph.code->version;
    if (!python::inlines_comprehensions(version) || !python::repeats_loop_tests(version)) return false;
    std::map<std::pair<std::int32_t, NodeId>, NodeId> last_loops;  // by line and by what follows
    bool changed = false;
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        const Node& node = graph[id];
        if (node.op != Op::ForIter || node.depth < 2) continue;
        const NodeId last = last_loops.try_emplace({node.line, first(node.jump.to)}, id).first->second;
        if (!same(id, last)) changed |= group_cycles(graph, id, last);
    }
    return changed;
}

// Walks from both nodes in step. If no pair on the way differs, all of them are twins.
bool Twins::group_cycles(const Graph& graph, NodeId a, NodeId b) {
    constexpr std::size_t kLongest = 2000;
    std::map<NodeId, NodeId> pairs;
    for (std::vector<std::pair<NodeId, NodeId>> pending{{a, b}}; !pending.empty();) {
        const auto [x, y] = pending.back();
        pending.pop_back();
        if (same(x, y)) continue;
        if (x == kNoNode || x > y || action(graph[x]) != action(graph[y]) || pairs.size() > kLongest)
            return false;
        const auto [known, is_new] = pairs.try_emplace(x, y);
        if (known->second != y) return false;
        if (!is_new) continue;
        pending.emplace_back(graph[x].next.to, graph[y].next.to);
        pending.emplace_back(graph[x].jump.to, graph[y].jump.to);
    }
    for (const auto& [x, y] : std::views::reverse(pairs)) first_[static_cast<std::size_t>(x)] = first(y);
    count_ += pairs.size();
    return true;
}

void Twins::group(const Graph& graph) {
    count_ = 0;
    const auto key = [&](const Node& node) {
        return std::tuple(action(node), first(node.next.to), first(node.jump.to));
    };
    const Arena::Scope scope(*graph.scratch);
    const std::span<NodeId> table = graph.scratch->array(std::bit_ceil(2 * graph.nodes.size()), kNoNode);
    const std::size_t mask = table.size() - 1;
    const auto enter = [&](NodeId id) {
        const Node& node = graph[id];
        auto hash = static_cast<std::uint64_t>(first(node.next.to));
        for (const std::int32_t part : {node.line, node.arg, node.aux, node.region,
                                        static_cast<std::int32_t>(node.op), first(node.jump.to)}) {
            hash = (hash ^ static_cast<std::uint64_t>(part)) * 0x9E3779B97F4A7C15U;
        }
        std::size_t place = (hash >> 32) & mask;
        while (table[place] != kNoNode && key(graph[table[place]]) != key(node)) place = (place + 1) & mask;
        if (table[place] == kNoNode) {
            table[place] = id;
        } else {
            first_[static_cast<std::size_t>(id)] = table[place];
            ++count_;
        }
    };
    // Twins lead to one group, and most groups have one way in. So a node waits there until a second comes.
    constexpr NodeId kSeveral = -2;
    const std::span<NodeId> waiting = graph.table(kNoNode);
    // Backwards, since a node's group depends on those of its successors.
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        if (const NodeId next = first(graph[id].next.to); next != kNoNode) {
            NodeId& earlier = waiting[static_cast<std::size_t>(next)];
            if (earlier == kNoNode) {
                earlier = id;
                continue;
            }
            if (earlier != kSeveral) enter(std::exchange(earlier, kSeveral));
        }
        enter(id);
    }
}

bool same_tail(const Graph& graph, NodeId a, NodeId b) {
    constexpr int kLongest = 24;
    for (int steps = 0; a != b; ++steps) {
        const Node& x = graph[a];
        const Node& y = graph[b];
        if (is_end(graph, x) && is_end(graph, y)) return true;
        if (steps > kLongest || x.op != y.op || x.arg != y.arg || x.flag != y.flag || x.aux != y.aux ||
            x.region != y.region)
            return false;
        if (x.exits()) return true;
        if (x.forks() && x.jump.to != y.jump.to) return false;
        a = x.next.to;
        b = y.next.to;
    }
    return true;
}

void merge_copies(Graph& graph, const Twins& twins) {
    if (!twins.any()) return;
    // A group is merged unless one of its nodes lies within an expression.
    const std::span<bool> is_within = graph.table(false);
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph[id];
        if (node.predecessors == 0 || node.exits() || node.op == Op::Nop) continue;
        for (const Edge edge : {node.next, node.jump}) {
            if (edge.to != kNoNode && !starts_statement(graph, id, edge))
                is_within[static_cast<std::size_t>(edge.to)] = true;
        }
    }
    const std::span<NodeId> chosen = graph.table(kNoNode);
    bool changed = false;
    const auto redirect = [&](NodeId& to) {
        if (is_within[static_cast<std::size_t>(to)]) return;
        NodeId& choice = chosen[static_cast<std::size_t>(twins.first(to))];
        if (choice == kNoNode) choice = to;
        changed |= std::exchange(to, choice) != choice;
    };
    redirect(graph.entry);
    for (Region& region : graph.regions) {
        if (region.handler != kNoNode) redirect(region.handler);
    }
    for (Node& node : graph.nodes) {
        if (node.predecessors == 0 || node.exits()) continue;
        redirect(node.next.to);
        if (node.forks()) redirect(node.jump.to);
    }
    if (changed) graph.count_predecessors();
}

}  // namespace dynascope

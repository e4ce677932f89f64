// Finds where the cases of a `match` start, and replaces their tests by Case nodes.
#include "bytecode/versions.h"
#include "lift/case_tests.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

// Where a guard fails, if one stands here: the other edge of the branch that leads to dropping the subject.
Edge guard_failure(const Graph& graph, NodeId start) {
    const std::int32_t depth = graph[start].depth;
    for (NodeId id = start; id + 1 < graph.size() && graph[id].depth >= depth; ++id) {
        const Node& node = graph[id];
        if (node.op == Op::Branch && node.depth == depth + 1 && node.keep() == Keep::Neither) {
            for (const auto& [passed, failed] :
                 {std::pair(node.next, node.jump), std::pair(node.jump, node.next)}) {
                if (graph[passed.to].op == Op::Pop && graph[passed.to].depth == depth &&
                    passed.to < failed.to)
                    return failed;
            }
        }
        if (node.depth - stack_effect(node).pops < depth) break;
    }
    return {};
}

// Where the pattern starts that this node is evidence of, or kNoNode.
NodeId pattern_start(const Graph& graph, NodeId id) {
    const Node& node = graph[id];
    if (!graph.reuses_values) return kNoNode;
    if (node.op == Op::IsSequence || node.op == Op::IsMapping) return id;
    if (node.is(Op::Copy, 1)) return graph[node.next.to].op == Op::Attribute ? kNoNode : id;
    if (node.op != Op::MatchClass) return kNoNode;
    NodeId start = id - 2;
    while (start > 0 && graph[start].op == Op::Attribute) --start;
    return start >= 0 && graph[start].op == Op::Load ? start : kNoNode;
}

// Where the guard starts that this branch ends, if only a subject comes before it; or kNoNode.
NodeId first_guard_start(const Graph& graph, NodeId branch) {
    const Node& test = graph[branch];
    const std::int32_t depth = test.depth - 1;
    if (test.op != Op::Branch || depth == 0 ||
        (graph[test.next.to].op != Op::Pop && graph[test.jump.to].op != Op::Pop))
        return kNoNode;
    for (NodeId id = branch - 1; id >= 0; --id) {
        const Node& node = graph[id];
        if (!node.computes_value() && node.op != Op::Branch) break;
        if (node.depth - stack_effect(node).pops >= depth) continue;
        const bool is_subject = node.op != Op::Iterate && node.op != Op::Branch && node.next.to == id + 1;
        const Node& guard = graph[id + 1];
        return is_subject && guard.depth == depth && guard.line > node.line ? id + 1 : kNoNode;
    }
    return kNoNode;
}

// Puts the Case of `case _ if guard` before its guard, which is all that is left of it. Gives the next case.
NodeId insert_wildcard(Unit& unit, Graph& graph, NodeId guard) {
    if (!python::erases_wildcard_patterns(unit.code.version) || unit.job.is_rewritten) return kNoNode;
    const Edge failure = guard_failure(graph, guard);
    if (failure.to == kNoNode || graph[failure.to].depth != graph[guard].depth ||
        (!read_case(unit, graph, failure.to) && guard_failure(graph, failure.to).to == kNoNode))
        return kNoNode;
    Node wildcard = graph[guard];
    wildcard.op = Op::Case;
    wildcard.arg = static_cast<std::int32_t>(graph.patterns.size());
    wildcard.flag = 1;
    wildcard.next = {guard};
    wildcard.jump = failure;
    graph.patterns.push_back(unit.job.build.expr(ExprKind::MatchAs, {nullptr, nullptr}));
    unit.job.spend(graph.nodes.size() / 16);
    for (Node& node : graph.nodes) {
        for (Edge* edge : {&node.next, &node.jump}) {
            if (edge->to == guard) edge->to = graph.size();
        }
    }
    graph.add(wildcard);
    return failure.to;
}

// Gives the next case, if this one keeps the subject for it.
NodeId replace_case(Unit& unit, Graph& graph, NodeId start, bool follows_case) {
    const std::optional<CaseTests> tests = read_case(unit, graph, start);
    if (!tests) return kNoNode;
    Edge failure = tests->failure;
    if (failure.to == kNoNode && tests->keeps_subject) failure = guard_failure(graph, tests->success.to);
    if (failure.to == kNoNode && (tests->keeps_subject || !follows_case)) return kNoNode;
    Node& node = graph[start];
    graph.patterns.push_back(spell_pattern(unit, graph, *tests));
    node.op = Op::Case;
    node.arg = static_cast<std::int32_t>(graph.patterns.size()) - 1;
    node.flag = tests->keeps_subject ? 1 : 0;
    node.next = tests->success;
    // A last case that cannot fail has one way to go.
    node.jump = failure.to == kNoNode ? node.next : failure;
    return tests->keeps_subject ? failure.to : kNoNode;
}

}  // namespace

void find_patterns(Unit& unit, Graph& graph) {
    if (graph.is_expression) return;
    const std::size_t known = graph.patterns.size();
    std::vector<bool> is_covered;
    for (NodeId id = 0; id < graph.size(); ++id) {
        const auto index = static_cast<std::size_t>(id);
        if (graph[id].predecessors == 0 || (index < is_covered.size() && is_covered[index])) continue;
        const NodeId guard = first_guard_start(graph, id);
        NodeId start = guard == kNoNode ? pattern_start(graph, id) : insert_wildcard(unit, graph, guard);
        for (bool follows_case = guard != kNoNode; start != kNoNode && graph[start].op != Op::Case;
             follows_case = true) {
            const NodeId next = replace_case(unit, graph, start, follows_case);
            if (graph[start].op != Op::Case) {
                start = follows_case ? insert_wildcard(unit, graph, start) : kNoNode;
                continue;
            }
            // The tests that the Case replaces lie between it and its body.
            is_covered.resize(graph.nodes.size());
            for (NodeId test = start + 1; test < graph.size() && graph[test].depth >= graph[start].depth &&
                                          test != graph[start].next.to;
                 ++test) {
                is_covered[static_cast<std::size_t>(test)] = true;
            }
            start = next;
        }
    }
    if (graph.patterns.size() != known) graph.count_predecessors();
}

}  // namespace dynascope

// Finds where the cases of a `match` start, and replaces their tests by Case nodes.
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
    if (node.op == Op::IsSequence || node.op == Op::IsMapping) return id;
    if (node.is(Op::Copy, 1)) return graph[node.next.to].op == Op::Attribute ? kNoNode : id;
    if (node.op != Op::MatchClass) return kNoNode;
    NodeId start = id - 2;
    while (start > 0 && graph[start].op == Op::Attribute) --start;
    return start >= 0 && graph[start].op == Op::Load ? start : kNoNode;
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
    if (graph.is_expression || !graph.reuses_values) return;
    const std::size_t known = graph.patterns.size();
    std::vector<bool> is_covered;
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (graph[id].predecessors == 0 || (!is_covered.empty() && is_covered[static_cast<std::size_t>(id)]))
            continue;
        NodeId start = pattern_start(graph, id);
        for (bool follows_case = false; start != kNoNode && graph[start].op != Op::Case;
             follows_case = true) {
            const NodeId next = replace_case(unit, graph, start, follows_case);
            if (graph[start].op != Op::Case) break;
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

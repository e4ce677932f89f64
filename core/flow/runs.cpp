#include "flow/runs.h"

#include <array>

#include "bytecode/versions.h"

namespace dynascope {

bool ExpressionRun::advance() {
    if (!owns_next()) return false;
    const Node& node = graph_[at_];
    NodeId end = at_;
    StackEffect effect = stack_effect(node);
    if (node.op == Op::Arm) {
        end = node.jump.to;
        effect = {1, 1};
    } else if (node.op == Op::Comprehension) {
        end = node.jump.to;
    } else if (node.is(Op::Copy, 1)) {
        end = graph_.follower(at_, Op::Store);  // a walrus
        effect = {1, 1};
    } else if (!node.computes_value() || node.op == Op::Filter || node.op == Op::Element) {
        return false;
    }
    if (end == kNoNode || effect.pops > height_) return false;
    height_ += effect.pushes - effect.pops;
    last_ = end;
    at_ = graph_[end].next.to;
    may_join_ = false;
    return true;
}

NodeId test_at(const Graph& graph, NodeId start, bool may_join) {
    ExpressionRun run(graph, start);
    if (may_join) run.allow_join();
    run.finish();
    return run.height() == 1 && run.owns_next() && graph[run.at()].op == Op::Branch ? run.at() : kNoNode;
}

NodeId overwriting_store(const Graph& graph, NodeId pop) {
    if (!python::pops_overwritten_stores(graph.code->version)) return kNoNode;
    NodeId id = pop;
    while (id != kNoNode && graph[id].op == Op::Pop) id = graph.follower(id);
    return id != kNoNode && graph[id].op == Op::Store && graph[id].scope() == Scope::Local ? id : kNoNode;
}

NodeId parallel_end(const Graph& graph, NodeId start, std::size_t count) {
    if (count < 2 || count > 3) return kNoNode;
    NodeId end = start;
    if (graph[start].is(Op::Swap, static_cast<std::int32_t>(count))) {
        for (std::size_t i = 0; i < count && end != kNoNode; ++i)
            end = target_end(graph, graph.follower(end), 1);
        return end;
    }
    std::array<std::int32_t, 3> stored{-1, -1, -1};
    for (std::size_t i = 0; i < count; ++i) {
        if (i > 0) end = graph.follower(end);
        if (i > 0 && end != kNoNode && graph[end].op == Op::Pop &&
            python::pops_overwritten_stores(graph.code->version))
            continue;  // overwritten
        if (end == kNoNode || graph[end].op != Op::Store || graph[end].scope() != Scope::Local ||
            std::ranges::count(stored, graph[end].arg) > 0) {
            return kNoNode;
        }
        stored.at(i) = graph[end].arg;
    }
    return python::absorbs_swaps_into_stores(graph.code->version) ? end : kNoNode;
}

NodeId target_end(const Graph& graph, NodeId start, int nesting) {
    constexpr int kDeepestTarget = 200;
    if (start == kNoNode || nesting > kDeepestTarget) return kNoNode;
    const Node& node = graph[start];
    if (node.op == Op::Store) return start;
    if (node.op == Op::Pop)
        return nesting > 0 && overwriting_store(graph, start) != kNoNode ? start : kNoNode;
    if (node.op == Op::Unpack || node.op == Op::UnpackStarred) {
        NodeId end = start;
        for (std::int32_t left = stack_effect(node).pushes; left > 0 && end != kNoNode; --left) {
            end = target_end(graph, graph.follower(end), nesting + 1);
        }
        return end;
    }
    ExpressionRun run(graph, start);
    run.allow_join();
    run.finish();
    const Node& store = graph[run.at()];
    const bool stores =
        store.op == Op::StoreAttribute || store.op == Op::StoreSubscript || store.op == Op::StoreSlice;
    return stores && run.owns_next() && stack_effect(store).pops == run.height() + 1 ? run.at() : kNoNode;
}

}  // namespace dynascope

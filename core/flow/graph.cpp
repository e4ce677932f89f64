#include "flow/graph.h"

#include "bytecode/versions.h"

namespace dynascope {

NodeId Graph::insert_after(NodeId id, Op op, std::uint8_t flag) {
    Node node = (*this)[id];
    node.op = op;
    node.flag = flag;
    node.jump = {};
    node.predecessors = 1;
    const NodeId added = add(node);
    (*this)[id].next = {added};
    return added;
}

std::string_view Graph::name(const Node& node) const {
    const bool scoped = node.op == Op::Load || node.op == Op::Store || node.op == Op::Delete ||
                        node.op == Op::BindException || node.op == Op::LoadCell;
    const auto index = static_cast<std::size_t>(node.arg);
    if (scoped && (node.scope() == Scope::Local || node.scope() == Scope::Cell)) {
        return code->variables[index].name;
    }
    return code->names[index];
}

NodeId Graph::follower(NodeId id) const {
    if (id == kNoNode) return kNoNode;
    const Node& node = (*this)[id];
    if (node.forks() || node.exits()) return kNoNode;
    const Node& after = (*this)[node.next.to];
    return after.predecessors == 1 && after.region == node.region ? node.next.to : kNoNode;
}

NodeId Graph::follower(NodeId id, Op op) const {
    const NodeId after = follower(id);
    return after != kNoNode && (*this)[after].op == op ? after : kNoNode;
}

NodeId Graph::follower(NodeId id, Op op, std::int32_t arg) const {
    const NodeId after = follower(id);
    return after != kNoNode && (*this)[after].is(op, arg) ? after : kNoNode;
}

NodeId Graph::annotation_number(NodeId id) const {
    const Node& node = (*this)[id];
    if (!python::defers_annotations(code->version) || code->has(code_flag::kOptimized) ||
        node.op != Op::Load || name(node) != "__conditional_annotations__")
        return kNoNode;
    const NodeId number = follower(id, Op::Constant);
    const NodeId add = follower(number, Op::SetAdd, 1);
    return add != kNoNode && (*this)[(*this)[add].next.to].op == Op::Pop ? number : kNoNode;
}

bool Graph::encloses(RegionId outer, RegionId inner) const {
    if (outer == kNoRegion) return true;
    while (inner != kNoRegion && region(inner).level > region(outer).level) inner = region(inner).parent;
    return inner == outer;
}

void Graph::count_predecessors() {
    for (Node& node : nodes) node.predecessors = 0;
    const Arena::Scope scope(*scratch);
    const std::span<bool> entered = scratch->array<bool>(regions.size());
    ArenaVector<NodeId> pending(*scratch);
    pending.reserve(nodes.size());
    const auto is_new = [&](NodeId id) { return id != kNoNode && (*this)[id].predecessors++ == 0; };
    if (is_new(entry)) pending.push_back(entry);
    while (!pending.empty()) {
        NodeId id = pending.back();
        pending.pop_back();
        do {
            const Node& node = (*this)[id];
            if (node.forks() && is_new(node.jump.to)) pending.push_back(node.jump.to);
            for (RegionId outer = node.region;
                 outer != kNoRegion && !std::exchange(entered[static_cast<std::size_t>(outer)], true);
                 outer = region(outer).parent) {
                if (is_new(region(outer).handler)) pending.push_back(region(outer).handler);
            }
            id = node.exits() ? kNoNode : node.next.to;
        } while (is_new(id));
    }
}

}  // namespace dynascope

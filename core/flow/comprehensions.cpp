#include "flow/comprehensions.h"

#include "flow/runs.h"

namespace dynascope {
namespace {

class Straightener {
  public:
    explicit Straightener(Graph& graph) : graph_(graph) {}

    void run(NodeId loop) {
        const bool is_generator = graph_.is_expression && graph_.code->name == "<genexpr>";
        if (is_generator && unpacks_element(loop)) return;
        // A function that is handed an iterator must not call `__iter__` on it, as a comprehension would.
        const Op before = loop > 0 ? graph_[loop - 1].op : Op::Nop;
        if (!graph_.is_expression && before != Op::Iterate && before != Op::Accumulator) return;
        NodeId last = graph_[graph_[loop].next.to].predecessors == 1
                          ? target_end(graph_, graph_[loop].next.to)
                          : kNoNode;
        NodeId element = kNoNode;
        NodeId at = last == kNoNode ? kNoNode : graph_[last].next.to;
        while (at != kNoNode && element == kNoNode) {
            if (at == loop) at = revive_element(loop, last);
            if (at == kNoNode) return;
            ExpressionRun run(graph_, at);
            // An inner loop of this comprehension takes the only value; one of another leaves its container.
            while ((graph_[run.at()].op != Op::Comprehension || run.height() != 1) && run.advance()) {
            }
            if (!run.owns_next() || graph_[at].region != graph_[loop].region) return;
            const Node node = graph_[run.at()];
            const std::int32_t operands = node.op == Op::DictAdd ? 2 : 1;
            if (run.height() > operands) {  // `for a, b in [(x, y)]`
                last = parallel_end(graph_, run.at(), static_cast<std::size_t>(run.height()));
                at = last == kNoNode ? kNoNode : graph_[last].next.to;
            } else if (run.height() != operands) {
                return;
            } else if (node.op == Op::Comprehension) {
                element = node.jump.to;
            } else if (node.op == Op::Element ||
                       (node.op >= Op::ListAppend && node.op <= Op::DictUpdate && node.arg > 1) ||
                       (is_generator && node.op == Op::Pop && graph_[run.last()].op == Op::Yield)) {
                element = run.at();
            } else if (node.op == Op::Branch && node.next.to == loop && node.jump.to == loop) {
                const NodeId revived = revive_element(loop, run.at());
                if (revived == kNoNode) return;
                filters_.push_back(run.at());
                at = revived;
            } else if (node.op == Op::Branch && node.keep() == Keep::Neither &&
                       (node.next.to == loop) != (node.jump.to == loop)) {
                filters_.push_back(run.at());
                at = node.next.to == loop ? node.jump.to : node.next.to;
            } else {  // `for y in [value]` is compiled as an assignment.
                last = run.at() == at ? kNoNode : target_end(graph_, run.at());
                at = last == kNoNode ? kNoNode : graph_[last].next.to;
            }
        }
        if (element == kNoNode || graph_[element].next.to != loop) return;
        const auto own_edges = static_cast<std::int32_t>(filters_.size()) + 1;
        if (graph_[loop].predecessors != own_edges + 1) return;

        for (const NodeId id : filters_) {
            Node& filter = graph_[id];
            filter.op = Op::Filter;
            filter.flag = filter.next.to == loop ? 1 : 0;
            filter.next = {filter.flag == 1 ? filter.jump.to : filter.next.to};
            filter.jump = {};
        }
        Node& end = graph_[element];
        if (end.op != Op::Element) {
            end.flag = static_cast<std::uint8_t>(end.op);
            end.op = Op::Element;
        }
        end.next = graph_[loop].jump;
        graph_[loop].op = Op::Comprehension;
        graph_[loop].jump = {element};
        graph_[loop].predecessors = 1;
    }

  private:
    // The operation by which a comprehension around this loop would add its element, or Nop if there is none.
    [[nodiscard]] Op adding_op(NodeId loop) const {
        const std::string_view name = graph_.is_expression ? graph_.code->name : "";
        Op container = name == "<listcomp>" ? Op::BuildList : (name == "<setcomp>" ? Op::BuildSet : Op::Nop);
        if (name == "<dictcomp>") container = Op::BuildDict;
        // The iterator of each outer loop lies between the container and this one's.
        std::int32_t lowest = graph_[loop].depth;  // An earlier comprehension's container is gone by now.
        for (NodeId id = loop - 1; id >= 0 && container == Op::Nop && graph_[id].depth > 0; --id) {
            if (graph_[id].op == Op::Accumulator && graph_[id].depth < lowest)
                container = static_cast<Op>(graph_[id].flag);
            lowest = std::min(lowest, graph_[id].depth);
            if (graph_[id].op == Op::Element || graph_[id].op == Op::Pop) break;
        }
        if (container == Op::Nop) return name == "<genexpr>" ? Op::Pop : Op::Nop;
        return container == Op::BuildList ? Op::ListAppend
                                          : (container == Op::BuildSet ? Op::SetAdd : Op::DictAdd);
    }

    // `[x for x in items if False]` has lost its element. Puts a filter and a stand-in after `from`.
    NodeId revive_element(NodeId loop, NodeId from) {
        static constexpr Constant kFalse{.kind = ConstantKind::False};
        const Op adds = adding_op(loop);
        if (adds == Op::Nop) return kNoNode;
        NodeId last = from;
        const auto add = [&](Op op) {
            last = graph_.insert_after(last, op);
            graph_[last].constant = &kFalse;
            graph_[last].arg = op == Op::Constant ? -1 : 2;
        };
        add(Op::Constant);
        add(Op::Branch);
        graph_[last].jump = {loop};
        ++graph_[loop].predecessors;
        add(Op::Constant);
        if (adds == Op::DictAdd || adds == Op::Pop) add(adds == Op::Pop ? Op::Yield : Op::Constant);
        add(adds);
        return graph_[from].next.to;
    }

    // `(*items for ...)` yields from an inner loop that has no target.
    bool unpacks_element(NodeId loop) {
        Node& node = graph_[loop];
        const NodeId pop =
            graph_[node.next.to].op == Op::Yield ? graph_.follower(node.next.to, Op::Pop) : kNoNode;
        if (pop == kNoNode || graph_[pop].next.to != loop) return false;
        node.op = Op::Element;
        node.flag = static_cast<std::uint8_t>(Op::ListExtend);
        node.next = std::exchange(node.jump, {});
        node.predecessors = 1;
        return true;
    }

    Graph& graph_;
    std::vector<NodeId> filters_;
};

}  // namespace

bool collapse_comprehension(Graph& graph, NodeId loop) {
    const NodeId size = graph.size();
    Straightener(graph).run(loop);
    return graph[loop].op != Op::ForIter || graph.size() != size;
}

}  // namespace dynascope

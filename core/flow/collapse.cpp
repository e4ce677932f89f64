#include "flow/collapse.h"

#include <algorithm>
#include <set>

#include "bytecode/constants.h"
#include "bytecode/versions.h"
#include "flow/callees.h"
#include "flow/comprehensions.h"
#include "flow/runs.h"

namespace dynascope {
namespace {

// An exit block that was copied has at most four instructions, each of up to three nodes.
constexpr std::ptrdiff_t kLongestCopy = 12;

Edge& edge(Node& node, bool truth) { return truth ? node.next : node.jump; }

bool keeps(const Node& node, bool truth) { return node.keep() == (truth ? Keep::IfTrue : Keep::IfFalse); }

bool folds_constants(Op op) {
    return op == Op::BuildTuple || op == Op::Unary || op == Op::Binary || op == Op::Subscript;
}

class Collapser {
  public:
    Collapser(Graph& graph, const Twins& twins)
        : graph_(graph),
          twins_(twins),
          if_true_(*graph.scratch),
          if_false_(*graph.scratch),
          retested_(*graph.scratch) {}

    // Backwards, so that whatever an arm holds is straight by the time its branch is looked at.
    void run() {
        const NodeId count = graph_.size();
        for (NodeId id = count - 1; graph_.reuses_values && id >= 0; --id) {
            if (graph_[id].is(Op::Swap, 2) && graph_[id].predecessors > 0) chain_comparison(id);
        }
        for (NodeId id = count - 1; threads_values() && id >= 0; --id) {
            if (graph_[id].op == Op::Branch && graph_[id].predecessors > 1) unthread(id);
        }
        for (NodeId id = count - 1; id >= 0; --id) {
            if (graph_[id].predecessors == 0) continue;
            if (graph_[id].op == Op::ForIter) changed_ |= collapse_comprehension(graph_, id);
            for (NodeId branch = id; branch != kNoNode && graph_[branch].op == Op::Branch;)
                branch = reduce(branch);
        }
        if (changed_) graph_.count_predecessors();
        check_single_tests();
    }

  private:
    [[nodiscard]] bool threads_values() const { return python::threads_tested_values(graph_.code->version); }

    // Joined tests are only right within an expression. A temporary that held their value would be tested
    // again.
    void check_single_tests() const {
        const auto keeps_value = [&](NodeId id) {
            return graph_[id].op == Op::Branch && graph_[id].keep() != Keep::Neither;
        };
        for (const NodeId id : retested_) {
            if (graph_[id].predecessors > 1 || (graph_[id].predecessors == 1 && keeps_value(id))) {
                throw Unstructured("a value is tested on the way to a statement", graph_.offset(id));
            }
        }
    }

    // Gives the branch that now stands for this one, if there is any to look at again.
    NodeId reduce(NodeId id) {
        if (graph_[id].next.to == graph_[id].jump.to) return kNoNode;
        for (const bool truth : {true, false}) {
            if (const NodeId merged = join_tests(id, truth); merged != kNoNode) return merged;
        }
        if (join_values(id, true) || join_values(id, false) || conditional_value(id)) return kNoNode;
        return conditional_test(id);
    }

    [[nodiscard]] bool same_place(Edge a, Edge b, bool is_kept = false) const {
        // Copies that start a statement are one node by now. Those that take a kept value are not.
        return (is_kept ? twins_.same(a.to, b.to) : a.to == b.to) && (a.anchor == b.anchor || is_loose(a, b));
    }

    // Two different anchors are two statements. One alone may have been threaded away from the other edge.
    [[nodiscard]] bool is_loose(Edge a, Edge b) const {
        if (a.marked() && b.marked()) {
            return graph_.instruction(a.anchor).line == graph_.instruction(b.anchor).line;
        }
        const Edge marked = a.marked() ? a : b;
        return graph_.instruction(marked.anchor).opcode == Opcode::NOP &&
               graph_[marked.to].instruction > marked.anchor &&
               graph_[marked.to].instruction <= marked.anchor + 2;
    }

    // Takes away one edge to `id`, and with the last one the edges from it.
    void release(NodeId id) {
        changed_ = true;
        while (--graph_[id].predecessors == 0 && !graph_[id].exits()) {
            const Node& node = graph_[id];
            if (node.forks()) --graph_[node.jump.to].predecessors;  // Its twin still leads there.
            id = node.next.to;
        }
    }

    // Turns a branch into the start of a conditional arm, and gives the Arm.
    NodeId open_arm(NodeId id, bool negate, NodeId arm) {
        graph_[id].flag = 0;
        graph_[id].op = negate ? Op::Negate : Op::Arm;
        const NodeId opener = negate ? graph_.insert_after(id, Op::Arm) : id;
        graph_[opener].next = {arm};
        return opener;
    }

    // Puts `op` where a branch stood, and the branch after it.
    NodeId close_before(NodeId branch, Op op, std::uint8_t flag) {
        Node moved = graph_[branch];
        moved.predecessors = 1;
        const NodeId added = graph_.add(moved);
        retested_.push_back(added);
        graph_[branch].op = op;
        graph_[branch].flag = flag;
        graph_[branch].next = {added};
        graph_[branch].jump = {};
        return added;
    }

    // `if a: assert b` has the bytecode of `assert not a or b`; lines tell them apart.
    [[nodiscard]] bool starts_assertion(NodeId first, Edge failing) const {
        const Node& raise = graph_[failing.to];
        return raise.op == Op::AssertionError && raise.line > graph_[first].line;
    }

    // Two tests in a row that share a target.
    NodeId join_tests(NodeId id, bool onward) {
        const Edge rest = edge(graph_[id], onward);
        const Edge shared = edge(graph_[id], !onward);
        if (keeps(graph_[id], onward) || graph_[rest.to].region != graph_[id].region) return kNoNode;
        const NodeId second = test_at(graph_, rest.to);
        if (second == kNoNode || second == id) return kNoNode;
        const bool kept = keeps(graph_[id], !onward);
        for (const bool truth : {!onward, onward}) {
            Node& other = graph_[second];
            if (!same_place(shared, edge(other, truth), kept) || keeps(other, truth) != kept) continue;
            if ((kept && truth == onward) || starts_assertion(id, edge(other, !truth))) continue;
            const bool only_truth = other.keep() == Keep::Neither;
            if (!only_truth && !kept && !threads_values()) continue;
            release(shared.to);
            const NodeId arm = open_arm(id, truth == onward, rest.to);
            graph_[arm].jump = {second};
            return close_before(second, truth ? Op::Or : Op::And, only_truth ? 1 : 0);
        }
        return kNoNode;
    }

    // A branch where the arms of a conditional expression meet. An `and` or `or` that ends an arm already
    // knows the outcome, and jumps past it. Such jumps are led back to the branch.
    void unthread(NodeId join) {
        Node& target = graph_[join];
        std::set<NodeId> leads_here{join};
        for (NodeId id = join - 1; id >= 0 && graph_[id].depth >= target.depth - 1; --id) {
            Node& node = graph_[id];
            if (node.predecessors == 0) continue;
            if (node.depth < target.depth && stack_effect(node).pushes == 0) break;
            if (node.exits() ||
                (stack_effect(node).pushes == 0 && node.depth == target.depth && node.op != Op::Branch))
                break;
            if (!leads_here.contains(node.next.to) && !(node.forks() && leads_here.contains(node.jump.to)))
                continue;
            leads_here.insert(id);
            if (node.op != Op::Branch || node.depth != target.depth) continue;
            for (const bool truth : {true, false}) {
                if (edge(node, truth).to != edge(target, truth).to ||
                    keeps(node, truth) != keeps(target, truth) || keeps(node, !truth))
                    continue;
                --graph_[edge(node, truth).to].predecessors;
                ++target.predecessors;
                retested_.push_back(join);
                edge(node, truth) = {join};
                node.flag = static_cast<std::uint8_t>(truth ? Keep::IfTrue : Keep::IfFalse);
            }
        }
    }

    // `a and b` as a value: a test that skips to where the other operand also leads.
    bool join_values(NodeId id, bool onward) {
        const Edge rest = edge(graph_[id], onward);
        const Edge skip = edge(graph_[id], !onward);
        if (!keeps(graph_[id], !onward) || graph_[rest.to].region != graph_[id].region) return false;
        ExpressionRun run(graph_, rest.to);
        while (run.advance()) {
            if (run.height() != 1 || !twins_.same(run.at(), skip.to)) continue;
            release(skip.to);
            const NodeId end = graph_.insert_after(run.last(), onward ? Op::And : Op::Or);
            const NodeId arm = open_arm(id, false, rest.to);
            graph_[arm].jump = {end};
            return true;
        }
        return false;
    }

    struct Stop {
        NodeId last;
        NodeId at;
        bool is_operand = false;  // of a call or an operator that stood outside the conditional expression
    };

    // The places where an arm has computed exactly one value.
    void find_stops(NodeId start, ArenaVector<Stop>& stops) const {
        stops.clear();
        ExpressionRun run(graph_, start);
        CalleeChecker callees(graph_, start);
        bool has_operand = false;
        bool is_constant = true;
        for (NodeId before = kNoNode; run.advance(); before = run.last()) {
            const Op op = graph_[run.last()].op;
            // Within the arm, the compiler would have folded it.
            const bool is_unfolded = is_constant && folds_constants(op);
            is_constant &= op == Op::Constant;
            if (run.height() != 1) continue;
            if (!stops.empty() && !has_operand) {
                has_operand = stops.back().is_operand =
                    is_unfolded || ((op == Op::Call || op == Op::CallUnpacked) &&
                                    !callees.is_own_call(stops.back().last, before, run.last()));
            }
            stops.push_back({run.last(), run.at()});
        }
        if (std::ssize(stops) > kLongestCopy) stops.erase(stops.begin(), stops.end() - kLongestCopy);
    }

    [[nodiscard]] bool has_plain_arms(const Node& node) const {
        return node.keep() == Keep::Neither && graph_[node.next.to].region == node.region &&
               graph_[node.jump.to].region == node.region;
    }

    // Lays out `test Arm first second`, and gives the Arm. The arm that came first in the source goes first.
    NodeId chain_arms(NodeId id, NodeId last_if_true, NodeId last_if_false, NodeId& last) {
        const Node node = graph_[id];
        const bool in_order = graph_[node.next.to].instruction <= graph_[node.jump.to].instruction;
        graph_[in_order ? last_if_true : last_if_false].next = {in_order ? node.jump.to : node.next.to};
        last = in_order ? last_if_false : last_if_true;
        return open_arm(id, !in_order, in_order ? node.next.to : node.jump.to);
    }

    // Only such blocks are copied. Other twins are arms that happen to end alike.
    [[nodiscard]] bool is_exit_block(NodeId id) const {
        for (std::ptrdiff_t steps = 0; steps < kLongestCopy && !graph_[id].forks();
             ++steps, id = graph_[id].next.to) {
            if (graph_[id].exits()) return true;
        }
        return false;
    }

    // `return ("a" if c else "b"), None`, where one arm has become a whole tuple and the other still builds
    // it.
    void unfold_tuple(NodeId folded, NodeId other) {
        Node& node = graph_[folded];
        if (node.op != Op::Constant || node.constant->kind != ConstantKind::Tuple || node.predecessors != 1 ||
            graph_[other].op != Op::Constant)
            return;
        const std::span<const Constant* const> items = node.constant->items;
        if (items.empty() || items[0]->kind > ConstantKind::Bytes) return;
        NodeId last = other;
        for (const Constant* item : items.subspan(1)) {
            last = graph_.follower(last, Op::Constant);
            if (last == kNoNode || !same_constant(*item, *graph_[last].constant, Strictness::Whole)) return;
        }
        last = graph_.follower(last, Op::BuildTuple, static_cast<std::int32_t>(items.size()));
        if (last == kNoNode || !twins_.same(graph_[last].next.to, node.next.to)) return;
        ++graph_[graph_[other].next.to].predecessors;
        release(node.next.to);
        node.constant = items[0];
        node.next = graph_[other].next;
    }

    bool conditional_value(NodeId id) {
        if (!has_plain_arms(graph_[id])) return false;
        if (python::folds_after_copying(graph_.code->version)) {
            unfold_tuple(graph_[id].next.to, graph_[id].jump.to);
            unfold_tuple(graph_[id].jump.to, graph_[id].next.to);
        }
        find_stops(graph_[id].next.to, if_true_);
        if (if_true_.empty()) return false;
        find_stops(graph_[id].jump.to, if_false_);
        return join_arms(id, Ends::Operands) || join_arms(id, Ends::Likely) || join_arms(id, Ends::Any);
    }

    // Where the code after a conditional expression was copied into its arms, they could end in several
    // places.
    enum class Ends : std::uint8_t { Operands, Likely, Any };

    [[nodiscard]] bool admits(Ends ends, Stop a, Stop b) const {
        if (ends == Ends::Operands) {
            return (a.is_operand || b.is_operand) && !loads_for_call(graph_, a.last) &&
                   !loads_for_call(graph_, b.last);
        }
        if (!twins_.same(a.last, b.last)) return true;
        // The copy began before these, which mean nothing at the end of an arm.
        const Op op = graph_[a.last].op;
        if (op == Op::Convert || op == Op::Iterate) return false;
        // One field of a longer f-string is likelier than two f-strings that happen to end alike.
        return ends == Ends::Any || op != Op::Format || a.at == b.at || !graph_[a.at].computes_value();
    }

    // Ends the arms at the last pair of stops from which the same code follows.
    bool join_arms(NodeId id, Ends ends) {
        for (auto& a : std::views::reverse(if_true_)) {
            for (auto& b : std::views::reverse(if_false_)) {
                if (!admits(ends, a, b)) continue;
                const Op op = graph_[a.at].op;
                // What leaves a `with` or a `finally` has that statement's line, whichever `return` it
                // serves.
                if (a.at != b.at && (!twins_.same(a.at, b.at) || op == Op::ExitWith || !is_exit_block(a.at)))
                    continue;
                const Edge onward = graph_[b.last].next;
                release(a.at);
                NodeId last = kNoNode;
                const NodeId arm = chain_arms(id, a.last, b.last, last);
                const NodeId end = graph_.insert_after(last, Op::IfElse);
                graph_[end].next = onward;
                graph_[arm].jump = {end};
                return true;
            }
        }
        return false;
    }

    // In a comprehension's filter the branch has the element's line. The jump that ends its arm is back on
    // the line of the test, and is no statement for that.
    [[nodiscard]] Edge past_other_arm(NodeId branch, Edge edge) const {
        if (!edge.marked() || graph_[branch].instruction == 0) return edge;
        const Instruction& jump = graph_.instruction(edge.anchor);
        const Instruction& tested = graph_.instruction(graph_[branch].instruction - 1);
        const bool is_in_loop_expression = graph_.is_expression || graph_[branch].depth > 2;
        return is_in_loop_expression && jump.opcode == Opcode::JUMP_FORWARD && jump.line <= tested.line
                   ? Edge{edge.to}
                   : edge;
    }

    // A conditional expression that is only tested: each arm has its own branch.
    NodeId conditional_test(NodeId id) {
        if (!has_plain_arms(graph_[id])) return kNoNode;
        const NodeId a = test_at(graph_, graph_[id].next.to);
        const NodeId b = a == kNoNode ? kNoNode : test_at(graph_, graph_[id].jump.to);
        if (b == kNoNode || a == id || b == id || graph_[a].flag != graph_[b].flag) return kNoNode;
        const Edge if_true = past_other_arm(a, graph_[a].next);
        const Edge if_false = past_other_arm(a, graph_[a].jump);
        const bool alike = same_place(if_true, graph_[b].next) && same_place(if_false, graph_[b].jump);
        const bool crossed = graph_[a].keep() == Keep::Neither && same_place(if_true, graph_[b].jump) &&
                             same_place(if_false, graph_[b].next);
        if (!alike && !crossed) return kNoNode;
        Node branch = graph_[b];
        release(graph_[a].next.to);
        release(graph_[a].jump.to);
        graph_[a].op = alike ? Op::Nop : Op::Negate;
        graph_[b].op = Op::Nop;
        graph_[a].jump = graph_[b].jump = {};
        NodeId last = kNoNode;
        const NodeId arm = chain_arms(id, a, b, last);
        const NodeId end = graph_.insert_after(last, Op::IfElse, branch.keep() == Keep::Neither ? 1 : 0);
        graph_[arm].jump = {end};
        branch.predecessors = 1;
        const NodeId added = graph_.add(branch);
        graph_[end].next = {added};
        return added;
    }

    // `Swap 2; Copy 2; Compare; Branch`, where failing drops the spare operand and joins the last comparison.
    void chain_comparison(NodeId swap) {
        const NodeId compare = graph_.follower(graph_.follower(swap, Op::Copy, 2), Op::Compare);
        const NodeId branch = graph_.follower(compare, Op::Branch);
        if (branch == kNoNode || graph_[branch].keep() == Keep::IfTrue) return;
        const Node test = graph_[branch];
        NodeId cleanup = test.jump.to;
        if (test.keep() == Keep::IfFalse)
            cleanup = graph_[cleanup].is(Op::Swap, 2) ? graph_[cleanup].next.to : kNoNode;
        if (cleanup == kNoNode || graph_[cleanup].op != Op::Pop) return;

        NodeId last = test.next.to;
        for (NodeId steps = 0; graph_[last].op != Op::Compare || graph_[last].depth != graph_[swap].depth;
             ++steps) {
            const Node& node = graph_[last];
            if (node.exits() || node.depth < graph_[swap].depth - 1 || steps > graph_.size()) return;
            last = node.op == Op::ForIter ? node.jump.to : node.next.to;
        }
        const NodeId failed = graph_[cleanup].next.to;
        Node& after = graph_[graph_[last].next.to];
        // A jump on None is lowered as `is None`, whichever the source had.
        if (test.keep() == Keep::Neither && graph_[last].flag == static_cast<std::uint8_t>(CompareOp::Is) &&
            after.op == Op::Branch && after.keep() == Keep::Neither && after.predecessors == 1 &&
            !twins_.same(after.jump.to, failed) && twins_.same(after.next.to, failed)) {
            graph_[last].flag = static_cast<std::uint8_t>(CompareOp::IsNot);
            std::swap(after.next, after.jump);
        }
        const bool rejoins = test.keep() == Keep::IfFalse
                                 ? twins_.same(graph_[last].next.to, failed)
                                 : after.op == Op::Branch && twins_.same(after.jump.to, failed);
        if (!rejoins) return;
        release(test.jump.to);
        Node& link = graph_[swap];
        link.op = Op::ChainLink;
        link.flag = graph_[compare].flag;
        link.next = {test.next.to};
        graph_[branch].predecessors = 0;
    }

    Graph& graph_;
    const Twins& twins_;
    bool changed_ = false;
    ArenaVector<Stop> if_true_;
    ArenaVector<Stop> if_false_;
    ArenaVector<NodeId> retested_;  // branches on a value whose parts were tested already
};

}  // namespace

void collapse(Graph& graph, const Twins& twins) { Collapser(graph, twins).run(); }

}  // namespace dynascope

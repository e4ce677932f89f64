// Writes `for` and `while`.
#include "bytecode/versions.h"
#include "flow/runs.h"
#include "structure/structurer.h"

namespace dynascope {

namespace {

// 3.14 drops the handler of a branch that leads backward, which a loop's own test never does.
bool is_turned(const Graph& graph, const Node& branch) {
    return python::drops_handler_of_backward_branch(graph.code->version) && branch.instruction > 0 &&
           graph.instruction(branch.instruction).handler == kNoInstruction &&
           graph.instruction(branch.instruction - 1).handler != kNoInstruction;
}

}  // namespace

// A loop and a `try` may start at one node. The loop goes outside if it repeats from outside.
bool Structurer::starts_loop(NodeId id, RegionId entered) const {
    if (is_open_loop(id)) return false;
    const Node& node = graph_[id];
    const bool repeats_entry = node.loop_encloses_region || (node.op == Op::Nop && node.next.to != id);
    if (entered == kNoRegion || (repeats_entry && node.region == entered)) return true;
    return std::ranges::any_of(order_.predecessors(id), [&](NodeId source) {
        return order_.rank(source) >= order_.rank(id) && !graph_.encloses(entered, graph_[source].region);
    });
}

// The target of a `for` or `with`: what the code at `start` does with the value it is given. Null if it drops
// it.
Expr* Structurer::receive(NodeId start, Edge& onward) {
    if (graph_[start].predecessors == 1 && target_end(graph_, start, 1) != kNoNode) {
        NodeId last = kNoNode;
        Expr* target = lifter_.target(start, last);
        onward = graph_[last].next;
        return target;
    }
    Expr* target = unit_.temporary("item");
    lifter_.push(target);
    lifter_.settle();
    onward = {start};
    return target;
}

void Structurer::finish_body(Exits exits) {
    close_all_but(exits, frame_->head);
    for (const Exit& exit : exits) {
        for (const Hole& each : exit.holes) {
            if (!std::ranges::equal(each.stack, frame_->stack))
                fail("a loop changes the values below it", exit.target);
        }
    }
}

Structurer::Exits Structurer::for_loop(NodeId id, Block* block) {
    const Node& node = graph_[id];
    Expr* iterable = lifter_.pop_iterable();
    lifter_.pin();
    const Exprs outside = lifter_.save();
    Stmt* loop = lifter_.write(StmtKind::For, {iterable, nullptr}, id);
    loop->op = node.flag;
    lifter_.push(build_.expr(ExprKind::Marker));
    lifter_.settle();
    Frame frame{.kind = FrameKind::For, .region = frame_->region, .head = id, .stack = lifter_.save()};
    {
        const Inside inside(*this, frame);
        Edge body;
        const bool is_plain = graph_[node.next.to].region == node.region;
        if (!is_plain) fail("a loop's target lies under another handler", id);
        loop->items[1] = receive(node.next.to, body);
        // Its line ends with the last store of the target, so that a debugger in the body has them all.
        for (NodeId at = node.next.to; at != body.to && at != kNoNode; at = graph_[at].next.to) {
            unit_.job.spend(1);
            loop->offset = graph_.offset(at);
        }
        finish_body(sequence(body, &loop->body, false, node.line));
    }
    return finish_loop(loop, frame, node.jump, outside, block);
}

Structurer::Exits Structurer::while_loop(NodeId head, Block* block) {
    lifter_.pin();
    Frame frame{.kind = FrameKind::While, .region = frame_->region, .head = head, .stack = lifter_.save()};
    const std::vector<NodeId> members = mark_loop(head);

    // A test at the head is the loop's own if it leads out of the loop, to code that comes after the body.
    NodeId test = graph_[head].region == frame_->region ? test_at(graph_, head, true) : kNoNode;
    Edge body{head};
    Edge exhausted;
    if (test != kNoNode) {
        const Node& branch = graph_[test];
        const Edge inward = is_marked(branch.next.to) ? branch.next : branch.jump;
        const Edge outward = is_marked(branch.next.to) ? branch.jump : branch.next;
        const bool comes_after = inward.to == head || position(test, outward) > position(test, inward);
        const bool is_break = inward.to == head && is_turned(graph_, branch);
        if (branch.keep() == Keep::Neither && !is_marked(outward.to) && comes_after && !is_break) {
            body = inward;
            exhausted = outward;
        } else {
            test = kNoNode;
        }
    }
    frame.exit = choose_exit(head, members, exhausted.to);
    Expr* condition = test == kNoNode ? build_.constant(ConstantKind::True) : lifter_.evaluate(head, test);
    if (test != kNoNode && graph_[test].next.to != body.to) condition = negate(build_, condition);
    Stmt* loop = lifter_.write(StmtKind::While, {condition}, test);
    {
        const Inside inside(*this, frame);
        finish_body(sequence(body, &loop->body, test == kNoNode, graph_[head].line));
    }
    return finish_loop(loop, frame, exhausted, frame.stack, block);
}

Structurer::Exits Structurer::once_loop(OnceLoop loop, Block* block) {
    // Values that are still pending belong to the first statement, so they are not settled here.
    Stmt* statement = build_.stmt(StmtKind::While, {build_.constant(ConstantKind::True)});
    build_.append(*block, statement);
    Frame frame{.kind = FrameKind::While, .region = frame_->region, .exit = loop.exit};
    {
        const Inside inside(*this, frame);
        finish_body(sequence({loop.head}, &statement->body, true));
    }
    return finish_loop(statement, frame, {}, {}, block);
}

bool Structurer::learn() {
    if (unreached_ == kNoNode) return false;
    if (is_false_exit_ && std::ranges::count(hints_.false_exits, unreached_) == 0) {
        hints_.false_exits.push_back(unreached_);
        return true;
    }
    auto loop = std::ranges::find(hints_.once_loops, unreached_, &OnceLoop::exit);
    if (loop == hints_.once_loops.end()) loop = hints_.once_loops.insert(loop, {unreached_, unreached_});
    std::ranges::sort(heads_);
    for (NodeId id = order_.dominator(loop->head); id != kNoNode; id = order_.dominator(id)) {
        if (std::ranges::binary_search(heads_, id)) {
            loop->head = id;
            return true;
        }
    }
    return false;
}

// Sorts the ways out of a loop into `return`, `break` and `else`.
Structurer::Exits Structurer::finish_loop(Stmt* loop, Frame& frame, Edge exhausted, Exprs stack,
                                          Block* block) {
    // The one place that `break` leads to: where no `return` would do, or else where the source seems to go
    // on.
    NodeId after = kNoNode;
    int best = 0;
    for (const Exit& exit : frame.breaks) {
        const Jump jump = jump_to(exit.target, false);
        const bool returns_later = jump && graph_[jump.node].op == Op::Constant &&
                                   exit.holes[0].line != kNoLine &&
                                   graph_[jump.node].line > exit.holes[0].line;
        int claim = returns_later ? 1 : 0;
        if (exit.target == exhausted.to || exit.target == frame.exit) claim = 2;
        if (!jump) claim = 3;
        if (claim > best) after = exit.target;
        best = std::max(best, claim);
    }
    Exit joined{after, {}};
    for (Exit& exit : frame.breaks) {
        if (exit.target == after) {
            joined.holes = std::move(exit.holes);
        } else if (const Jump jump = jump_to(exit.target, false)) {
            close(exit, jump);
        } else {
            note_unreached(order_.rank(exit.target) > order_.rank(after) ? exit.target : after);
            fail("a loop is left for two places", exit.target);
        }
    }
    lifter_.restore(stack);
    if (after == kNoNode)
        return exhausted.to == kNoNode ? Exits() : hole(exhausted, block, graph_[frame.head].line);

    const std::size_t breaks = joined.holes.size();
    std::int32_t line = kNoLine;
    if (exhausted.to != kNoNode) {
        Exits rest =
            exhausted.to == after ? hole(exhausted, &loop->orelse) : sequence(exhausted, &loop->orelse);
        close_all_but(rest, after);
        for (const Exit& exit : rest)
            joined.holes.insert(joined.holes.end(), exit.holes.begin(), exit.holes.end());
        if (exhausted.to == after) line = rest[0].holes[0].line;
    }
    const Exprs shared = unify(joined.holes);
    for (const Hole& each : std::span(joined.holes).first(breaks))
        build_.append(*each.block, build_.stmt(StmtKind::Break));
    return {{after, {{block, shared, frame_->serial, line}}}};
}

}  // namespace dynascope

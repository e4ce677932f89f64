// Writes `try` and `with`.
#include "flow/copies.h"
#include "flow/runs.h"
#include "structure/structurer.h"

namespace dynascope {
namespace {

bool is_own(const Node& node, Op op, RegionId region) { return node.op == op && node.aux == region; }

}  // namespace

Exprs Structurer::handler_stack(RegionId id, Exprs at_entry) const {
    const Region& region = graph_.region(id);
    if (region.depth > std::ssize(at_entry))
        fail("a handler needs values that its body computes", region.handler);
    return at_entry.first(static_cast<std::size_t>(region.depth));
}

Structurer::Exits Structurer::try_finally(RegionId id, NodeId entry) {
    const Region& region = graph_.region(id);
    // Dynamo's handler leaves a context and raises again, and never looks at the lists below.
    unit_.job.resumes ? lifter_.settle() : lifter_.pin(static_cast<std::size_t>(region.depth));
    const Exprs stack = lifter_.save();
    Stmt* statement = lifter_.write(StmtKind::Try, {}, kNoNode);
    Frame body{.kind = FrameKind::Protected, .region = id, .id = id};
    Exits exits;
    {
        const Inside inside(*this, body);
        exits = sequence({entry}, &statement->body, true);
        close_up_to_line(exits, graph_[region.handler].line - 1, false);
    }
    Frame cleanup{.kind = FrameKind::Finally, .region = region.twin, .id = id};
    {
        const Inside inside(*this, cleanup);
        lifter_.restore(handler_stack(id, stack));
        Exits ends = sequence({region.handler}, &statement->finally);
        std::erase_if(ends, [&](const Exit& exit) { return is_own(graph_[exit.target], Op::Reraise, id); });
        close_all_but(ends, kNoNode);
    }
    return leave(body, std::move(exits));
}

Structurer::Exits Structurer::try_except(RegionId id, NodeId entry, Block* block) {
    const Region& region = graph_.region(id);
    lifter_.pin(static_cast<std::size_t>(region.depth));
    const Exprs stack = lifter_.save();
    Stmt* statement = lifter_.write(StmtKind::Try, {}, kNoNode);
    statement->op = region.kind == RegionKind::ExceptStar ? 1 : 0;
    Frame body{.kind = FrameKind::Try, .region = id, .id = id};
    Exits exits;
    {
        const Inside inside(*this, body);
        exits = sequence({entry}, &statement->body, true);
        close_up_to_line(exits, graph_[region.handler].line - 1, false);
    }
    Exits handled = except_clauses(id, statement, handler_stack(id, stack));

    // Code that only the body reaches is an `else`, unless the handlers jump away and it can simply follow.
    const auto is_bodys_own = [&](const Exit& exit) {
        return order_.is_under(exit.target, entry) &&
               order_.rank(exit.target) < order_.rank(region.handler) && !leaves_frame(exit.target) &&
               !(order_.is_loop_head(exit.target) && is_open_loop(exit.target));
    };
    const auto own = std::ranges::find_if(exits, [&](const Exit& exit) {
        return is_bodys_own(exit) && (exits.size() == 1 || !jump_to(exit.target));
    });
    if (own != exits.end() && !handled.empty()) {
        if (are_explicit(handled)) {
            close_all_but(handled, kNoNode);
        } else {
            const NodeId start = own->target;
            close_all_but(exits, start);
            lifter_.restore(unify(exits[0].holes));
            exits = sequence({start}, &statement->orelse, true);
        }
    }
    if (statement->op == 1) {  // No jump may stand in an `except*`, so what follows it follows the statement.
        close_all_but(exits, handled[0].target);
        merge(exits, std::move(handled));
        gather(exits, block);
        return exits;
    }
    merge(exits, std::move(handled));
    return exits;
}

Structurer::Exits Structurer::except_clauses(RegionId id, Stmt* statement, Exprs stack) {
    const bool is_star = statement->op == 1;
    Exits exits;
    NodeId at = graph_.region(id).handler;
    while (!is_own(graph_[at], is_star ? Op::EndExceptStar : Op::Reraise, id) || statement->clauses.empty()) {
        lifter_.restore(stack);
        Stmt* clause = build_.stmt(StmtKind::Except);
        build_.append(statement->clauses, clause);
        ExpressionRun run(graph_, at);
        run.allow_join();
        run.finish();
        const Node& test = graph_[run.at()];
        if (run.height() != 1 || !is_own(test, Op::ExceptMatch, id)) {
            if (is_star) fail("an except* has no type", at);
            merge(exits, except_body(id, {at}, clause, kNoNode));
            break;
        }
        build_.append(clause->items, lifter_.evaluate(at, run.at()));
        clause->offset = graph_.offset(run.at());
        at = test.jump.to;
        if (is_star && is_own(graph_[at], Op::DropException, id)) at = graph_[at].next.to;
        merge(exits, except_body(id, test.next, clause, is_star ? at : kNoNode));
    }
    if (!is_star) return exits;
    const Node& restore = graph_[graph_[at].next.to];
    if (!is_own(restore, Op::PopExcept, id)) fail("an except* does not end", at);
    return {{restore.next.to, {{&statement->clauses.back()->body, stack, -1, kNoLine}}}};
}

Structurer::Exits Structurer::except_body(RegionId id, Edge start, Stmt* clause, NodeId next_clause) {
    const Region& region = graph_.region(id);
    const bool is_star = region.kind == RegionKind::ExceptStar;
    Frame frame{.kind = is_star ? FrameKind::StarHandler : FrameKind::Handler,
                .region = region.twin,
                .id = id,
                .exit = next_clause};
    const std::int32_t line = graph_[start.to].line;
    if (is_own(graph_[start.to], Op::DropException, id)) start = graph_[start.to].next;
    if (is_own(graph_[start.to], Op::BindException, id)) {
        if (clause->items.empty()) build_.append(clause->items, build_.builtin("BaseException"));
        build_.append(clause->items, unit_.variable(graph_[start.to], use::kWritten));
        frame.head = start.to;
        start = graph_[start.to].next;
    }
    Exits exits;
    {
        const Inside inside(*this, frame);
        exits = sequence(start, &clause->body, false, line);
        if (!is_star) close_up_to_line(exits, line, true);
    }
    if (!is_star) return leave(frame, std::move(exits));
    // An `except*` clause falls into the next one.
    for (const Exit& exit : exits) {
        if (!ends_star_clause(frame, exit.target)) fail("control jumps out of an except*", exit.target);
    }
    return {};
}

bool Structurer::ends_star_clause(const Frame& frame, NodeId id) const {
    id = after_name_cleanup(frame, id);
    return id != kNoNode && (id == frame.exit || is_own(graph_[id], Op::EndExceptStar, frame.id));
}

// Where control goes when `__exit__` swallows an exception.
Edge Structurer::after_suppression(RegionId region, const Node& enter) const {
    NodeId at = graph_.region(region).handler;
    const auto expect = [&](Op op, std::int32_t aux) -> const Node& {
        const Node& node = graph_[at];
        if (node.op != op || node.aux != aux) fail("a `with` has a handler that source cannot spell", at);
        at = node.next.to;
        return node;
    };
    expect(Op::WithExcept, enter.aux);
    if (enter.flag == 1) expect(Op::Await, 0);
    if (!is_own(graph_[expect(Op::Branch, 0).jump.to], Op::Reraise, region))
        fail("a `with` has a handler that source cannot spell", at);
    expect(Op::DropException, region);
    return expect(Op::PopExcept, region).next;
}

Structurer::Exits Structurer::with(NodeId id, Block* block) {
    const Node& enter = graph_[id];
    const NodeId first = enter.next.to;
    const RegionId region = graph_[first].region;
    if (region == kNoRegion || graph_.region(region).kind != RegionKind::With ||
        graph_.region(region).parent != frame_->region) {
        fail("a `with` has no handler", id);
    }
    const Edge after = after_suppression(region, enter);
    Expr* manager = lifter_.pop();
    lifter_.pin();
    const Exprs stack = lifter_.save();
    Expr* item = build_.expr(ExprKind::WithItem, {manager, nullptr});
    Stmt* statement = lifter_.write(StmtKind::With, {item}, id);
    statement->op = enter.flag;

    Frame frame{.kind = FrameKind::With, .region = region, .id = enter.aux};
    Exits exits;
    {
        const Inside inside(*this, frame);
        Edge body = graph_[first].next;
        if (graph_[first].op != Op::Pop) item->items[1] = receive(first, body);
        exits = sequence(body, &statement->body, false, enter.line);
    }
    exits = leave(frame, std::move(exits));
    Exits joined;
    for (Exit& exit : exits) {  // The code that follows may have been copied.
        const bool is_copy = exit.holes[0].line == kNoLine && same_tail(graph_, exit.target, after.to);
        add(joined, {is_copy ? after.to : exit.target, std::move(exit.holes)});
    }
    exits = std::move(joined);
    close_all_but(exits, after.to);
    const Exprs suppressed = handler_stack(region, stack);
    for (const Exit& exit : exits) {
        for (const Hole& each : exit.holes) {
            if (!std::ranges::equal(each.stack, suppressed)) fail("a `with` changes the values below it", id);
        }
    }
    lifter_.restore(suppressed);
    return hole(after, block);
}

}  // namespace dynascope

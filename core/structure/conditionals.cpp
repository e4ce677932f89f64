// Writes `if`, `assert` and `match`.
#include "flow/runs.h"
#include "structure/structurer.h"

namespace dynascope {
namespace {

bool always_matches(const Expr* pattern) {
    while (pattern != nullptr && (pattern->kind == ExprKind::MatchAs || pattern->kind == ExprKind::MatchOr)) {
        pattern = pattern->kind == ExprKind::MatchAs ? pattern->items[0] : pattern->items.back();
    }
    return pattern == nullptr;
}

}  // namespace

Fork lift_fork(Unit& unit, const Graph& graph, Lifter& lifter, NodeId id) {
    const Builder& build = unit.job.build;
    const Node& node = graph[id];
    Fork fork;
    if (node.op == Op::Branch && node.keep() == Keep::Neither) {
        fork.test = lifter.pop();
        lifter.settle();
        fork.if_true = lifter.save();
        fork.if_false = lifter.save();
        return fork;
    }
    // Each way out of one of Dynamo's branches shuffles its own copy of the lists below, and never comes
    // back.
    const bool keeps_lists =
        unit.job.resumes && node.op == Op::Branch && lifter.peek()->kind == ExprKind::Name;
    keeps_lists ? lifter.settle() : lifter.pin();
    Expr* top = lifter.pop();
    const Exprs without = lifter.save();
    lifter.push(top);
    if (node.op == Op::Branch) {
        const Exprs with = lifter.save();
        return node.keep() == Keep::IfTrue ? Fork{top, with, without} : Fork{top, without, with};
    }
    // A `for` statement would call `__iter__` again.
    Expr* end = unit.temporary("end");
    Expr* item = unit.temporary("item");
    Expr* next = build.call({build.builtin(node.flag == 1 ? "anext" : "next"), top, end});
    lifter.write(StmtKind::Assign, {build.expr(ExprKind::List), end}, kNoNode);
    lifter.write(StmtKind::Assign, {node.flag == 1 ? build.expr(ExprKind::Await, {next}) : next, item}, id);
    lifter.push(item);
    return {build.compare(item, CompareOp::IsNot, end), lifter.save(), without};
}

// Where an edge leads in the layout. An edge that merely falls to the end of a loop or function comes last.
std::int32_t Structurer::position(NodeId from, Edge edge) const {
    if (edge.marked() && edge.anchor > graph_[from].instruction) return edge.anchor;
    const Node& target = graph_[edge.to];
    if (target.op == Op::End) return INT32_MAX - 1;  // Within a loop, only a statement leads there.
    const bool falls_off = (order_.is_loop_head(edge.to) && is_open_loop(edge.to)) ||
                           target.instruction < graph_[from].instruction;
    return falls_off ? INT32_MAX : target.instruction;
}

bool Structurer::make_assertion(Stmt* statement, NodeId branch, Edge failing) const {
    if (statement->body.size() != 1 || statement->body[0]->kind != StmtKind::Assert) return false;
    const Stmt* raise = statement->body[0];
    if (!is_constant(raise->items[0], ConstantKind::False) || graph_[failing.to].line > graph_[branch].line)
        return false;
    raise->items[0] = negate(build_, statement->items[0]);
    *statement = {.kind = StmtKind::Assert, .offset = statement->offset, .items = raise->items};
    return true;
}

// The line of the code that a failed test leads to, if that is the test's own and comes after it.
std::int32_t Structurer::alternative_line(Edge alternative, std::int32_t line) const {
    if (alternative.to == kNoNode || unit_.job.is_rewritten) return INT32_MAX;
    const bool is_shared = order_.is_join(alternative.to) ||
                           (order_.is_loop_head(alternative.to) && is_open_loop(alternative.to)) ||
                           leaves_frame(alternative.to);
    std::int32_t found = is_shared ? kNoLine : graph_[alternative.to].line;
    if (alternative.marked() && (!is_shared || jump_to(alternative.to)))
        found = graph_.instruction(alternative.anchor).line;
    return found > line ? found : INT32_MAX;
}

Structurer::Exits Structurer::arm(Edge start, Block* block, Edge alternative, std::int32_t line,
                                  bool is_placed) {
    const std::int32_t end = alternative_line(alternative, line);
    const std::pair outer(arm_end_, arm_frame_);
    if (end != INT32_MAX) std::tie(arm_end_, arm_frame_) = std::pair(end, frame_->serial);
    Exits exits = sequence(start, block, is_placed, line);
    std::tie(arm_end_, arm_frame_) = outer;
    return exits;
}

// A chain of `elif` arms is written in a loop, since it may be thousands long.
Structurer::Exits Structurer::conditional(NodeId id, Block* block) {
    struct Arm {
        NodeId branch;
        Block* block;  // that holds its statement
        Exits exits;
    };
    ArenaVector<Arm> arms(unit_.job.scratch);
    Exits exits;
    while (true) {
        const Node& node = graph_[id];
        Fork fork = lift_fork(unit_, graph_, lifter_, id);
        Edge first = node.next;
        Edge second = node.jump;
        if (node.op == Op::ForIter || position(id, second) < position(id, first)) {
            fork = {negate(build_, fork.test), fork.if_false, fork.if_true};
            std::swap(first, second);
        }
        lifter_.restore({});
        Stmt* statement = lifter_.write(StmtKind::If, {fork.test}, id);
        lifter_.restore(fork.if_true);
        Exits own = arm(first, &statement->body, second, node.line);

        // After an arm that jumps away, the rest needs no `else`.
        const bool rejoins = std::ranges::count(own, second.to, &Exit::target) > 0;
        const bool is_assertion = own.empty() && make_assertion(statement, id, first);
        // In a chain, an arm that only has a line of its own is more likely a `pass`.
        const bool may_be_pass = !arms.empty() && statement->body.empty() && own.size() == 1 &&
                                 jump_to(own[0].target).kind != JumpKind::Break;
        if (!rejoins && !may_be_pass && are_explicit(own, alternative_line(second, node.line)))
            close_all_but(own, kNoNode);
        lifter_.restore(fork.if_false);
        if (is_assertion || (own.empty() && arms.empty())) {
            exits = hole(second, block, node.line);
            arms.push_back({id, block, {}});
            break;
        }
        arms.push_back({id, block, std::move(own)});
        block = &statement->orelse;
        const bool is_plain = !order_.is_join(second.to) && !order_.is_loop_head(second.to) &&
                              !leaves_frame(second.to) && graph_[second.to].region == frame_->region;
        const NodeId next = is_plain ? test_at(graph_, second.to) : kNoNode;
        if (next == kNoNode) {
            exits = sequence(second, block, false, node.line);
            break;
        }
        lifter_.write_to(block);
        for (id = second.to; id != next;) id = graph_[lifter_.step(id)].next.to;
    }
    for (; arms.size() > 1; arms.pop_back()) {
        merge(exits, std::move(arms.back().exits));
        exits = resume(std::move(exits), arms.back().branch, arms.back().block);
    }
    merge(exits, std::move(arms[0].exits));
    return exits;
}

// Lifts the guard of a case, if it has one, and moves both edges past it.
Expr* Structurer::guard(const Node& pattern, Edge& success, Edge& failure) {
    const bool is_irrefutable =
        pattern.flag == 0 && always_matches(graph_.patterns[static_cast<std::size_t>(pattern.arg)]);
    if (success.to == failure.to && !is_irrefutable) return nullptr;
    const NodeId branch = order_.is_loop_head(success.to)
                              ? kNoNode
                              : test_at(graph_, success.to, is_irrefutable || pattern.flag == 1);
    if (branch == kNoNode || graph_[branch].keep() != Keep::Neither ||
        graph_[branch].region != pattern.region)
        return nullptr;
    const Node& node = graph_[branch];
    bool passes_if = node.jump.to == failure.to;
    if (is_irrefutable) {
        if (graph_[success.to].line != pattern.line) return nullptr;
        passes_if = position(branch, node.next) <= position(branch, node.jump);
    } else if (!passes_if && node.next.to != failure.to) {
        return nullptr;
    } else if (pattern.flag == 0 && graph_[success.to].line > pattern.line && !failure.marked()) {
        return nullptr;  // an `if` that starts the body
    }
    Expr* test = lifter_.evaluate(success.to, branch);
    success = passes_if ? node.next : node.jump;
    failure = passes_if ? node.jump : node.next;
    return passes_if ? test : negate(build_, test);
}

Structurer::Exits Structurer::match(NodeId id, Block* block) {
    Expr* subject = lifter_.pop();
    lifter_.pin();
    Stmt* statement = lifter_.write(StmtKind::Match, {subject}, kNoNode);
    const Exprs stack = lifter_.save();
    Exits exits;
    Edge failure{id};
    for (bool goes_on = true; goes_on;) {
        id = failure.to;
        const Node& node = graph_[id];
        if (node.op != Op::Case || node.region != frame_->region) fail("a match does not end in a case", id);
        goes_on = node.flag == 1;
        Edge success = node.next;
        failure = node.jump;
        lifter_.restore(stack);
        Stmt* clause = build_.stmt(StmtKind::Case, {}, graph_.offset(id));
        build_.append(clause->items, graph_.patterns[static_cast<std::size_t>(node.arg)]);
        if (Expr* test = guard(node, success, failure)) build_.append(clause->items, test);
        build_.append(statement->clauses, clause);
        const bool is_last = clause->items.size() == 1 && always_matches(clause->items[0]);
        if (is_last && goes_on) fail("a case that cannot fail is not the last", id);
        if (goes_on && success.to == failure.to) {  // The body is dead code.
            clause->items = build_.arena().copy({clause->items[0], build_.constant(ConstantKind::False)});
            continue;
        }
        if (goes_on) {
            if (graph_[success.to].op != Op::Pop) fail("a case does not drop its subject", id);
            success = graph_[success.to].next;
        }
        const bool is_own = is_last && success.to == failure.to && order_.forward_edges(success.to) == 2;
        merge(exits, arm(success, &clause->body, is_last ? Edge{} : failure, node.line, is_own));
        if (is_last) return exits;
    }
    lifter_.restore(stack);
    if (exits.empty() && !failure.marked()) return hole(failure, block);
    // polish() removes this case if nothing comes to stand in it.
    Stmt* rest = build_.stmt(StmtKind::Case, {build_.expr(ExprKind::MatchAs, {nullptr, nullptr})});
    build_.append(statement->clauses, rest);
    merge(exits, sequence(failure, &rest->body));
    return exits;
}

}  // namespace dynascope

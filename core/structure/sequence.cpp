// Writes one block after another, and decides where the code at a join goes.
#include "structure/structurer.h"

namespace dynascope {
namespace {

// Copies may make the source this many times the size of the graph.
constexpr std::int64_t kMostGrowth = 8;
constexpr std::int64_t kSpareSteps = 1000;

bool same_value(const Expr* a, const Expr* b) {
    return a == b || (is_constant(a, ConstantKind::None) && is_constant(b, ConstantKind::None));
}

}  // namespace

Structurer::Structurer(Unit& unit, const Graph& graph, Lifter& lifter, Hints& hints)
    : unit_(unit),
      graph_(graph),
      lifter_(lifter),
      build_(unit.job.build),
      order_(graph),
      steps_left_((kMostGrowth * graph.size()) + kSpareSteps),
      hints_(hints),
      heads_(unit.job.scratch) {}

void Structurer::fail(const char* cause, NodeId id) const { throw Unstructured(cause, graph_.offset(id)); }

Block Structurer::run() {
    Block& body = *build_.arena().make<Block>();
    Frame function;
    const Inside inside(*this, function);
    for (Exit& exit : sequence({graph_.entry}, &body)) {
        if (graph_[exit.target].op != Op::End)
            fail("control leaves the function by no statement", exit.target);
    }
    return body;
}

bool Structurer::is_open_loop(NodeId id) const {
    for (const Frame* frame = frame_; frame != nullptr; frame = frame->outer) {
        if (frame->head == id && (frame->kind == FrameKind::While || frame->kind == FrameKind::For))
            return true;
    }
    return false;
}

// When every later arm leaves, the code after them all is no join. Only its line shows that it is not in this
// arm.
bool Structurer::follows_arm(NodeId id) const {
    const Node& node = graph_[id];
    return node.line > arm_end_ && frame_->serial == arm_frame_ && stack_effect(node).pops == 0;
}

// Whether a node that follows another can neither start nor end a block. This spares most nodes the finer
// tests.
bool Structurer::only_computes(const Node& node) const {
    return node.computes_value() && node.predecessors == 1 && node.region == frame_->region &&
           node.line <= arm_end_ && !frame_->may_end_anywhere;
}

// Whether the node belongs after the innermost frame, or is part of leaving it.
bool Structurer::leaves_frame(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op >= Op::ExitWith) {
        if (node.op == Op::End || node.op == Op::Unreachable || node.op == Op::ExitWith ||
            (node.op >= Op::DropException && node.op <= Op::RunFinally)) {
            return true;
        }
        for (const Frame* frame = frame_; node.op == Op::Reraise && frame != nullptr; frame = frame->outer) {
            if (frame->kind == FrameKind::Finally && frame->id == node.aux) return true;
        }
    }
    if (node.region != frame_->region && !graph_.encloses(frame_->region, node.region)) return true;
    for (const Frame* frame = frame_; frame != nullptr; frame = frame->outer) {
        if (frame->exit == id || (frame->kind == FrameKind::StarHandler && ends_star_clause(*frame, id)))
            return true;
        if (frame->kind == FrameKind::For)
            return node.op == Op::Pop && node.depth == std::ssize(frame->stack);
    }
    return false;
}

bool Structurer::drops_iterator(const Node& node) const {
    return node.is(Op::Swap, 2) && lifter_.depth() >= 2 && lifter_.peek(2)->kind == ExprKind::Marker;
}

RegionId Structurer::region_entered_at(NodeId id) const {
    RegionId region = graph_[id].region;
    if (region == frame_->region) return kNoRegion;
    while (graph_.region(region).parent != frame_->region) region = graph_.region(region).parent;
    return region;
}

Structurer::Exits Structurer::sequence(Edge start, Block* block, bool is_placed, std::int32_t line) {
    const Nesting nesting(unit_.job, graph_.offset(start.to));
    lifter_.write_to(block);
    for (Edge edge = start;;) {
        const NodeId id = edge.to;
        const Node& node = graph_[id];
        if (--steps_left_ < 0) fail("too much code would have to be copied", id);
        const bool leaves = leaves_frame(id);
        if ((leaves || node.op == Op::Return || drops_iterator(node)) && return_value(id)) return {};
        if (leaves) {
            // What cannot raise may as well take its value inside the region that computed it.
            const bool is_harmless =
                node.op == Op::Pop || (node.op == Op::Store && node.scope() == Scope::Local);
            const bool takes_value = is_harmless && node.depth > 0 &&
                                     lifter_.peek()->kind != ExprKind::Marker &&
                                     node.region != frame_->region && node.predecessors == 1;
            if (!takes_value) return hole(edge, block, line);
        } else if (!is_placed &&
                   (order_.is_join(id) || (follows_arm(id) && lifter_.is_between_statements()) ||
                    (order_.is_loop_head(id) && is_open_loop(id)))) {
            return hole(edge, block, line);
        } else if (std::optional<Exits> exits = compound(id, block)) {
            edge = {place(*exits, id)};
            if (edge.to == kNoNode) {
                gather(*exits, block);
                return std::move(*exits);
            }
            lifter_.write_to(block);
            is_placed = true;
            continue;
        } else if (node.exits()) {
            if (node.op == Op::Return) fail("a return skips the cleanup of a statement around it", id);
            if (node.op == Op::Reraise && graph_.region(node.aux).twin != node.region)
                fail("another exception is raised again", id);
            lifter_.leave(id);
            return {};
        }
        NodeId last = lifter_.step(id);
        for (; only_computes(graph_[graph_[last].next.to]); --steps_left_)
            last = lifter_.step(graph_[last].next.to);
        edge = graph_[last].next;
        line = graph_[last].line;
        is_placed = false;
    }
}

std::optional<Structurer::Exits> Structurer::compound(NodeId id, Block* block) {
    const Node& node = graph_[id];
    const RegionId entered = region_entered_at(id);
    if (entered == kNoRegion && !node.forks() && node.op != Op::EnterWith && !order_.is_loop_head(id))
        return std::nullopt;
    heads_.push_back(id);
    for (const OnceLoop& loop : hints_.once_loops) {
        bool is_due = loop.head == id;
        for (const Frame* frame = frame_; frame != nullptr; frame = frame->outer)
            is_due &= frame->exit != loop.exit;
        if (is_due) return once_loop(loop, block);
    }
    if (node.op == Op::ForIter && entered == kNoRegion && lifter_.peek()->kind == ExprKind::Iterator)
        return for_loop(id, block);
    if (order_.is_loop_head(id) && starts_loop(id, entered)) return while_loop(id, block);
    if (entered != kNoRegion) {
        switch (graph_.region(entered).kind) {
            case RegionKind::Finally: return try_finally(entered, id);
            case RegionKind::CatchAll:
            case RegionKind::Except:
            case RegionKind::ExceptStar: return try_except(entered, id, block);
            default: fail("a handler is entered from outside its statement", id);
        }
    }
    switch (node.op) {
        case Op::Branch:
        case Op::ForIter: return conditional(id, block);
        case Op::Case: return match(id, block);
        case Op::EnterWith: return with(id, block);
        default: return std::nullopt;
    }
}

// Goes on with a block whose last statement has these exits.
Structurer::Exits Structurer::resume(Exits exits, NodeId head, Block* block) {
    const NodeId next = place(exits, head);
    if (next != kNoNode) return sequence({next}, block, true);
    gather(exits, block);
    return exits;
}

// Chooses the node that follows the statement at `head`, and closes every other exit. Gives kNoNode if none
// can.
NodeId Structurer::place(Exits& exits, NodeId head) {
    while (true) {
        std::size_t first = exits.size();
        for (std::size_t index = 0; index < exits.size(); ++index) {
            const NodeId target = exits[index].target;
            if (!order_.is_under(target, head) || leaves_frame(target) || follows_arm(target) ||
                (order_.is_loop_head(target) && is_open_loop(target)))
                continue;
            if (first == exits.size() || order_.rank(target) < order_.rank(exits[first].target))
                first = index;
        }
        if (first == exits.size()) return kNoNode;
        const NodeId target = exits[first].target;
        if (exits.size() > 1) {
            const Jump jump = jump_to(target);
            const bool others_can_jump = std::ranges::all_of(
                exits, [&](const Exit& exit) { return exit.target == target || jump_to(exit.target); });
            if (jump && (!others_can_jump || !order_.is_join(target))) {
                close(exits[first], jump);
                exits.erase(exits.begin() + static_cast<std::ptrdiff_t>(first));
                continue;
            }
            if (!others_can_jump) {
                note_unreached(std::ranges::find_if(exits, [&](const Exit& exit) {
                                   return exit.target != target && !jump_to(exit.target);
                               })->target);
                copy_into_holes(exits, first);
                continue;
            }
            close_all_but(exits, target);
        }
        lifter_.restore(unify(exits[0].holes));
        return target;
    }
}

void Structurer::copy_into_holes(Exits& exits, std::size_t index) {
    const Exit exit = std::move(exits[index]);
    exits.erase(exits.begin() + static_cast<std::ptrdiff_t>(index));
    for (const Hole& each : exit.holes) {
        if (each.frame != frame_->serial)
            fail("a jump leaves a handler for code that others skip", exit.target);
        lifter_.restore(each.stack);
        merge(exits, sequence({exit.target}, each.block, true));
    }
}

// Holes that all lead to one place become one, at the end of the block.
void Structurer::gather(Exits& exits, Block* block) {
    if (exits.size() != 1) return;
    ArenaVector<Hole>& holes = exits[0].holes;
    const bool is_one_statement =
        std::ranges::all_of(holes, [&](const Hole& each) { return each.line == holes[0].line; });
    const Hole gathered{block, unify(holes), frame_->serial, is_one_statement ? holes[0].line : kNoLine};
    holes.assign(1, gathered);
}

Structurer::Exits Structurer::hole(Edge edge, Block* block, std::int32_t line) {
    lifter_.write_to(block);
    lifter_.settle();
    const Node& target = graph_[edge.to];
    std::int32_t own_line = edge.marked() ? graph_.instruction(edge.anchor).line : kNoLine;
    // Dropping the iterator takes the place of a `break`'s no-op.
    if (own_line == kNoLine && target.op == Op::Pop && target.line > line && line != kNoLine)
        own_line = target.line;
    Exits exits(unit_.job.scratch);
    exits.push_back({edge.to, ArenaVector<Hole>(unit_.job.scratch)});
    exits[0].holes.push_back({block, lifter_.save(), frame_->serial, own_line});
    return exits;
}

// One stack for all the holes. Where their values differ, each hole assigns its own to a shared temporary.
Exprs Structurer::unify(std::span<Hole> holes) {
    const Exprs first = holes[0].stack;
    const auto agrees = [&](const Hole& each) { return std::ranges::equal(each.stack, first, same_value); };
    if (std::ranges::all_of(holes, agrees)) return first;
    for (Hole& each : holes) {
        if (each.stack.size() != first.size()) fail("two paths meet with different stacks", graph_.entry);
        lifter_.write_to(each.block);
        lifter_.restore(each.stack);
        lifter_.pin_lists();
        each.stack = lifter_.save();
    }
    const Exprs shared = build_.arena().copy<Expr*>(holes[0].stack);
    for (std::size_t slot = 0; slot < shared.size(); ++slot) {
        const auto shares = [&](const Hole& each) { return same_value(each.stack[slot], shared[slot]); };
        if (std::ranges::all_of(holes, shares)) continue;
        shared[slot] = unit_.temporary();
        for (const Hole& each : holes) {
            lifter_.write_to(each.block);
            lifter_.restore(each.stack.subspan(slot, 1));
            lifter_.assign_temporary(shared[slot]);
        }
    }
    return shared;
}

void Structurer::add(Exits& into, Exit exit) {
    const auto known = std::ranges::find(into, exit.target, &Exit::target);
    if (known == into.end()) {
        into.push_back(std::move(exit));
        return;
    }
    if (known->holes.size() < exit.holes.size()) std::swap(known->holes, exit.holes);
    known->holes.insert(known->holes.end(), exit.holes.begin(), exit.holes.end());
}

void Structurer::merge(Exits& into, Exits from) {
    if (into.size() < from.size()) std::swap(into, from);
    for (Exit& exit : from) add(into, std::move(exit));
}

}  // namespace dynascope

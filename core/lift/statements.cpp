// Lifts simple statements: assignments in all their forms, deletions, and values that are dropped.
#include "bytecode/versions.h"
#include "flow/runs.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

bool is_local_store(const Node& node) { return node.op == Op::Store && node.scope() == Scope::Local; }

}  // namespace

NodeId Lifter::statement(NodeId id) {
    const Node& node = graph_[id];
    switch (node.op) {
        case Op::Pop: {
            const bool is_idle = pending() == 0 || (is_dynamo_ && is_settled(peek()));
            if (is_idle) {
                take();
            } else {
                write(StmtKind::Expression, {pop()}, id);
            }
            return id;
        }
        case Op::Copy: return copy(id);
        case Op::Swap: return exchange(id);
        case Op::InPlace: return in_place(id);
        case Op::Unpack:
        case Op::UnpackStarred: return unpack(id);
        case Op::Store: return store(id);
        case Op::StoreAttribute:
        case Op::StoreSubscript:
        case Op::StoreSlice: {
            Expr* place = stored_place(node);
            if (place->kind == ExprKind::Call) {  // an attribute that only setattr() can name
                push(place->items[1]);
                settle();
                place->items[1] = pop();
                place->items[0] = build_.builtin("setattr");
                build_.append(place, pop());
                write(StmtKind::Expression, {place}, id);
            } else {
                write(StmtKind::Assign, {pop(), place}, id);
            }
            return id;
        }
        case Op::Delete:
        case Op::DeleteAttribute:
        case Op::DeleteSubscript: remove(id); return id;
        case Op::Import: return import(id);
        case Op::ImportFrom:
            settle();
            yield(attribute(finish(peek()), node));
            return id;
        case Op::SetupAnnotations: unit_.sets_up_annotations = true; return id;
        case Op::Display: {
            Expr* sys = build_.call({build_.builtin("__import__"), build_.string("sys")});
            write(StmtKind::Expression, {build_.call({build_.attribute(sys, "displayhook"), pop()})}, id);
            return id;
        }
        case Op::Length:
            pin();
            yield(build_.call({build_.builtin("len"), finish(peek())}));
            return id;
        default: fail("an instruction stands outside the statement that it belongs to");
    }
}

void Lifter::leave(NodeId id) {
    here_ = id;
    const Node& node = graph_[id];
    if (node.op == Op::Return) {
        Expr* value = pop();
        if (unit_.kind == UnitKind::Class) fail("a class body returns a value");
        // Code compiled for eval() is a module that returns its one expression.
        write(unit_.kind == UnitKind::Module ? StmtKind::Expression : StmtKind::Return, {value}, id);
    } else if (node.op == Op::Raise && node.arg == 1 && has_mark(peek(), mark::kAssertion)) {
        const Expr* error = take();
        Expr* never = build_.constant(ConstantKind::False);
        if (error->kind == ExprKind::Call) {
            write(StmtKind::Assert, {never, error->items[1]}, id);
        } else {
            write(StmtKind::Assert, {never}, id);
        }
    } else {
        const Exprs operands = pop(node.op == Op::Raise ? static_cast<std::size_t>(node.arg) : 0);
        write(StmtKind::Raise, {}, id)->items = operands;
    }
}

Expr* Lifter::stored_place(const Node& node) {
    if (node.op == Op::StoreAttribute || node.op == Op::DeleteAttribute) return attribute(pop(), node);
    Expr* index = node.op == Op::StoreSlice ? slice(pop(2)) : finish_index(take());
    return build_.expr(ExprKind::Subscript, {pop(), index});
}

Expr* Lifter::target(NodeId start, NodeId& last) {
    const Node& node = graph_[start];
    here_ = last = start;
    // A comprehension's variables are its own, even where it is inlined.
    const std::uint8_t how = unit_.comprehension_depth > 0 ? 0 : use::kWritten;
    if (node.op == Op::Store) return unit_.variable(node, how);
    if (node.op == Op::Pop) return unit_.variable(graph_[overwriting_store(graph_, start)], how);
    if (node.op == Op::Unpack || node.op == Op::UnpackStarred) {
        const Exprs parts = build_.arena().array<Expr*>(static_cast<std::size_t>(stack_effect(node).pushes));
        for (Expr*& part : parts) part = target(graph_[last].next.to, last);
        if (node.op == Op::UnpackStarred) {
            Expr*& rest = parts[static_cast<std::size_t>(node.arg & 0xff)];
            rest = build_.expr(ExprKind::Starred, {rest});
        }
        return build_.adopt(ExprKind::Tuple, parts);
    }
    const Strict strict(*this);
    const NodeId end = target_end(graph_, start);
    for (NodeId id = start; id != end;) id = graph_[step(id)].next.to;
    last = end;
    Expr* place = stored_place(graph_[end]);
    if (place->kind == ExprKind::Call) fail("an attribute that is no identifier is a target");
    return place;
}

// Assigns the top of the stack to the target at `id`, or several values to as many targets.
NodeId Lifter::assign(NodeId id, std::size_t count) {
    Expr* value = count == 1 ? pop() : build_.adopt(ExprKind::Tuple, pop(count));
    NodeId last = kNoNode;
    Expr* place = count == 1 ? target(id, last) : parallel_targets(id, count, last);
    if (is_dynamo_ && depth() > 0) {
        for (NodeId at = id;; at = graph_[at].next.to) {
            if (is_local_store(graph_[at])) release(unit_.spelling(static_cast<std::size_t>(graph_[at].arg)));
            if (at == last) break;
        }
    }
    write(StmtKind::Assign, {value, place}, last);
    return last;
}

NodeId Lifter::store(NodeId id) {
    if (const NodeId last = define(id); last != kNoNode) return last;
    if (graph_.is_expression) {  // the scaffolding of a generic class
        const std::string_view name = graph_.name(graph_[id]);
        if (name == ".type_params") type_parameters_ = peek()->items;
        if (name == ".type_params" || name == ".generic_base") {
            take();
            return id;
        }
    }
    return assign(id, !is_dynamo_ && parallel_end(graph_, id, pending()) != kNoNode ? pending() : 1);
}

// The targets for which parallel_end() holds, as one tuple.
Expr* Lifter::parallel_targets(NodeId start, std::size_t count, NodeId& last) {
    const bool is_reversed = graph_[start].op != Op::Swap;
    const Exprs places = build_.arena().array<Expr*>(count);
    NodeId at = is_reversed ? start : graph_[start].next.to;
    for (Expr* previous = nullptr; Expr*& place : places) {
        last = at;
        place = previous = is_reversed && graph_[at].op == Op::Pop ? previous : target(at, last);
        at = graph_[last].next.to;
    }
    if (is_reversed) std::ranges::reverse(places);
    return build_.adopt(ExprKind::Tuple, places);
}

NodeId Lifter::unpack(NodeId id) {
    if (target_end(graph_, id) != kNoNode) return assign(id);
    const Node& node = graph_[id];
    if (node.is(Op::Unpack, 1) && !is_dynamo_ && python::has_starred_indexes(unit_.code.version)) {
        // perhaps the annotation `*Ts`
        yield(build_.expr(ExprKind::OnlyItem, {pop()}));
        return id;
    }
    const Exprs parts = build_.arena().array<Expr*>(static_cast<std::size_t>(stack_effect(node).pushes));
    for (std::uint32_t depth = 0; Expr*& part : parts) locate(part = unit_.temporary(), id, ++depth);
    Expr* place = build_.adopt(ExprKind::Tuple, build_.arena().copy<Expr*>(parts));
    if (node.op == Op::UnpackStarred) {
        Expr*& rest = place->items[static_cast<std::size_t>(node.arg & 0xff)];
        rest = build_.expr(ExprKind::Starred, {rest});
    }
    write(StmtKind::Assign, {pop(), place}, id);
    stack_.insert(stack_.end(), parts.rbegin(), parts.rend());
    settle();
    return id;
}

NodeId Lifter::copy(NodeId id) {
    const auto depth = static_cast<std::size_t>(graph_[id].arg);
    if (strict_ == 0) {
        if (const NodeId last = augmented_assignment(id); last != kNoNode) return last;
        if (const NodeId last = chained_assignment(id); last != kNoNode) return last;
    }
    const NodeId store = depth == 1 ? graph_.follower(id, Op::Store) : kNoNode;
    if (store != kNoNode && peek()->kind == ExprKind::TypeParameter) return store;
    if (store != kNoNode && is_dynamo_ && strict_ == 0 && graph_[store].scope() == Scope::Local &&
        !has_mark(peek(), mark::kShuffled)) {
        // Dynamo keeps a value for later. That reads better as a statement than as a walrus.
        assign(store);
        push(unit_.variable(graph_[store], use::kRead));
        return store;
    }
    if (store != kNoNode && (strict_ > 0 || (!is_dynamo_ && pending() > 0))) {
        Expr* value = pop();
        Expr* name = unit_.variable(graph_[store], use::kWritten);
        if (name->kind != ExprKind::Name) fail("a name that is no identifier is a target");
        unit_.has_walrus = true;
        yield(build_.expr(ExprKind::Walrus, {value, name}));
        return store;
    }
    settle();
    push(peek(depth));
    settle();
    return id;
}

NodeId Lifter::chained_assignment(NodeId id) {
    if (graph_[id].arg != 1 || pending() != 1 || (is_dynamo_ && depth() > 1)) return kNoNode;
    // `a = b = v` is `Copy; a; b`, and the value is gone after the last target.
    const auto end_of = [&](NodeId start) {
        return start != kNoNode && graph_[start].op == Op::Pop && overwriting_store(graph_, start) != kNoNode
                   ? start
                   : target_end(graph_, start);
    };
    NodeId at = id;
    while (at != kNoNode && graph_[at].is(Op::Copy, 1)) at = graph_.follower(end_of(graph_.follower(at)));
    if (target_end(graph_, at) == kNoNode) return kNoNode;

    std::vector<Expr*> items{pop()};
    NodeId last = kNoNode;
    for (at = id; graph_[at].is(Op::Copy, 1); at = graph_[last].next.to)
        items.push_back(target(graph_[at].next.to, last));
    items.push_back(target(at, last));
    write(StmtKind::Assign, {}, last)->items = build_.arena().copy(items);
    return last;
}

// The parts of the target are copied, read, updated, and swapped back under the result.
NodeId Lifter::augmented_assignment(NodeId id) {
    const std::int32_t parts = graph_[id].arg;
    if (parts < 1 || parts > 3 || pending() < static_cast<std::size_t>(parts)) return kNoNode;
    constexpr Op kReads[] = {Op::Attribute, Op::Subscript, Op::Slice};
    constexpr Op kStores[] = {Op::StoreAttribute, Op::StoreSubscript, Op::StoreSlice};
    NodeId read = id;
    for (std::int32_t i = 1; i < parts; ++i) read = graph_.follower(read, Op::Copy, parts);
    read = graph_.follower(read, kReads[parts - 1]);
    if (graph_.follower(read) == kNoNode) return kNoNode;
    ExpressionRun run(graph_, graph_[read].next.to);
    run.finish();
    const NodeId update = run.at();
    if (run.height() != 1 || !run.owns_next() || graph_[update].op != Op::InPlace) return kNoNode;
    NodeId store = update;
    for (std::int32_t depth = parts + 1; depth >= 2; --depth) store = graph_.follower(store, Op::Swap, depth);
    store = graph_.follower(store, kStores[parts - 1], graph_[read].arg);
    if (store == kNoNode || (parts == 1 && !is_identifier(graph_.name(graph_[store])))) return kNoNode;

    Expr* place = stored_place(graph_[store]);
    Expr* value = evaluate(graph_[read].next.to, update);
    write(StmtKind::Augmented, {place, value}, store)->op = graph_[update].flag;
    return store;
}

NodeId Lifter::in_place(NodeId id) {
    const NodeId store = graph_.follower(id, Op::Store);
    const Expr* left = peek(2);
    if (store != kNoNode && pending() >= 2 && left->kind == ExprKind::Name &&
        !is_name(left, Scope::Temporary) && left->node >= 0 &&
        graph_[left->node].is(Op::Load, graph_[store].arg) && graph_[left->node].flag == graph_[store].flag) {
        Expr* value = pop();
        if (peek() == left) {
            take();
            if (is_name(left, Scope::Local)) release(left->text);
            write(StmtKind::Augmented, {unit_.variable(graph_[store], use::kWritten), value}, store)->op =
                graph_[id].flag;
            return store;
        }
        push(value);
    }
    settle();
    Expr* value = pop();
    Expr* result = unit_.temporary();
    write(StmtKind::Assign, {pop(), result}, kNoNode);
    write(StmtKind::Augmented, {result, value}, id)->op = graph_[id].flag;
    locate(result, id);
    push(result);
    return id;
}

NodeId Lifter::exchange(NodeId id) {
    const auto count = static_cast<std::size_t>(graph_[id].arg);
    const bool is_generic_call =
        peek()->kind == ExprKind::Closure &&
        peek()->items[0]->constant->code->name.starts_with("<generic parameters of ");
    const NodeId setter = graph_.follower(id, Op::SetTypeParameters);
    if (!is_generic_call && setter == kNoNode && !precedes_generic(id)) {
        if (pending() >= count && strict_ == 0 && parallel_end(graph_, id, count) != kNoNode)
            return assign(id, count);
        settle();
    }
    Expr* deeper = peek(count);
    stack_[stack_.size() - count] = std::exchange(stack_.back(), deeper);
    return id;
}

void Lifter::remove(NodeId id) {
    const Node& node = graph_[id];
    Expr* place = node.op == Op::Delete ? unit_.variable(node, use::kWritten) : stored_place(node);
    if (place->kind == ExprKind::Call) {
        place->items[0] = build_.builtin("delattr");
        write(StmtKind::Expression, {place}, id);
        return;
    }
    if (is_name(place, Scope::Local)) release(place->text);
    settle();
    // Deletions from one line were one statement.
    Stmt* previous = block_->empty() ? nullptr : block_->back();
    if (previous != nullptr && previous->kind == StmtKind::Delete &&
        unit_.line_at(previous->offset) == node.line) {
        previous->offset = graph_.offset(id);
    } else {
        previous = write(StmtKind::Delete, {}, id);
    }
    build_.append(previous->items, place);
}

}  // namespace dynascope

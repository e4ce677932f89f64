// Lifts displays and comprehensions.
#include "flow/runs.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

// The compiler builds a long dictionary from pieces of this many pairs.
constexpr std::size_t kPairsPerPiece = 17;

bool is_pair(const Expr* item) { return item->kind == ExprKind::Pair; }

ExprKind container_kind(Op op) {
    if (op == Op::ListAppend || op == Op::ListExtend) return ExprKind::List;
    return op == Op::SetAdd || op == Op::SetUpdate ? ExprKind::Set : ExprKind::Dict;
}

}  // namespace

// Items stay as they are, since the display may turn out to be a closure, an index or a shuffle.
Expr* Lifter::display(ExprKind kind, std::size_t count) {
    Expr* made = build_.adopt(kind, take(count));
    const auto is_unfinished = [](const Expr* item) {
        return item->kind >= ExprKind::FirstInternal || item->kind == ExprKind::Slice ||
               has_mark(item, mark::kShuffled | mark::kUnfinished);
    };
    for (Expr*& item : made->items) {
        const bool needs_no_statement = item->kind != ExprKind::List && item->kind != ExprKind::Tuple;
        if (has_mark(item, mark::kUnfinished) && (needs_no_statement || !is_dynamo_)) item = finish(item);
        if (is_unfinished(item)) made->marks = mark::kUnfinished;
    }
    return made;
}

Expr* Lifter::spread(const Constant* sequence, ExprKind kind) {
    const Exprs items = build_.arena().array<Expr*>(sequence->items.size());
    std::ranges::transform(sequence->items, items.begin(),
                           [&](const Constant* item) { return build_.constant(item); });
    return build_.adopt(kind, items);
}

Expr* Lifter::dictionary(const Node& node) {
    const Exprs pairs = build_.arena().array<Expr*>(static_cast<std::size_t>(node.arg));
    const Expr* keys = node.op == Op::BuildKeyedDict ? take() : nullptr;
    if (keys != nullptr &&
        (!is_constant(keys, ConstantKind::Tuple) || keys->constant->items.size() != pairs.size())) {
        if (keys->kind != ExprKind::Opaque) fail("a dictionary's keys are not constant");
    }
    for (std::size_t index = pairs.size(); index-- > 0;) {
        Expr* value = pop();
        Expr* key = nullptr;
        if (keys == nullptr) {
            key = pop();
        } else if (keys->kind == ExprKind::Opaque) {
            key = build_.expr(ExprKind::Subscript,
                              {build_.arena().make(*keys), build_.integer(static_cast<std::int64_t>(index))});
        } else {
            key = build_.constant(keys->constant->items[index]);
        }
        pairs[index] = build_.expr(ExprKind::Pair, {key, value});
    }
    return build_.adopt(ExprKind::Dict, pairs);
}

void Lifter::add_to_container(const Node& node) {
    const bool adds_one = node.op == Op::ListAppend || node.op == Op::SetAdd;
    Expr* value = pop();
    Expr* key = node.op == Op::DictAdd ? pop() : nullptr;
    Expr* container = peek(static_cast<std::size_t>(node.arg));
    if (node.arg == 1 && pending() > 0 && container->kind == container_kind(node.op) &&
        !has_mark(container, mark::kShuffled)) {
        if (key != nullptr) {
            build_.append(container, build_.expr(ExprKind::Pair, {key, value}));
        } else if (container->kind == ExprKind::Dict) {
            add_mapping(container, value, node.op == Op::DictMerge);
        } else {
            if (!adds_one && container->items.empty()) container->marks |= mark::kUnfinished;
            build_.append(container, adds_one ? value : build_.expr(ExprKind::Starred, {value}));
        }
        container->node = here_;
        return;
    }
    pin();
    container = peek(static_cast<std::size_t>(node.arg));
    if (key != nullptr) {
        push(key);
        push(value);
        settle();
        value = pop();
        write(StmtKind::Assign, {value, build_.expr(ExprKind::Subscript, {container, pop()})}, here_);
        return;
    }
    if (node.op == Op::DictMerge) {  // A call refuses the same keys as a merge does.
        Expr* both = build_.call({build_.builtin("dict"), build_.expr(ExprKind::DoubleStarred, {container}),
                                  build_.expr(ExprKind::DoubleStarred, {value})});
        value = both;
    }
    const char* method = node.op == Op::ListAppend
                             ? "append"
                             : (node.op == Op::ListExtend ? "extend" : (adds_one ? "add" : "update"));
    write(StmtKind::Expression, {build_.call({build_.attribute(container, method), value})}, here_);
}

void Lifter::add_mapping(Expr* dictionary, Expr* mapping, bool merges) {
    if (!merges && mapping->kind == ExprKind::Dict && !mapping->items.empty() && !dictionary->items.empty() &&
        std::ranges::all_of(mapping->items, is_pair)) {
        // `op` counts the pairs since the last `**`, up to a whole piece.
        const bool follows_unpacking = !is_pair(dictionary->items.back());
        const std::size_t run = dictionary->op == 0 ? dictionary->items.size() : dictionary->op;
        if (follows_unpacking || run == kPairsPerPiece) {
            for (Expr* pair : mapping->items) build_.append(dictionary, pair);
            dictionary->op = static_cast<std::uint8_t>(std::min(mapping->items.size(), kPairsPerPiece + 1));
            return;
        }
    }
    Expr* unpacked = build_.expr(ExprKind::DoubleStarred, {mapping});
    unpacked->marks = merges ? mark::kMerged : 0;
    build_.append(dictionary, unpacked);
}

NodeId Lifter::comprehension(NodeId id) {
    const Nesting nesting(unit_.job, graph_.offset(id));
    const NodeId end = graph_[id].jump.to;
    Expr* made = build_.expr(ExprKind::Generator, {nullptr});
    Expr* iterable = pop_iterable();
    const std::size_t base = depth();
    {
        const Strict strict(*this);
        ++unit_.comprehension_depth;
        const auto add_loop = [&](Expr* source, std::uint8_t is_async, NodeId start) {
            NodeId last = kNoNode;
            build_.append(made, build_.expr(ExprKind::For, is_async, {source, target(start, last)}));
            return last;
        };
        for (NodeId at = graph_[add_loop(iterable, graph_[id].flag, graph_[id].next.to)].next.to; at != end;
             at = graph_[at].next.to) {
            const Node& node = graph_[at];
            const bool has_one_value = depth() == base + 1;
            if (node.op == Op::Comprehension && has_one_value) {
                at = add_loop(pop_iterable(), node.flag, node.next.to);
            } else if (node.op == Op::Filter) {
                build_.append(made,
                              build_.expr(ExprKind::If, {node.flag == 1 ? negate(build_, pop()) : pop()}));
            } else if (node.op == Op::Yield && node.next.to == end) {
                continue;
            } else if (has_one_value && !node.is(Op::Copy, 1) && target_end(graph_, at) != kNoNode) {
                at = add_loop(build_.expr(ExprKind::List, {pop()}), 0, at);
            } else if (const std::size_t count = depth() - base; parallel_end(graph_, at, count) != kNoNode) {
                Expr* source = build_.expr(ExprKind::List, {build_.adopt(ExprKind::Tuple, pop(count))});
                build_.append(made, build_.expr(ExprKind::For, {source, parallel_targets(at, count, at)}));
            } else {
                at = step(at);
            }
        }
        --unit_.comprehension_depth;
        made->items[0] = element(graph_[end]);
    }
    here_ = end;
    const bool is_generator = graph_.is_expression && unit_.code.name == "<genexpr>" && base == 0;
    if (!is_generator) {
        const ExprKind kind = container_kind(static_cast<Op>(graph_[end].flag));
        const Expr* container = take();
        if (container->kind != kind || !container->items.empty())
            fail("a comprehension adds to another container");
        made->kind = kind == ExprKind::List
                         ? ExprKind::ListComprehension
                         : (kind == ExprKind::Set ? ExprKind::SetComprehension : ExprKind::DictComprehension);
    }
    yield(build_.adopt(made->kind, made->items));
    return end;
}

Expr* Lifter::element(const Node& node) {
    switch (static_cast<Op>(node.flag)) {
        case Op::DictAdd: return build_.adopt(ExprKind::Pair, pop(2));
        case Op::DictUpdate: return build_.expr(ExprKind::DoubleStarred, {pop()});
        case Op::ListExtend:
        case Op::SetUpdate: return build_.expr(ExprKind::Starred, {pop_iterable()});
        default: return pop();
    }
}

}  // namespace dynascope

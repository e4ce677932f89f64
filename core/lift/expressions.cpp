// Lifts the operations that compute a value.
#include "bytecode/versions.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

// The compiler turns `"%s" % (a,)` into an f-string. It left this one alone, so the format was no plain
// literal.
bool would_become_fstring(const Expr* binary) {
    const Expr* format = binary->items[0];
    const Expr* values = binary->items[1];
    if (static_cast<BinaryOp>(binary->op) != BinaryOp::Remainder || !is_constant(format, ConstantKind::Str) ||
        values->kind != ExprKind::Tuple) {
        return false;
    }
    const std::string_view text = format->constant->text;
    std::size_t fields = 0;
    for (std::size_t at = text.find('%'); at != std::string_view::npos; at = text.find('%', at + 1)) {
        at = text.find_first_not_of("-+ #.0123456789", at + 1);
        if (at == std::string_view::npos || std::string_view("sra%").find(text[at]) == std::string_view::npos)
            return false;
        fields += text[at] == '%' ? 0 : 1;
    }
    return fields == values->items.size() &&
           std::ranges::count(values->items, ExprKind::Starred, &Expr::kind) == 0;
}

}  // namespace

NodeId Lifter::compute(NodeId id) {
    const Node& node = graph_[id];
    const auto count = static_cast<std::size_t>(node.arg);
    switch (node.op) {
        case Op::Nop: break;
        case Op::Constant: yield(constant(node.constant)); break;
        case Op::Load: return load(id);
        case Op::LoadCell:
            yield(build_.labelled(ExprKind::Cell, unit_.variable(node, use::kCaptured)->text));
            break;
        case Op::AssertionError:
        case Op::Builtin:
            yield(build_.builtin(kCommonBuiltins[count]));
            if (node.op == Op::AssertionError) peek()->marks = mark::kAssertion;
            break;
        case Op::BuildClass: yield(build_.expr(ExprKind::ClassBuilder)); break;
        case Op::Locals: {
            const NodeId store = graph_.follower(id, Op::Store);
            if (store != kNoNode && graph_.name(graph_[store]) == "__classdict__") return store;
            yield(build_.call({build_.builtin("locals")}));
            break;
        }
        case Op::Attribute: yield(attribute(pop(), node)); break;
        case Op::SuperAttribute: {
            const Exprs parts = pop(3);
            yield(attribute(build_.adopt(ExprKind::Call, parts.first(node.flag == 1 ? 3 : 1)), node));
            break;
        }
        case Op::Subscript:
        case Op::Slice: {
            Expr* index = node.op == Op::Slice ? slice(pop(2)) : finish_index(take());
            yield(build_.expr(ExprKind::Subscript, {pop(), index}));
            break;
        }
        case Op::BuildSlice: yield(slice(pop(count))); break;
        case Op::Unary: yield(build_.expr(ExprKind::Unary, node.flag, {pop()})); break;
        case Op::ToBool:
            yield(build_.expr(ExprKind::Unary, UnaryOp::Not,
                              {build_.expr(ExprKind::Unary, UnaryOp::Not, {pop()})}));
            break;
        case Op::Convert: yield(build_.expr(ExprKind::Converted, node.flag, {pop()})); break;
        case Op::Binary:
            yield(build_.adopt(ExprKind::Binary, pop(2)));
            peek()->op = node.flag;
            if (python::turns_percent_into_fstring(unit_.code.version) && !is_dynamo_ &&
                would_become_fstring(peek())) {
                peek()->items[0] = build_.expr(ExprKind::FString, {peek()->items[0]});
            }
            break;
        case Op::Compare: yield(comparison(static_cast<CompareOp>(node.flag))); break;
        case Op::ChainLink:
            yield(build_.expr(ExprKind::Link, {comparison(static_cast<CompareOp>(node.flag))}));
            break;
        case Op::BuildTuple: yield(display(ExprKind::Tuple, count)); break;
        case Op::BuildList: yield(display(ExprKind::List, count)); break;
        case Op::BuildSet: yield(build_.adopt(ExprKind::Set, pop(count))); break;
        case Op::BuildDict:
        case Op::BuildKeyedDict: yield(dictionary(node)); break;
        case Op::BuildString: yield(joined_string(pop(count))); break;
        case Op::BuildTemplate: yield(template_string()); break;
        case Op::Interpolation: yield(field(node)); break;
        case Op::Format: yield(build_.expr(ExprKind::FString, {field(node)})); break;
        case Op::ListToTuple:
            if (peek()->kind == ExprKind::List && !has_mark(peek(), mark::kShuffled)) {
                peek()->kind = ExprKind::Tuple;
                peek()->node = id;
            } else {
                yield(build_.expr(ExprKind::Tuple, {build_.expr(ExprKind::Starred, {pop()})}));
            }
            break;
        case Op::ListAppend:
        case Op::SetAdd:
        case Op::DictAdd:
        case Op::ListExtend:
        case Op::SetUpdate:
        case Op::DictUpdate:
        case Op::DictMerge: add_to_container(node); break;
        case Op::Call:
        case Op::CallUnpacked: return call(id);
        case Op::MakeFunction:
        case Op::SetFunctionPart: make_function(node); break;
        case Op::TypeParameter:
        case Op::TypeParameterDefault:
        case Op::SetTypeParameters:
        case Op::GenericBase:
        case Op::TypeAlias: type_construct(node); break;
        case Op::Iterate:
            if (peek()->kind != ExprKind::Iterator) {
                yield(build_.expr(ExprKind::Iterator, node.flag,
                                  {is_constant(peek(), ConstantKind::FrozenSet) ? take() : pop()}));
            }
            break;
        case Op::Accumulator: {
            const NodeId loop =
                graph_[node.next.to].op == Op::Iterate ? graph_[node.next.to].next.to : node.next.to;
            if (node.arg == 1 && graph_[loop].op != Op::Comprehension) {
                throw BytecodeError("a comprehension has a shape that source cannot spell",
                                    graph_.offset(id));
            }
            const Op op = static_cast<Op>(node.flag);
            Expr* iterable = take();
            yield(build_.expr(op == Op::BuildList ? ExprKind::List
                                                  : (op == Op::BuildSet ? ExprKind::Set : ExprKind::Dict)));
            push(iterable);
            break;
        }
        case Op::Yield:
        case Op::YieldFrom:
            if (!unit_.code.has(code_flag::kGenerator | code_flag::kAsyncGenerator)) {
                throw BytecodeError("code that is no generator yields", graph_.offset(id));
            }
            unit_.has_yield = true;
            if (node.op == Op::Yield && is_constant(peek(), ConstantKind::None)) {
                take();
                yield(build_.expr(ExprKind::Yield));
            } else {
                yield(build_.expr(node.op == Op::Yield ? ExprKind::Yield : ExprKind::YieldFrom, {pop()}));
            }
            break;
        case Op::Await: yield(build_.expr(ExprKind::Await, {pop()})); break;
        case Op::Arm: return arm(id);
        case Op::Negate: yield(negate(build_, pop())); break;
        case Op::Comprehension: return comprehension(id);
        default: fail("part of an expression stands outside it");
    }
    return id;
}

NodeId Lifter::load(NodeId id) {
    const Node& node = graph_[id];
    if (node.scope() == Scope::Local && static_cast<std::size_t>(node.arg) < arguments_.size()) {
        push(arguments_[static_cast<std::size_t>(node.arg)]);
        return id;
    }
    if (python::defers_annotations(unit_.code.version) && unit_.kind != UnitKind::Function) {
        if (const NodeId last = conditional_annotation(id); last != kNoNode) return last;
    }
    yield(unit_.variable(node, use::kRead));
    return id;
}

Expr* Lifter::constant(const Constant* value) {
    if (value->kind == ConstantKind::Code) {
        Expr* code = build_.expr(ExprKind::CodeObject);
        code->constant = value;
        return code;
    }
    const bool is_scalar = value->kind <= ConstantKind::Int || value->kind == ConstantKind::Str;
    return is_scalar || has_literal(*value) ? build_.constant(value) : unit_.opaque(value, graph_[here_].arg);
}

Expr* Lifter::slice(Exprs bounds) {
    for (Expr*& bound : bounds.first(2)) {
        if (is_constant(bound, ConstantKind::None)) bound = nullptr;
    }
    return build_.adopt(ExprKind::Slice, bounds);
}

Expr* Lifter::attribute(Expr* object, const Node& node) {
    const std::string_view name = graph_.name(node);
    if (!unit_.is_plain_name(node.arg))
        return build_.call({build_.builtin("getattr"), object, build_.string(name)});
    Expr* made = build_.attribute(object, name);
    made->has_identifier = true;
    return made;
}

Expr* Lifter::comparison(CompareOp op) {
    // A set display of constants after `in` is compiled as a frozenset.
    const bool is_set = op >= CompareOp::In && is_constant(peek(), ConstantKind::FrozenSet) &&
                        !peek()->constant->items.empty();
    Expr* right = is_set ? spread(take()->constant, ExprKind::Set) : pop();
    if (peek()->kind != ExprKind::Link) return build_.compare(pop(), op, right);
    Expr* chain = take()->items[0];
    build_.append(chain, build_.expr(ExprKind::Comparison, op, {right}));
    return chain;
}

// An `and`, `or` or conditional expression. Those that end another are read in a loop, as chains get long.
NodeId Lifter::arm(NodeId id) {
    const Nesting nesting(unit_.job, graph_.offset(id));
    push(pop());
    const Strict strict(*this);
    const NodeId end = graph_[id].jump.to;
    for (NodeId at = graph_[id].next.to;; at = graph_[at].next.to) {
        const Node& node = graph_[at];
        here_ = at;
        if (node.op == Op::And || node.op == Op::Or) {
            yield(connective(node));
        } else if (node.op == Op::IfElse) {
            yield(build_.adopt(ExprKind::IfElse, pop(3)));
        } else if (node.op != Op::Arm) {
            at = step(at);
        }
        if (at == end) return end;
    }
}

Expr* Lifter::connective(const Node& node) {
    const ExprKind kind = node.op == Op::And ? ExprKind::And : ExprKind::Or;
    Expr* right = peek()->kind == kind && has_mark(peek(), mark::kUnfinished) ? take() : pop();
    if (right->kind == kind) right->height = std::max(right->items[0]->height, right->items.back()->height);
    Expr* left = pop();
    // The compiler decides a constant operand itself, unless it came of `__debug__ and "c"` or the like.
    if (left->kind == ExprKind::Constant && node.flag == 0 && !is_dynamo_) {
        const bool is_and = kind == ExprKind::And;
        left = build_.expr(is_and ? ExprKind::Or : ExprKind::And,
                           {build_.constant(is_and ? ConstantKind::False : ConstantKind::True), left});
    }
    Expr* made = build_.expr(kind, {left, right});
    made->marks = mark::kUnfinished | (node.flag == 1 ? mark::kTest : 0);
    return made;
}

Expr* Lifter::field(const Node& node) {
    Expr* format = node.arg == 1 ? pop() : nullptr;
    if (format != nullptr && format->kind != ExprKind::FString) {
        if (!is_constant(format, ConstantKind::Str)) format = build_.expr(ExprKind::Field, {format});
        format = build_.expr(ExprKind::FString, {format});
    }
    std::string_view source;
    if (node.op == Op::Interpolation) {
        if (!is_constant(peek(), ConstantKind::Str)) fail("an interpolation has no source");
        source = take()->constant->text;
    }
    std::uint8_t conversion = node.flag;
    if (conversion == 0 && peek()->kind == ExprKind::Converted) {
        const Expr* converted = take();
        conversion = converted->op;
        push(converted->items[0]);
    }
    Expr* made = format == nullptr ? build_.expr(ExprKind::Field, conversion, {pop()})
                                   : build_.expr(ExprKind::Field, conversion, {pop(), format});
    made->text = source;
    const Unit* owner = &unit_;
    while (owner->kind != UnitKind::Class && owner->parent != nullptr) owner = owner->parent;
    if (node.op == Op::Interpolation &&
        !names_all_of(source, made->items[0], owner->kind == UnitKind::Class)) {
        throw BytecodeError("a t-string's field evaluates something other than its source",
                            graph_.offset(here_));
    }
    return made;
}

Expr* Lifter::joined_string(Exprs parts) {
    const auto is_part = [](const Expr* part) {
        return part->kind == ExprKind::FString || is_constant(part, ConstantKind::Str);
    };
    if (!std::ranges::all_of(parts, is_part)) {
        return build_.call(
            {build_.attribute(build_.string(""), "join"), build_.adopt(ExprKind::List, parts)});
    }
    Expr* joined = build_.expr(ExprKind::FString);
    for (Expr* part : parts) {
        for (Expr* piece : part->kind == ExprKind::FString ? part->items : Exprs(&part, 1))
            build_.append(joined, piece);
    }
    return joined;
}

Expr* Lifter::template_string() {
    const Expr* fields = take();
    const Expr* strings = take();
    const bool is_empty = is_constant(fields, ConstantKind::Tuple) && fields->constant->items.empty();
    if ((fields->kind != ExprKind::Tuple && !is_empty) || !is_constant(strings, ConstantKind::Tuple) ||
        strings->constant->items.size() != fields->items.size() + 1) {
        fail("a template is not made of strings and interpolations");
    }
    Expr* made = build_.expr(ExprKind::TString);
    for (std::size_t index = 0; const Constant* text : strings->constant->items) {
        const bool has_field = index < fields->items.size();
        if (text->kind != ConstantKind::Str || (has_field && fields->items[index]->kind != ExprKind::Field)) {
            fail("a template is not made of strings and interpolations");
        }
        if (!text->text.empty()) build_.append(made, build_.constant(text));
        if (has_field) build_.append(made, fields->items[index++]);
    }
    return made;
}

}  // namespace dynascope

// Expressions, with no more parentheses than their place needs.
#include <algorithm>
#include <array>

#include "bytecode/versions.h"
#include "syntax/writer.h"

namespace dynascope {
namespace {

struct Operator {
    std::string_view spaced;
    Precedence precedence;
};

constexpr std::array<Operator, 13> kBinary{{
    {" + ", Precedence::Sum},
    {" & ", Precedence::BitAnd},
    {" // ", Precedence::Product},
    {" << ", Precedence::Shift},
    {" @ ", Precedence::Product},
    {" * ", Precedence::Product},
    {" % ", Precedence::Product},
    {" | ", Precedence::BitOr},
    {" ** ", Precedence::Power},
    {" >> ", Precedence::Shift},
    {" - ", Precedence::Sum},
    {" / ", Precedence::Product},
    {" ^ ", Precedence::BitXor},
}};
constexpr std::array<std::string_view, 10> kComparisons{" < ",  " <= ", " == ",     " != ", " > ",
                                                        " >= ", " is ", " is not ", " in ", " not in "};
constexpr std::array<std::string_view, 4> kUnary{"+", "-", "~", "not "};

template <class Table>
const auto& entry(const Table& table, std::size_t op) {
    if (op >= table.size()) throw BytecodeError("an operator is unknown", 0);
    return table[op];
}

Precedence tighter(Precedence precedence) {
    return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

// Whether the text of this expression begins with that of its first item.
bool is_link(const Expr& expr) {
    return expr.kind == ExprKind::Attribute || expr.kind == ExprKind::Call ||
           expr.kind == ExprKind::Subscript || expr.kind == ExprKind::Binary;
}

bool is_number(const Expr& expr) {
    return is_constant(expr, ConstantKind::Int) || is_constant(expr, ConstantKind::BigInt) ||
           is_constant(expr, ConstantKind::Float) || is_constant(expr, ConstantKind::Complex);
}

bool is_starred(const Expr* expr) { return expr != nullptr && expr->kind == ExprKind::Starred; }

}  // namespace

std::string_view symbol_of(BinaryOp op) {
    const std::string_view spaced = entry(kBinary, static_cast<std::size_t>(op)).spaced;
    return spaced.substr(1, spaced.size() - 2);
}

Precedence Writer::precedence(const Expr& expr) const {
    switch (expr.kind) {
        case ExprKind::Constant: return precedence(*expr.constant);
        case ExprKind::Unary:
            return static_cast<UnaryOp>(expr.op) == UnaryOp::Not ? Precedence::Not : Precedence::Unary;
        case ExprKind::Binary: return entry(kBinary, expr.op).precedence;
        case ExprKind::And: return Precedence::And;
        case ExprKind::Or: return Precedence::Or;
        case ExprKind::Compare: return Precedence::Compare;
        case ExprKind::IfElse:
        case ExprKind::Lambda: return Precedence::Test;
        case ExprKind::Await: return Precedence::Await;
        case ExprKind::Walrus:
        case ExprKind::Yield:
        case ExprKind::YieldFrom: return Precedence::Bare;
        default: return Precedence::Atom;
    }
}

void Writer::expression(const Expr& expr, Precedence least) {
    if (expr.kind == ExprKind::Name) return name(expr, static_cast<Scope>(expr.op) == Scope::Temporary);
    if (precedence(expr) < least) return parenthesized(expr);
    unparenthesized(expr);
}

void Writer::parenthesized(const Expr& expr) {
    out_.open('(');
    unparenthesized(expr);
    out_.close(')');
}

// In a place that takes a bare walrus.
void Writer::named(const Expr& expr) {
    expression(expr, expr.kind == ExprKind::Walrus ? Precedence::Bare : Precedence::Test);
}

// In a place that takes a bare tuple.
void Writer::listed(const Expr& expr, std::size_t room) {
    if (expr.kind == ExprKind::Tuple && expr.items.size() > 1) {
        if (wraps()) {
            if (!fits(room, [&] { listed(expr); })) broken('(', expr.items, ')');
            return;
        }
        return separated(expr.items, ", ", [this](const Expr& each) { expression(each); });
    }
    if (is_constant(expr, ConstantKind::Tuple) && expr.constant->items.size() > 1) {
        return literals(*expr.constant);
    }
    expression(expr);
}

// In a place that takes a bare tuple or a bare yield.
void Writer::assigned(const Expr& expr) {
    if (expr.kind == ExprKind::Yield || expr.kind == ExprKind::YieldFrom) return unparenthesized(expr);
    listed(expr);
}

void Writer::prefixed(std::string_view prefix, const Expr* expr, Precedence least) {
    if (expr == nullptr) return;
    out_.put(prefix);
    expression(*expr, least);
}

void Writer::unparenthesized(const Expr& expr) {
    const Exprs items = expr.items;
    switch (expr.kind) {
        case ExprKind::Constant: return literal(*expr.constant);
        case ExprKind::Opaque: return opaque(expr);
        case ExprKind::Verbatim: return out_.put(expr.text);
        case ExprKind::Name: return expression(expr);
        case ExprKind::Builtin: return builtin(expr.text);
        case ExprKind::Attribute:
        case ExprKind::Subscript:
        case ExprKind::Call:
        case ExprKind::Binary: return chain(expr);
        case ExprKind::Slice: return slice_call(expr);
        case ExprKind::Keyword: identifier(expr.text); return prefixed("=", &item(items, 0));
        case ExprKind::Starred: return prefixed("*", &item(items, 0), Precedence::BitOr);
        case ExprKind::DoubleStarred: return prefixed("**", &item(items, 0), Precedence::BitOr);
        case ExprKind::Tuple: return display('(', items, ')', items.size() == 1);
        case ExprKind::List: return display('[', items, ']');
        case ExprKind::Set: return items.empty() ? out_.put("{*()}") : display('{', items, '}');
        case ExprKind::Dict: return display('{', items, '}');
        case ExprKind::Pair: expression(item(items, 0)); return prefixed(": ", &item(items, 1));
        case ExprKind::Unary: return prefixed(entry(kUnary, expr.op), &item(items, 0), precedence(expr));
        case ExprKind::And:
            return separated(items, " and ", [this](const Expr& each) { expression(each, Precedence::Not); });
        case ExprKind::Or:
            return separated(items, " or ", [this](const Expr& each) { expression(each, Precedence::And); });
        case ExprKind::Compare: return comparison(expr);
        case ExprKind::IfElse:
            expression(item(items, 1), Precedence::Or);
            prefixed(" if ", &item(items, 0), Precedence::Or);
            return prefixed(" else ", &item(items, 2));
        case ExprKind::Walrus: expression(item(items, 1)); return prefixed(" := ", &item(items, 0));
        case ExprKind::Await: return prefixed("await ", &item(items, 0), Precedence::Atom);
        case ExprKind::Yield:
            if (optional_item(items, 0) == nullptr) return out_.put("yield");
            out_.put("yield ");
            return listed(*items[0]);
        case ExprKind::YieldFrom: return prefixed("yield from ", &item(items, 0));
        case ExprKind::Lambda:
            out_.put(items.size() > 1 ? "lambda " : "lambda");
            parameters(items_from(items, 1));
            return prefixed(": ", &item(items, 0));
        case ExprKind::ListComprehension: return comprehension('[', expr, ']');
        case ExprKind::SetComprehension:
        case ExprKind::DictComprehension: return comprehension('{', expr, '}');
        case ExprKind::Generator: return comprehension('(', expr, ')');
        case ExprKind::FString: return formatted('f', items);
        case ExprKind::TString: return formatted('t', items);
        default: out_.refuse("a value has no spelling in Python");
    }
}

// Walks down the left side in a loop, so that a long chain of calls or operators needs no deep recursion.
void Writer::chain(const Expr& last) {
    const std::size_t base = links_.size();
    const Expr* current = &last;
    const Expr* left = &item(current->items, 0);
    while (is_link(*left) && !needs_parentheses(*left, *current)) {
        links_.push_back(current);
        current = left;
        left = &item(current->items, 0);
    }
    if (needs_parentheses(*left, *current)) {
        parenthesized(*left);
    } else {
        expression(*left, Precedence::Bare);
    }
    link(*current);
    while (links_.size() > base) {
        current = links_.back();
        links_.pop_back();
        link(*current);
    }
}

bool Writer::needs_parentheses(const Expr& left, const Expr& link) const {
    if (left.kind == ExprKind::Name) return false;
    if (link.kind == ExprKind::Attribute && is_number(left)) return true;
    const Precedence own = precedence(link);
    return precedence(left) < (own == Precedence::Power ? Precedence::Await : own);
}

// All of the expression but its first item.
void Writer::link(const Expr& expr) {
    if (expr.kind == ExprKind::Attribute) {
        out_.put('.');
        name(expr);
    } else if (expr.kind == ExprKind::Call) {
        const Exprs arguments = items_from(expr.items, 1);
        if (arguments.size() == 1 && item(arguments, 0).kind == ExprKind::Generator) {
            return comprehension('(', *arguments[0], ')');
        }
        display('(', arguments, ')');
    } else if (expr.kind == ExprKind::Subscript) {
        out_.open('[');
        index(item(expr.items, 1));
        out_.close(']');
    } else {
        const Operator& op = entry(kBinary, expr.op);
        const Precedence least =
            op.precedence == Precedence::Power ? Precedence::Unary : tighter(op.precedence);
        prefixed(op.spaced, &item(expr.items, 1), least);
    }
}

void Writer::index(const Expr& expr) {
    if (is_constant(expr, ConstantKind::Tuple) && !expr.constant->items.empty()) {
        separated(expr.constant->items, ", ", [this](const Constant& each) { constant_index(each); });
        if (expr.constant->items.size() == 1) out_.put(',');
        return;
    }
    if (expr.kind != ExprKind::Tuple || expr.items.empty()) return index_item(expr);
    if (!python::has_starred_indexes(version_) && std::ranges::any_of(expr.items, is_starred))
        return expression(expr);
    separated(expr.items, ", ", [this](const Expr& each) { index_item(each); });
    if (expr.items.size() == 1 && !is_starred(expr.items[0])) out_.put(',');
}

void Writer::index_item(const Expr& expr) {
    if (expr.kind == ExprKind::Constant) return constant_index(*expr.constant);
    if (expr.kind != ExprKind::Slice) return expression(expr);
    prefixed("", optional_item(expr.items, 0));
    out_.put(':');
    prefixed("", optional_item(expr.items, 1));
    prefixed(":", optional_item(expr.items, 2));
}

void Writer::slice_call(const Expr& expr) {
    builtin("slice");
    out_.open('(');
    for (std::size_t i = 0; i < std::max<std::size_t>(expr.items.size(), 2); ++i) {
        if (i > 0) out_.put(", ");
        if (const Expr* bound = optional_item(expr.items, i)) {
            expression(*bound);
        } else {
            out_.put("None");
        }
    }
    out_.close(')');
}

void Writer::display(char open, Exprs items, char close, bool last_comma) {
    if (wraps() && !items.empty()) return wrapped_display(open, items, close, last_comma);
    out_.open(open);
    separated(items, ", ", [this](const Expr& each) { named(each); });
    if (last_comma) out_.put(',');
    out_.close(close);
}

void Writer::comprehension(char open, const Expr& expr, char close) {
    out_.open(open);
    named(item(expr.items, 0));
    for (std::size_t i = 1; i < expr.items.size(); ++i) {
        const Expr& clause = item(expr.items, i);
        if (clause.kind == ExprKind::For) {
            out_.put(clause.op == 1 ? " async for " : " for ");
            listed(item(clause.items, 1));
        }
        prefixed(clause.kind == ExprKind::For ? " in " : " if ", &item(clause.items, 0), Precedence::Or);
    }
    out_.close(close);
}

void Writer::comparison(const Expr& expr) {
    expression(item(expr.items, 0), Precedence::BitOr);
    for (std::size_t i = 1; i < expr.items.size(); ++i) {
        const Expr& step = item(expr.items, i);
        prefixed(entry(kComparisons, step.op), &item(step.items, 0), Precedence::BitOr);
    }
}

void Writer::parameters(Exprs items) {
    ParameterKind previous = ParameterKind::Positional;
    separated(items, ", ", [&](const Expr& parameter) {
        const auto kind = static_cast<ParameterKind>(parameter.op);
        if (previous == ParameterKind::PositionalOnly && kind != previous) out_.put("/, ");
        if (kind == ParameterKind::KeywordOnly && previous < ParameterKind::VarArgs) out_.put("*, ");
        if (kind == ParameterKind::VarArgs) out_.put('*');
        if (kind == ParameterKind::VarKeywords) out_.put("**");
        previous = kind;
        name(parameter);
        const Expr* annotation = optional_item(parameter.items, 0);
        prefixed(": ", annotation);
        prefixed(annotation != nullptr ? " = " : "=", optional_item(parameter.items, 1));
    });
    if (previous == ParameterKind::PositionalOnly) out_.put(", /");
}

}  // namespace dynascope

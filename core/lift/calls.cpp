// Lifts calls and their arguments.
#include <unordered_set>

#include "lift/lifter.h"

namespace dynascope {
namespace {

// Past this many values, the compiler builds a call's arguments as a tuple and a dictionary.
constexpr std::size_t kMostPlainArguments = 30;

bool is_starred(const Expr* item) { return item->kind == ExprKind::Starred; }

bool is_keyword_name(std::string_view name) { return is_identifier(name) && name != "__debug__"; }

bool is_keyword_pair(const Expr* item) {
    return item->kind == ExprKind::Pair && is_constant(item->items[0], ConstantKind::Str) &&
           is_keyword_name(item->items[0]->constant->text);
}

// An f-string of many parts is compiled as `"".join([...])`.
bool is_long_fstring(Exprs call) {
    if (call.size() != 2 || call[1]->kind != ExprKind::List || call[1]->items.size() <= kMostPlainArguments ||
        call[0]->kind != ExprKind::Attribute || call[0]->text != "join" ||
        !is_constant(call[0]->items[0], ConstantKind::Str) || !call[0]->items[0]->constant->text.empty()) {
        return false;
    }
    bool follows_text = false;
    return std::ranges::all_of(call[1]->items, [&](const Expr* part) {
        const bool is_text = is_constant(part, ConstantKind::Str) && !part->constant->text.empty();
        const bool fits =
            is_text ? !follows_text : part->kind == ExprKind::FString && part->items.size() == 1;
        follows_text = is_text;
        return fits;
    });
}

bool is_inlined_code(std::string_view name) {
    return name == "<genexpr>" || name == "<listcomp>" || name == "<setcomp>" || name == "<dictcomp>" ||
           name.starts_with("<generic parameters of ");
}

}  // namespace

NodeId Lifter::call(NodeId id) {
    const Node& node = graph_[id];
    if (node.is(Op::Call, 1) && node.flag == 0) {
        if (const NodeId last = define(id); last != kNoNode) return last;
    }
    const Expr* callee = peek(static_cast<std::size_t>(stack_effect(node).pops));
    if (node.op == Op::Call && node.flag == 0 && callee->kind == ExprKind::Closure) {
        const Code& code = *callee->items[0]->constant->code;
        if (is_inlined_code(code.name) && code.positional_count == static_cast<std::uint32_t>(node.arg) &&
            captures_by_name(callee)) {
            const NodeId await = code.has(code_flag::kCoroutine) ? graph_.follower(id, Op::Await) : id;
            if (await == kNoNode) fail("an async comprehension is not awaited");
            const Exprs values = take(static_cast<std::size_t>(node.arg));
            Expr* value = inline_call(take(), values);
            here_ = id;
            yield(value);
            return await;
        }
    }
    const bool builds_class = callee->kind == ExprKind::ClassBuilder;
    const Exprs values = node.op == Op::Call ? arguments(node) : unpacked_arguments(node);
    if (builds_class && values.size() >= 3 && values[1]->kind == ExprKind::Closure) {
        take();
        yield(definition(class_definition(values[1], values.subspan(2))));
        return id;
    }
    values[0] = pop();
    if (is_long_fstring(values)) {
        yield(joined_string(values[1]->items));
        return id;
    }
    Expr* made = build_.adopt(ExprKind::Call, values);
    if (values.size() == 2 && values[0]->kind == ExprKind::Builtin && node.op == Op::Call && node.flag == 0) {
        made->marks = values[0]->marks & mark::kAssertion;
    }
    yield(made);
    return id;
}

Expr* Lifter::keyword(std::string_view name, Expr* value) {
    if (is_keyword_name(name)) return build_.labelled(ExprKind::Keyword, name, {value});
    Expr* pair = build_.expr(ExprKind::Pair, {build_.string(name), value});
    return build_.expr(ExprKind::DoubleStarred, {build_.expr(ExprKind::Dict, {pair})});
}

// With an empty first place, for the callee. A class's body stays a Closure.
Exprs Lifter::arguments(const Node& node) {
    const auto count = static_cast<std::size_t>(node.arg);
    std::span<const Constant* const> names;
    if (node.flag == 1) {
        const Expr* keywords = take();
        if (!is_constant(keywords, ConstantKind::Tuple) || keywords->constant->items.size() > count) {
            fail("a call's keywords are not constant");
        }
        names = keywords->constant->items;
    }
    const bool builds_class = count >= 2 && peek(count + 1)->kind == ExprKind::ClassBuilder;
    const Exprs values = build_.arena().array<Expr*>(count + 1);
    for (std::size_t index = count; index > 0; --index) {
        values[index] = builds_class && index == 1 && peek()->kind == ExprKind::Closure ? take() : pop();
    }
    for (std::size_t index = values.size() - names.size(); const Constant* name : names) {
        if (name->kind != ConstantKind::Str) fail("a call's keywords are not constant");
        values[index] = keyword(name->text, values[index]);
        ++index;
    }
    if (has_repeated_text(values.last(names.size()))) fail("a call repeats a keyword");
    return values;
}

Exprs Lifter::unpacked_arguments(const Node& node) {
    std::vector<Expr*> keywords;
    if (node.flag == 1) add_keywords(keywords, pop());
    const bool builds_class = peek(2)->kind == ExprKind::ClassBuilder;
    Expr* positional = take();
    if (is_constant(positional, ConstantKind::Tuple) &&
        (node.flag == 1 || positional->constant->items.size() > kMostPlainArguments)) {
        positional = spread(positional->constant, ExprKind::Tuple);
    }
    Expr* body = nullptr;
    if (builds_class && positional->kind == ExprKind::Tuple && positional->items.size() >= 2 &&
        positional->items[0]->kind == ExprKind::Closure) {
        body = std::exchange(positional->items[0], build_.constant(ConstantKind::None));
    }
    positional = finish(positional);
    if (body != nullptr) positional->items[0] = body;

    // `f(*(a, b))` and `f(a, b)` differ in bytecode, unless something else calls for unpacking.
    const Exprs items = positional->items;
    const bool has_star = std::ranges::any_of(items, is_starred);
    const bool needs_unpacking =
        has_star || items.size() + (2 * keywords.size()) > kMostPlainArguments ||
        std::ranges::any_of(keywords, [](const Expr* item) { return item->kind == ExprKind::DoubleStarred; });
    const bool is_spelled_out =
        positional->kind == ExprKind::Tuple && needs_unpacking && (!has_star || items.size() > 1);
    const bool is_shuffle =
        is_dynamo_ && (positional->kind == ExprKind::Tuple || positional->kind == ExprKind::List);
    std::vector<Expr*> values{nullptr};
    if (is_spelled_out || is_shuffle || body != nullptr) {
        values.insert(values.end(), items.begin(), items.end());
    } else {
        values.push_back(build_.expr(ExprKind::Starred, {positional}));
    }
    values.insert(values.end(), keywords.begin(), keywords.end());
    return build_.arena().copy(values);
}

// The compiler builds a dictionary for each run of keywords, and merges it with what `**` gives.
void Lifter::add_keywords(std::vector<Expr*>& arguments, Expr* mapping) {
    std::unordered_set<std::string_view> seen;
    const auto add_run = [&](Exprs pairs) {
        if (!std::ranges::all_of(pairs, is_keyword_pair)) return false;
        for (const Expr* pair : pairs) {
            if (!seen.insert(pair->items[0]->constant->text).second) return false;
        }
        for (const Expr* pair : pairs)
            arguments.push_back(keyword(pair->items[0]->constant->text, pair->items[1]));
        return true;
    };
    const auto is_merged = [](const Expr* item) {
        return item->kind == ExprKind::DoubleStarred && has_mark(item, mark::kMerged);
    };
    const Exprs items = mapping->kind == ExprKind::Dict ? mapping->items : Exprs();
    const auto merges = std::ranges::find_if(items, is_merged);
    if (items.empty() || !std::all_of(merges, items.end(), is_merged) || !add_run({items.begin(), merges})) {
        arguments.push_back(build_.expr(ExprKind::DoubleStarred, {mapping}));
        return;
    }
    for (Expr* item : Exprs(merges, items.end())) {
        const Expr* merged = item->items[0];
        const bool may_be_run = !arguments.empty() && arguments.back()->kind == ExprKind::DoubleStarred &&
                                merged->kind == ExprKind::Dict && !merged->items.empty();
        if (!may_be_run || !add_run(merged->items)) arguments.push_back(item);
    }
}

}  // namespace dynascope

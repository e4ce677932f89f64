#include "dynamo/effects.h"

namespace dynascope {
namespace {

using enum Write::Kind;

bool is_fixed(const Folding& folding, const Expr* expr) {
    if (expr->node == kNoPath) return false;
    return is_generated_global(folding.global(expr)) || !folding.helper(expr).empty() ||
           folding.paths[expr->node].text.starts_with("__import_builtins.object") ||
           folding.fact(folding.facts->spellings, expr->node) != nullptr;
}

bool is_made(const Folding& folding, const Expr* expr) {
    return expr->node != kNoPath && folding.paths[expr->node].kind == StepKind::New;
}

// The methods with which Dynamo replays the changes to a container.
bool is_replaying_method(std::string_view name) {
    return name == "update" || name == "clear" || name == "extend" || name == "__setitem__";
}

Write write_of_name(std::string_view name) {
    const bool changes_more = name == "__class__" || name == "__dict__" || name == "cell_contents";
    return changes_more ? Write{} : Write{Named, name};
}

// Empty for an item whose key is not a string.
std::string_view name_read(const Expr* read) {
    if (read->kind != ExprKind::Subscript) return read->text;
    return is_constant(read->items[1], ConstantKind::Str) ? read->items[1]->constant->text
                                                          : std::string_view();
}

bool may_change_read(const Folding& folding, const Write& write, const Expr* read) {
    const bool is_item = read->kind == ExprKind::Subscript;
    const bool has_any_key = is_item && read->items[1]->kind != ExprKind::Constant;
    const PathId owner = read->items.empty() ? kNoPath : read->items[0]->node;
    switch (write.kind) {
        case Local: return false;
        case Named:
            return has_any_key || name_read(read) == write.name || name_read(read) == "__dict__" ||
                   name_read(read) == "cell_contents";
        case ListItems:
            return is_item && !is_constant(read->items[1], ConstantKind::Str) &&
                   !folding.paths.leads_to(read->node, write.path);
        case Container:
            if (read->kind == ExprKind::Name)
                return is_name(read, Scope::Global) && folding.facts->shares_globals;
            return (is_item || !is_replaying_method(read->text)) &&
                   !folding.paths.leads_to(read->node, write.path);
        case Made: return !read->items.empty() && (owner == kNoPath || folding.paths[owner].is_made);
        case Anything: return true;
    }
    return true;
}

void add_to_footprint(const Folding& folding, const Expr* expr, Footprint& footprint) {
    if (expr == nullptr) return;
    ++footprint.size;
    if (is_variable(expr)) return footprint.locals.push_back(expr->text);
    if (is_fixed(folding, expr) || cell_of(expr) != nullptr) return;
    if (expr->kind >= ExprKind::Tuple && expr->kind <= ExprKind::Dict) footprint.is_display = true;
    if (is_inert(folding, expr)) {
    } else if (is_guarded_read(expr)) {
        footprint.reads.push_back(expr);
    } else {
        footprint.has_effect = true;
        return;
    }
    for (const Expr* item : expr->items) add_to_footprint(folding, item, footprint);
}

bool has_constant_keys(const Expr* display) {
    return std::ranges::all_of(display->items, [](const Expr* item) {
        return (item->kind == ExprKind::Pair ? item->items[0] : item)->kind == ExprKind::Constant;
    });
}

}  // namespace

Footprint footprint_of(const Folding& folding, const Expr* value) {
    Footprint footprint;
    add_to_footprint(folding, value, footprint);
    return footprint;
}

bool is_inert(const Folding& folding, const Expr* expr) {
    if (is_variable(expr) || is_fixed(folding, expr) || cell_of(expr) != nullptr) return true;
    switch (expr->kind) {
        case ExprKind::Constant:
        case ExprKind::Opaque:
        case ExprKind::Builtin:
        case ExprKind::Tuple:
        case ExprKind::List:
        case ExprKind::Slice:
        case ExprKind::Pair:
        case ExprKind::Keyword: return true;
        case ExprKind::Call: return is_slice_call(expr);
        case ExprKind::Starred: return has_mark(expr->items[0], origin::kFrozen);
        case ExprKind::Set:
        case ExprKind::Dict: return has_constant_keys(expr);
        case ExprKind::Subscript:
            return has_mark(expr->items[0], origin::kFrozen) &&
                   is_constant(expr->items[1], ConstantKind::Int) && has_mark(expr, origin::kDynamos);
        default: return false;
    }
}

bool is_guarded_read(const Expr* expr) {
    return has_mark(expr, origin::kDynamos) &&
           (expr->kind == ExprKind::Name || expr->kind == ExprKind::Attribute ||
            expr->kind == ExprKind::Subscript);
}

std::optional<Write> write_of_value(const Folding& folding, const Expr* expr) {
    if (is_inert(folding, expr)) return std::nullopt;
    // Whatever else Dynamo computes fetches an input of the graph, or rebuilds a value.
    if (has_mark(expr, origin::kDynamos) && !folding.calls_graph(expr)) return std::nullopt;
    return Write{};
}

std::optional<Write> write_of_statement(const Folding& folding, const Expr* expr) {
    if (expr->kind != ExprKind::Call) return write_of_value(folding, expr);
    // Dynamo's own helpers go round any setter, but `object.__setattr__` does not.
    if (folding.stored_attribute(expr) != nullptr && folding.facts->runs_setters &&
        folding.helper(expr->items[0]).empty())
        return Write{};
    if (const Constant* name = folding.stored_attribute(expr))
        return is_made(folding, expr->items[1]) ? Write{Made} : write_of_name(name->text);
    const Expr* callee = expr->items[0];
    if (!has_mark(expr, origin::kDynamos) || folding.calls_graph(expr)) return Write{};
    if (callee->node == kNoPath) return Write{Container};
    // The method may still be held in a variable, so this goes by its path.
    const Path& method = folding.paths[callee->node];
    if (method.kind != StepKind::Attribute || !is_replaying_method(method.name)) return Write{Container};
    const std::string& owner = folding.paths[method.parent].text;
    const bool is_of_class = owner.starts_with("type(") || owner == "list";
    if (!is_of_class) return Write{Container, {}, method.parent};
    if (expr->items.size() < 2) return Write{};
    return is_made(folding, expr->items[1]) ? Write{Made} : Write{Container, {}, expr->items[1]->node};
}

std::optional<Write> write_of_test(const Expr* test) {
    return has_mark(test, origin::kResult) ? std::nullopt : std::optional(Write{});
}

Write write_of_target(const Folding& folding, const Stmt* statement, const Expr* target) {
    if (is_variable(target)) return {Local, target->text};
    if (!folding.is_dynamos(statement)) return {};
    if (target->kind == ExprKind::Name) return write_of_name(target->text);
    if (target->kind == ExprKind::Attribute && folding.facts->runs_setters) return {};
    if (target->kind == ExprKind::Attribute)
        return is_made(folding, target->items[0]) ? Write{Made} : write_of_name(target->text);
    if (target->kind != ExprKind::Subscript) return {};
    const Expr* index = target->items[1];
    if (is_constant(index, ConstantKind::Str)) return write_of_name(index->constant->text);
    const bool is_slice = index->kind == ExprKind::Slice || is_constant(index, ConstantKind::Slice);
    return is_slice ? Write{ListItems, {}, target->items[0]->node} : Write{Container};
}

bool may_change(const Folding& folding, const Write& write, const Footprint& footprint) {
    if (write.kind == Local) return std::ranges::count(footprint.locals, write.name) > 0;
    return std::ranges::any_of(footprint.reads,
                               [&](const Expr* read) { return may_change_read(folding, write, read); });
}

}  // namespace dynascope

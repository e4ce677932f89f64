// The idioms of Dynamo's that several passes look for.
#include "dynamo/folding.h"

namespace dynascope {

std::string_view Folding::global(const Expr* expr) const {
    return expr->node != kNoPath && paths[expr->node].kind == StepKind::Global ? paths[expr->node].name
                                                                               : std::string_view();
}

std::string_view Folding::helper(const Expr* expr) const {
    if (expr->node == kNoPath || paths[expr->node].kind != StepKind::Attribute) return {};
    const Path& path = paths[expr->node];
    return paths[path.parent].text == "__import_torch_dot__dynamo_dot_utils" ? path.name : std::string_view();
}

bool Folding::calls_graph(const Expr* expr) const {
    return expr->kind == ExprKind::Call && global(expr->items[0]).starts_with("__compiled_fn_");
}

std::string_view Folding::resumed(const Expr* expr) const {
    if (expr->kind != ExprKind::Call) return {};
    const Expr* callee = expr->items[0];
    // One that has cells is made first: by a factory, or from its code.
    if (callee->kind == ExprKind::Call) {
        const Expr* code = callee->items.size() > 1 ? callee->items[1] : callee;
        if (code->kind == ExprKind::Opaque && code->constant->code != nullptr) {
            const std::string_view name = code->constant->code->name;
            return name.starts_with("torch_dynamo_resume_in_") ? name : std::string_view();
        }
        callee = callee->items[0];
    }
    return global(callee).starts_with("__resume_at_") ? global(callee) : std::string_view();
}

const Constant* Folding::stored_attribute(const Expr* call) const {
    if (call->kind != ExprKind::Call || !has_mark(call, origin::kDynamos) || call->items[0]->node == kNoPath)
        return nullptr;
    const Expr* callee = call->items[0];
    const bool sets = helper(callee) == "object_setattr_ignore_descriptor" ||
                      paths[callee->node].text == "__import_builtins.object.__setattr__";
    if (!sets && helper(callee) != "object_delattr_ignore_descriptor") return nullptr;
    const auto is_plain = [](const Expr* item) {
        return item->kind != ExprKind::Starred && item->kind != ExprKind::DoubleStarred &&
               item->kind != ExprKind::Keyword;
    };
    const bool fits = call->items.size() == (sets ? 4 : 3) && std::ranges::all_of(call->items, is_plain) &&
                      is_constant(call->items[2], ConstantKind::Str);
    return fits ? call->items[2]->constant : nullptr;
}

Expr* cell_of(const Expr* expr) {
    if (expr->kind != ExprKind::Subscript || !is_constant(expr->items[1], ConstantKind::Int) ||
        expr->items[1]->constant->integer != 0)
        return nullptr;
    const Expr* closure = expr->items[0];
    if (closure->kind != ExprKind::Attribute || closure->text != "__closure__") return nullptr;
    const Expr* reader = closure->items[0];
    const bool reads_cell = reader->kind == ExprKind::Lambda && reader->items.size() == 1 &&
                            is_name(reader->items[0], Scope::Cell);
    return reads_cell ? reader->items[0] : nullptr;
}

}  // namespace dynascope

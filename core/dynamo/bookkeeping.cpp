// Drops the statements that do nothing to the program.
#include "dynamo/folding.h"

namespace dynascope {
namespace {

// `flag`, or `mark is not None`.
bool tests_own_variable(const Folding& folding, Expr* test) {
    bool is_own = true;
    for_each_expr(test, [&](const Expr* each) {
        is_own = is_own && (each->kind == ExprKind::Compare || each->kind == ExprKind::Comparison ||
                            is_constant(each, ConstantKind::None) || folding.is_plumbing(each));
    });
    return is_own;
}

bool is_profiler_mark(const Folding& folding, const Stmt* statement) {
    // Newer torch makes its marks only while a profiler is attached.
    if (statement->kind == StmtKind::If) {
        return statement->body.size() == 1 && statement->orelse.empty() &&
               tests_own_variable(folding, statement->items[0]) &&
               is_profiler_mark(folding, statement->body[0]);
    }
    const bool drops_value = statement->kind == StmtKind::Expression ||
                             (is_definition(statement) && folding.is_plumbing(statement->items[1]));
    return drops_value && statement->items[0]->kind == ExprKind::Call &&
           folding.helper(statement->items[0]->items[0]).starts_with("record_pregraph_bytecode_");
}

}  // namespace

void drop_bookkeeping(Folding& folding) {
    remove_statements(folding.body(), [&](Stmt* statement) {
        if (statement->kind != StmtKind::Delete)
            return statement->kind == StmtKind::Docstring || is_profiler_mark(folding, statement);
        const auto dropped = std::ranges::remove_if(
            statement->items, [&](const Expr* name) { return folding.is_plumbing(name); });
        statement->items = statement->items.first(statement->items.size() - dropped.size());
        return statement->items.empty();
    });
}

}  // namespace dynascope

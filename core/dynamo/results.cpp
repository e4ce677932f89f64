// A graph's result is a sequence of known length, so each item can have a variable.
// The result of a call that nothing uses needs none.
#include "dynamo/timeline.h"

namespace dynascope {
namespace {

void unpack(Folding& folding, const Definition& definition, std::size_t count) {
    const std::string_view sequence = definition.statement->items[1]->text;
    std::vector<Expr*> reads;  // One that is in several places is listed for each.
    for_each_statement(folding.body(), [&](Stmt* statement) {
        for_each_expr(statement, [&](Expr* expr) {
            const bool is_read = expr->kind == ExprKind::Subscript && is_named(expr->items[0], sequence) &&
                                 is_inert(folding, expr) &&
                                 static_cast<std::uint64_t>(expr->items[1]->constant->integer) < count;
            if (is_read) reads.push_back(expr);
        });
    });
    if (reads.size() != definition.uses.size()) return;

    const Exprs names = folding.job.arena.array<Expr*>(count);
    for (std::size_t index = 0; index < count; ++index) {
        // No identifier looks like this, and each gets a proper name later.
        const std::string_view name =
            folding.job.arena.text(std::string(sequence) + '[' + std::to_string(index));
        names[index] = folding.build.name(name, Scope::Temporary);
        std::vector<Temporary> sites = folding.sites[sequence];
        for (Temporary& site : sites) site.item = static_cast<std::int32_t>(index);
        folding.sites[name] = std::move(sites);
    }
    for (Expr* read : reads) {
        if (!is_variable(read)) *read = *names[static_cast<std::size_t>(read->items[1]->constant->integer)];
    }
    definition.statement->items[1] = folding.build.adopt(ExprKind::Tuple, names);
}

}  // namespace

void unpack_results(Folding& folding) {
    for (const Definition& definition : timeline_of(folding).definitions) {
        Stmt* statement = definition.statement;
        const Expr* call = statement->items[0];
        if (call->kind != ExprKind::Call || !folding.is_plumbing(statement->items[1])) continue;
        if (definition.uses.empty()) {
            statement->kind = StmtKind::Expression;
            statement->items = statement->items.first(1);
        } else if (const auto* names = folding.fact(folding.facts->results, call->items[0]->node)) {
            unpack(folding, definition, names->size());
        }
    }
}

}  // namespace dynascope

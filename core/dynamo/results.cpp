// A graph's result is a sequence of known length, so each item can have a variable.
// The result of a call that nothing uses needs none.
#include "dynamo/timeline.h"

namespace dynascope {
namespace {

// Before it jumps into the user's own code, Dynamo sets their variables. `a, = graph(); y = a` is `y, =
// graph()`.
void adopt_results(Folding& folding, const Stmt* unpacking) {
    std::unordered_map<std::string_view, int> uses;
    for (const Expr* name : unpacking->items[1]->items) uses[name->text] = -1;
    for_each_statement(folding.body(), [&](Stmt* statement) {
        for_each_expr(statement, [&](const Expr* expr) {
            if (is_name(expr, Scope::Temporary) && uses.contains(expr->text)) ++uses[expr->text];
        });
    });
    const Block body = folding.body();
    std::unordered_set<std::string_view> mentioned;
    std::unordered_set<const Stmt*> gone;
    for (auto at = std::ranges::find(body, unpacking); at != body.end() && folding.is_dynamos(*at); ++at) {
        Stmt* statement = *at;
        if (statement == unpacking) continue;
        if (is_definition(statement) && !folding.is_plumbing(statement->items[1]) &&
            is_variable(statement->items[0]) && uses[statement->items[0]->text] == 1 &&
            !mentioned.contains(statement->items[1]->text)) {
            folding.adopted[statement->items[0]->text] = statement->items[1]->text;
            gone.insert(statement);
        }
        for_each_statement(Block(&statement, 1), [&](Stmt* inner) {
            for_each_expr(inner, [&](const Expr* expr) {
                if (is_variable(expr)) mentioned.insert(expr->text);
            });
        });
    }
    remove_statements(folding.body(), [&](const Stmt* each) { return gone.contains(each); });
}

void unpack(Folding& folding, const Definition& definition, std::size_t count) {
    const std::string_view sequence = definition.statement->items[1]->text;
    std::unordered_set<Expr*> reads;
    std::size_t mentions = 0;
    for_each_statement(folding.body(), [&](Stmt* statement) {
        for_each_expr(statement, [&](Expr* expr) {
            const bool is_read = expr->kind == ExprKind::Subscript && is_named(expr->items[0], sequence) &&
                                 is_inert(folding, expr) &&
                                 static_cast<std::uint64_t>(expr->items[1]->constant->integer) < count;
            if (is_read) reads.insert(expr);
            mentions += is_read ? 1 : 0;
        });
    });
    if (mentions != definition.uses.size()) return;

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
    for (Expr* read : reads) *read = *names[static_cast<std::size_t>(read->items[1]->constant->integer)];
    definition.statement->items[1] = folding.build.adopt(ExprKind::Tuple, names);
    adopt_results(folding, definition.statement);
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

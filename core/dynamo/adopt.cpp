// Before it jumps into the user's own code, Dynamo sets their variables. `a = f(); y = a` is `y = f()`.
#include "dynamo/folding.h"

namespace dynascope {

void adopt_variables(Folding& folding) {
    const Block body = folding.body();
    using Places = std::unordered_map<std::string_view, std::size_t>;  // statements of the body, from 1
    const auto note_mentions = [&](std::size_t place, Places& mentions) {
        for_each_statement(body.subspan(place - 1, 1), [&](Stmt* inner) {
            for_each_expr(inner, [&](const Expr* expr) {
                if (is_variable(expr)) mentions[expr->text] = place;
            });
        });
    };
    Places last_mentions;
    for (std::size_t place = 1; place <= body.size(); ++place) note_mentions(place, last_mentions);

    Places definitions;
    Places mentions_so_far;
    std::unordered_set<const Stmt*> gone;
    for (std::size_t place = 1; place <= body.size(); note_mentions(place++, mentions_so_far)) {
        Stmt* statement = body[place - 1];
        if (statement->kind != StmtKind::Assign || !folding.is_dynamos(statement)) continue;
        const Expr* value = statement->items[0];
        Expr* target = statement->items[1];
        for (const Expr* name : target->kind == ExprKind::Tuple ? target->items : Exprs(&target, 1)) {
            // One that is set twice cannot be known by a single name.
            if (folding.is_plumbing(name))
                definitions[name->text] = mentions_so_far.contains(name->text) ? 0 : place;
        }
        if (!is_definition(statement) || folding.is_plumbing(target) || !folding.is_plumbing(value)) continue;
        const std::size_t defined = definitions[value->text];
        if (defined == 0 || mentions_so_far[target->text] > defined || last_mentions[value->text] > place)
            continue;
        folding.adopted[value->text] = target->text;
        gone.insert(statement);
    }
    remove_statements(folding.body(), [&](const Stmt* each) { return gone.contains(each); });
}

}  // namespace dynascope

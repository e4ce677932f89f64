// What is on the stack at a graph break was read before the user's call, and goes to the resume function.
// With that call among the arguments, such reads can stand there too: `resume(self.total, step(x))`.
#include "dynamo/timeline.h"

namespace dynascope {

void inline_break(Folding& folding) {
    const Block body = folding.body();
    if (body.size() < 3 || body.back()->kind != StmtKind::Return || body.back()->items.empty()) return;
    Expr* resume = body.back()->items[0];
    Stmt* users = body[body.size() - 2];
    if (resume == nullptr || folding.resumed(resume).empty() || !is_definition(users) ||
        !folding.is_plumbing(users->items[1]))
        return;
    const auto is_result = [&](const Expr* item) {
        return is_variable(item) && item->text == users->items[1]->text;
    };
    const auto place = std::ranges::find_if(resume->items, is_result);
    if (place == resume->items.end()) return;

    std::unordered_map<std::string_view, std::size_t> mentions;  // before the result
    for (Expr* item : Exprs(resume->items.begin() + 1, place)) {
        const Footprint footprint = footprint_of(folding, item);
        if (footprint.has_effect || !footprint.reads.empty()) return;
        for (const std::string_view name : footprint.locals) ++mentions[name];
    }
    const Timeline timeline = timeline_of(folding);
    const auto is_only_use = [&](const Definition& each) {
        return each.statement == users && each.uses.size() == 1;
    };
    const auto could_follow = [&](const Definition& each) {
        const Footprint footprint = footprint_of(folding, each.statement->items[0]);
        const auto found = mentions.find(each.statement->items[1]->text);
        return found != mentions.end() && !footprint.has_effect && !footprint.reads.empty();
    };
    if (std::ranges::none_of(timeline.definitions, is_only_use) ||
        std::ranges::none_of(timeline.definitions, could_follow))
        return;
    *place = users->items[0];
    remove_statements(folding.body(), [&](const Stmt* each) { return each == users; });
    propagate_values(folding);
}

}  // namespace dynascope

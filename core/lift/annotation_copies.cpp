#include "lift/annotation_copies.h"

#include <map>
#include <set>

#include "bytecode/constants.h"
#include "syntax/walk.h"

namespace dynascope {
namespace {

bool same_expression(const Expr* a, const Expr* b) {
    if (a == nullptr || b == nullptr) return a == b;
    return a->kind == b->kind && a->op == b->op && a->text == b->text &&
           (a->constant == nullptr || same_constant(*a->constant, *b->constant, Strictness::Whole)) &&
           std::ranges::equal(a->items, b->items, same_expression);
}

// For each number that is switched on, whether that happens within a `finally`.
void find_switches(Block block, bool in_finally, std::map<std::int64_t, bool>& found) {
    for (Stmt* statement : block) {
        if (is_switch(statement)) found[statement->items[1]->constant->integer] |= in_finally;
        for_each_block(statement, [&](Block& inner) {
            find_switches(inner, in_finally || &inner == &statement->finally, found);
        });
    }
}

}  // namespace

void drop_copied_annotations(Unit& unit, const Graph& graph, Block body) {
    std::map<std::int64_t, const DeferredAnnotation*> by_number;
    for (const DeferredAnnotation& each : unit.annotations) by_number.emplace(each.condition, &each);
    for (const auto& [kept, copy] : graph.merged_annotations) {
        const DeferredAnnotation* a = by_number[kept];
        const DeferredAnnotation* b = by_number[copy];
        if (a == nullptr || b == nullptr || a->name != b->name || !same_expression(a->value, b->value))
            throw BytecodeError("the copies of a finally block annotate different things", 0);
    }
    // A copy in dead code was never folded, so copies are known by their line and name.
    std::map<std::int64_t, bool> switches;
    find_switches(body, false, switches);
    std::set<std::pair<std::int32_t, std::string_view>> copied;
    for (const auto& [number, in_finally] : switches) {
        if (const DeferredAnnotation* each = by_number[number]; each != nullptr && in_finally)
            copied.emplace(each->line, each->name);
    }
    std::erase_if(unit.annotations, [&](const DeferredAnnotation& each) {
        return each.condition >= 0 && !switches.contains(each.condition) &&
               copied.contains({each.line, each.name});
    });
}

}  // namespace dynascope

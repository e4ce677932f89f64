#include "lift/temporaries.h"

#include <map>

#include "syntax/walk.h"

namespace dynascope {
namespace {

template <class Visit>
void for_each_temporary(Expr* expr, const Visit& visit) {
    if (expr == nullptr) return;
    if (is_name(expr, Scope::Temporary)) visit(expr);
    for (Expr* item : expr->items) for_each_temporary(item, visit);
}

template <class Visit>
void for_each_temporary(Stmt* statement, const Visit& visit) {
    const auto own = [&](Stmt* each) {
        for (const Exprs items : {each->decorators, each->items}) {
            for (Expr* item : items) for_each_temporary(item, visit);
        }
    };
    own(statement);
    const auto within = [&](Block block) {
        for (Stmt* inner : block) for_each_temporary(inner, visit);
    };
    for_each_block(statement, within, own);
}

class Tidier {
  public:
    explicit Tidier(Unit& unit)
        : unit_(unit), build_(unit.job.build), mentions_(unit.temporary_stems.size()) {}

    void run(Block& body, bool keeps_values) {
        for (Stmt* statement : body)
            for_each_temporary(statement, [&](const Expr* name) { ++mentions(name); });
        fold(body);
        if (unit_.kind != UnitKind::Function) {
            clear_namespace(body);
        } else if (!keeps_values) {
            add_deletions(body);
        }
        name(body);
    }

  private:
    enum class Search : std::uint8_t { Found, Passed, Blocked };

    std::int32_t& mentions(const Expr* temporary) {
        return mentions_[static_cast<std::size_t>(temporary->node)];
    }

    [[nodiscard]] bool commutes(const Expr* expr) const {
        if (expr->kind == ExprKind::Constant || expr->kind == ExprKind::Opaque) return true;
        return expr->kind == ExprKind::Name &&
               (is_name(expr, Scope::Temporary) || has_mark(expr, mark::kFixed) ||
                (unit_.job.is_dynamo && !unit_.has_walrus && is_name(expr, Scope::Local)));
    }

    [[nodiscard]] bool has_no_effect(const Expr* expr) const {
        const bool is_display = expr->kind == ExprKind::List || expr->kind == ExprKind::Tuple;
        return commutes(expr) || (is_display && std::ranges::all_of(expr->items, [&](const Expr* item) {
                                      return has_no_effect(item);
                                  }));
    }

    Search search(Exprs items, const Stmt* definition, int depth) {
        for (Expr*& item : items) {
            const Search outcome = item == nullptr ? Search::Passed : search(item, definition, depth);
            if (outcome != Search::Passed) return outcome;
        }
        return Search::Passed;
    }

    // Follows the order of evaluation until it meets the temporary, or anything that may have an effect.
    Search search(Expr*& expr, const Stmt* definition, int depth) {
        constexpr int kDeepest = 20;
        if (is_name(expr, Scope::Temporary) && expr->node == definition->items[1]->node) {
            expr = definition->items[0];
            return Search::Found;
        }
        if (commutes(expr)) return Search::Passed;
        if (depth > kDeepest) return Search::Blocked;
        Exprs evaluated = expr->items;
        switch (expr->kind) {
            case ExprKind::Tuple:
            case ExprKind::List:
            case ExprKind::Slice:
            case ExprKind::Keyword:
            case ExprKind::Comparison: return search(evaluated, definition, depth + 1);
            case ExprKind::Pair:
                if (evaluated[0]->kind == ExprKind::Constant) return search(evaluated, definition, depth + 1);
                break;
            case ExprKind::Compare: evaluated = evaluated.first(2); break;
            case ExprKind::And:
            case ExprKind::Or:
            case ExprKind::IfElse:
            case ExprKind::Walrus:
            case ExprKind::WithItem:
            case ExprKind::Field:
            case ExprKind::For: evaluated = evaluated.first(1); break;
            case ExprKind::ListComprehension:
            case ExprKind::SetComprehension:
            case ExprKind::DictComprehension:
            case ExprKind::Generator:
                if (definition->items[0]->height > 2) return Search::Blocked;  // A walrus may not move there.
                evaluated = evaluated.subspan(1, 1);
                break;
            case ExprKind::Lambda: return Search::Blocked;
            default: break;
        }
        return search(evaluated, definition, depth + 1) == Search::Found ? Search::Found : Search::Blocked;
    }

    bool fold_into(Stmt* user, const Stmt* definition) {
        const auto is_place = [](const Expr* place) {
            return place->kind == ExprKind::Attribute || place->kind == ExprKind::Subscript;
        };
        switch (user->kind) {
            case StmtKind::Assign: {
                const Search outcome = search(user->items[0], definition, 0);
                if (outcome != Search::Passed || !is_place(user->items[1])) return outcome == Search::Found;
                return search(user->items[1], definition, 0) == Search::Found;
            }
            case StmtKind::Delete:
                return is_place(user->items[0]) && search(user->items[0], definition, 0) == Search::Found;
            case StmtKind::Augmented:
                return commutes(user->items[0]) && search(user->items[1], definition, 0) == Search::Found;
            case StmtKind::Expression:
            case StmtKind::Return:
            case StmtKind::Raise: return search(user->items, definition, 0) == Search::Found;
            case StmtKind::If:
            case StmtKind::For:
            case StmtKind::With:
            case StmtKind::Match: return search(user->items[0], definition, 0) == Search::Found;
            default: return false;
        }
    }

    // Dynamo deletes a graph's outputs just before it returns one, when they are about to go anyway.
    [[nodiscard]] bool is_returned_after_deletion(const std::vector<Stmt*>& later,
                                                  const Expr* temporary) const {
        if (!unit_.job.is_rewritten || later.size() != 2 || later[1]->kind != StmtKind::Delete ||
            later[0]->kind != StmtKind::Return)
            return false;
        const Exprs returned = later[0]->items;
        return later[1]->items.size() == 1 && later[1]->items[0]->text.starts_with("graph_out_") &&
               returned.size() == 1 && is_name(returned[0], Scope::Temporary) &&
               returned[0]->node == temporary->node;
    }

    // The call at a graph break keeps a line of its own, apart from the resume function's.
    [[nodiscard]] bool is_resumed_with(const Stmt* user, const Expr* value) const {
        return unit_.job.resumes && value->kind == ExprKind::Call && user->kind == StmtKind::Return &&
               user->items.size() == 1 && user->items[0]->kind == ExprKind::Call &&
               user->items[0]->items[0]->text.starts_with("__resume_at_");
    }

    // Backwards, so that each definition meets the statement that has taken in all the later ones.
    void fold(Block& block) {
        std::vector<Stmt*> kept;
        for (auto& each : std::views::reverse(block)) {
            Stmt* statement = each;
            for_each_block(statement, [&](Block& inner) { fold(inner); });
            if (statement->kind == StmtKind::Assign && statement->items.size() == 2 &&
                is_name(statement->items[1], Scope::Temporary)) {
                std::int32_t& count = mentions(statement->items[1]);
                if (count == 2 && is_returned_after_deletion(kept, statement->items[1])) kept.pop_back();
                if (count == 2 && !kept.empty() && !is_resumed_with(kept.back(), statement->items[0]) &&
                    fold_into(kept.back(), statement)) {
                    count = 0;
                    continue;
                }
                if (count == 1) {
                    count = 0;
                    if (has_no_effect(statement->items[0])) {
                        for_each_temporary(statement->items[0], [&](const Expr* name) { --mentions(name); });
                        continue;
                    }
                    statement->kind = StmtKind::Expression;
                    statement->items = statement->items.first(1);
                }
            }
            kept.push_back(statement);
        }
        block = {};
        for (auto& each : std::views::reverse(kept)) build_.append(block, each);
    }

    // A temporary belongs to the innermost block that holds all its mentions.
    void add_deletions(Block& block) {
        struct Seen {
            std::int32_t count = 0;
            std::size_t first = 0;
            std::size_t last = 0;
            Expr* name = nullptr;
        };
        std::map<std::int32_t, Seen> seen;
        for (std::size_t index = 0; index < block.size(); ++index) {
            for_each_block(block[index], [&](Block& inner) { add_deletions(inner); });
            for_each_temporary(block[index], [&](Expr* name) {
                Seen& entry = seen[name->node];
                entry = {entry.count + 1, entry.count == 0 ? index : entry.first, index, name};
            });
        }
        // Nothing may stand between the clauses of a `try` or a `match`.
        if (block.empty() || block[0]->kind == StmtKind::Except || block[0]->kind == StmtKind::Case) return;
        std::vector<Exprs> deleted(block.size());
        for (const auto& [index, entry] : seen) {
            if (entry.count != mentions(entry.name)) continue;
            mentions(entry.name) = -1;
            if (entry.first == entry.last) continue;  // Some way through that statement may not bind it.
            build_.append(deleted[entry.last], entry.name);
        }
        Block extended;
        for (std::size_t index = 0; index < block.size(); ++index) {
            build_.append(extended, block[index]);
            const bool leaves_next =
                index + 1 < block.size() && block[index + 1]->kind == StmtKind::Return &&
                (block[index + 1]->items.empty() || block[index + 1]->items[0]->kind == ExprKind::Name);
            if (deleted[index].empty() || leaves_next || always_leaves(block.subspan(index, 1))) continue;
            build_.append(extended, build_.stmt(StmtKind::Delete));
            extended.back()->items = deleted[index];
        }
        block = extended;
    }

    // What stays in a class or module would become its attribute. Some may be unbound, so all are bound
    // first.
    void clear_namespace(Block& body) {
        std::map<std::int32_t, Expr*> all;
        for (Stmt* statement : body)
            for_each_temporary(statement, [&](Expr* name) { all[name->node] = name; });
        if (all.empty()) return;
        Stmt* bind = build_.stmt(StmtKind::Assign);
        build_.append(bind->items, build_.constant(ConstantKind::None));
        for (const auto& [index, name] : all) build_.append(bind->items, name);
        build_.append(body, bind);
        build_.append(body, build_.stmt(StmtKind::Delete));
        body.back()->items = bind->items.subspan(1);
    }

    void name(Block body) {
        std::vector<std::string_view> names(mentions_.size());
        std::map<std::string_view, std::int32_t> counters;
        for (Stmt* statement : body) {
            for_each_temporary(statement, [&](Expr* temporary) {
                const auto index = static_cast<std::size_t>(temporary->node);
                const std::string_view stem = unit_.temporary_stems[index];
                if (names[index].empty()) names[index] = unit_.job.fresh_name(stem, counters[stem]);
                temporary->text = names[index];
            });
        }
        for (const TemporarySite& site : unit_.temporary_sites) {
            const std::string_view name = names[static_cast<std::size_t>(site.index)];
            if (!name.empty())
                unit_.job.result.temporaries.push_back({std::string(name), site.offset, site.depth});
        }
    }

    Unit& unit_;
    const Builder& build_;
    std::vector<std::int32_t> mentions_;
};

}  // namespace

bool always_leaves(Block block) {
    while (!block.empty()) {
        const Stmt* last = block.back();
        if (last->kind != StmtKind::If) {
            return last->kind == StmtKind::Return || last->kind == StmtKind::Raise ||
                   last->kind == StmtKind::Break || last->kind == StmtKind::Continue;
        }
        if (!always_leaves(last->body)) return false;
        block = last->orelse;
    }
    return false;
}

void tidy_temporaries(Unit& unit, Block& body, bool keeps_values) {
    if (!unit.temporary_stems.empty()) Tidier(unit).run(body, keeps_values);
}

}  // namespace dynascope

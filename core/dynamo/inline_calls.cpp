// Calls never change their order, and never pass a write. So one moves only into the very next statement.
#include "dynamo/timeline.h"

namespace dynascope {
namespace {

class CallInliner {
  public:
    explicit CallInliner(Folding& folding) : folding_(folding) {
        for (const Definition& definition : timeline_of(folding).definitions) {
            if (definition.uses.size() == 1 && !definition.uses[0].repeats &&
                is_candidate(definition.statement))
                candidates_.insert(definition.statement);
        }
    }

    // Backwards, so that each definition meets the statement that has taken in all the later ones.
    void run() {
        Stmt* next = nullptr;
        std::unordered_set<const Stmt*> gone;
        for (Stmt* statement : std::views::reverse(folding_.body())) {
            if (next != nullptr && candidates_.contains(statement) && move_into(next, statement)) {
                gone.insert(statement);
            } else {
                next = statement;
            }
        }
        remove_statements(folding_.body(), [&](const Stmt* each) { return gone.contains(each); });
    }

  private:
    enum class Search : std::uint8_t { Found, Passed, Blocked };

    // The user's own instruction keeps its line. So do random numbers, and a graph whose results get names.
    [[nodiscard]] bool is_candidate(const Stmt* statement) const {
        const Expr* value = statement->items[0];
        if (statement->items[1]->text.starts_with("random_values_") ||
            !folding_.is_plumbing(statement->items[1]) || !has_mark(value, origin::kDynamos))
            return false;
        return !folding_.calls_graph(value) ||
               folding_.fact(folding_.facts->results, value->items[0]->node) == nullptr;
    }

    bool move_into(Stmt* user, const Stmt* definition) {
        switch (user->kind) {
            case StmtKind::Assign:
            case StmtKind::Expression:
            case StmtKind::Return:
            case StmtKind::If:
            case StmtKind::For: break;
            default: return false;
        }
        name_ = definition->items[1]->text;
        value_ = definition->items[0];
        writes_ = write_of_value(folding_, value_).has_value();
        if (user->items.empty() || user->items[0] == nullptr) return false;
        const Search outcome = search(user->items[0], 0);
        if (outcome != Search::Passed || user->kind != StmtKind::Assign) return outcome == Search::Found;
        return user->items[1]->kind != ExprKind::Tuple && search(user->items[1]->items, 0) == Search::Found;
    }

    Search search(Exprs items, int depth) {
        for (Expr*& item : items) {
            const Search outcome = item == nullptr ? Search::Passed : search(item, depth + 1);
            if (outcome != Search::Passed) return outcome;
        }
        return Search::Passed;
    }

    // A read that Dynamo made after the call stays after it.
    [[nodiscard]] bool may_precede(const Expr* expr) const {
        if (expr->kind != ExprKind::Attribute && is_inert(folding_, expr)) return true;
        const auto& offsets = folding_.offsets;
        const bool was_earlier =
            offsets.contains(expr) && offsets.contains(value_) && offsets.at(expr) < offsets.at(value_);
        return was_earlier && (is_inert(folding_, expr) || (is_guarded_read(expr) && !writes_));
    }

    // In the order of evaluation.
    Search search(Expr*& expr, int depth) {
        constexpr int kDeepest = 12;
        folding_.job.spend(1);
        if (is_variable(expr) && expr->text == name_) {
            if (depth + value_->height > 2 * kDeepest) return Search::Blocked;
            expr = value_;
            return Search::Found;
        }
        if (cell_of(expr) != nullptr || folding_.fact(folding_.facts->spellings, expr->node) != nullptr)
            return Search::Passed;
        const bool is_passable = may_precede(expr);
        const bool runs_all_items = (expr->kind >= ExprKind::Attribute && expr->kind <= ExprKind::Binary);
        if (!is_passable && !runs_all_items) return Search::Blocked;
        const Search outcome = search(expr->items, depth);
        if (outcome == Search::Found)
            expr->height = std::max<std::uint16_t>(expr->height, value_->height + 1);
        return outcome == Search::Passed && !is_passable ? Search::Blocked : outcome;
    }

    Folding& folding_;
    std::unordered_set<const Stmt*> candidates_;
    std::string_view name_;
    Expr* value_ = nullptr;
    bool writes_ = false;
};

}  // namespace

void inline_calls(Folding& folding) { CallInliner(folding).run(); }

}  // namespace dynascope

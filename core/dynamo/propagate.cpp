// Dynamo loads every value first, and replays the writes afterwards. A value moves down to its uses wherever
// no write in between could change it, which leaves a variable only for such things as the old half of a
// swap.
#include "dynamo/timeline.h"

namespace dynascope {
namespace {

// The call at a graph break may be one of these, which see the user's variables.
bool may_inspect_locals(const Code& code) {
    constexpr std::string_view kInspectors[] = {"locals",     "vars",      "dir",       "eval",        "exec",
                                                "breakpoint", "set_trace", "_getframe", "currentframe"};
    const auto inspects = [&](std::string_view name) { return std::ranges::count(kInspectors, name) > 0; };
    return std::ranges::any_of(code.names, inspects) ||
           std::ranges::any_of(code.constants, [&](const Constant* each) {
               return each->kind == ConstantKind::Str && inspects(each->text);
           });
}

class Propagator {
  public:
    explicit Propagator(Folding& folding)
        : folding_(folding),
          timeline_(timeline_of(folding)),
          folds_users_locals_(folding.job.resumes && !may_inspect_locals(folding.job.root)) {}

    void run() {
        std::unordered_set<const Stmt*> gone;
        for (const Definition& definition : timeline_.definitions) {
            Stmt* statement = definition.statement;
            if (!is_candidate(statement)) continue;
            if (!can_move(definition) && !share_variable(statement)) continue;
            for (const Use& use : definition.uses) *use.place = statement->items[0];
            if (!folding_.is_plumbing(statement->items[1]))
                folding_.restored[statement->items[1]->text] = statement->items[0];
            gone.insert(statement);
        }
        remove_statements(folding_.body(),
                          [&](const Stmt* each) { return gone.contains(each) || is_idle(each); });
    }

  private:
    // Older torch restores the user's locals before a break, only to pass them to the resume function.
    [[nodiscard]] bool is_candidate(const Stmt* statement) const {
        return folding_.is_plumbing(statement->items[1]) ||
               (folds_users_locals_ && folding_.is_dynamos(statement));
    }

    [[nodiscard]] bool can_move(const Definition& definition) const {
        constexpr std::size_t kLargestRepeated = 100;
        const Footprint footprint = footprint_of(folding_, definition.statement->items[0]);
        folding_.job.spend(footprint.size * (definition.uses.size() + 1));
        if (footprint.has_effect) return false;
        if (definition.uses.empty()) return true;
        const bool repeats = definition.uses.size() > 1 || definition.uses[0].repeats;
        if (repeats && (footprint.is_display || footprint.size > kLargestRepeated)) return false;
        if (height(definition.statement->items[0]) > kLargestRepeated) return false;
        const auto is_untracked = [&](std::string_view name) { return timeline_.untracked.contains(name); };
        const Moment last = std::ranges::max(definition.uses, {}, &Use::moment).moment;
        if (last > definition.moment && std::ranges::any_of(footprint.locals, is_untracked)) return false;
        folding_.job.spend((last - definition.moment) / 16);
        for (Moment at = definition.moment; at < last; ++at) {
            const TimedWrite& write = timeline_.writes[at];
            const auto follows = [&](const Use& use) { return at < use.moment && use.moment <= write.until; };
            if (may_change(folding_, write, footprint) && std::ranges::any_of(definition.uses, follows))
                return false;
        }
        return true;
    }

    // Where one read has moved into several variables that must stay, the first serves for all.
    bool share_variable(Stmt* statement) {
        if (!folding_.is_plumbing(statement->items[1]) || !is_guarded_read(statement->items[0])) return false;
        if (const auto first = holders_.find(statement->items[0]); first != holders_.end()) {
            statement->items[0] = first->second;
            return true;
        }
        if (std::ranges::count(folding_.body(), statement) > 0)
            holders_[statement->items[0]] = statement->items[1];
        return false;
    }

    static std::size_t height(const Expr* expr) {
        std::size_t tallest = 0;
        for (const Expr* item : expr->items) tallest = std::max(tallest, item == nullptr ? 0 : height(item));
        return tallest + 1;
    }

    // Dynamo builds lists that it then drops, and replays each cell that a function captures, changed or not.
    [[nodiscard]] bool is_idle(const Stmt* statement) const {
        if (statement->kind == StmtKind::Expression && has_mark(statement->items[0], origin::kDynamos)) {
            const Footprint footprint = footprint_of(folding_, statement->items[0]);
            return footprint.is_display && !footprint.has_effect;
        }
        if (statement->kind != StmtKind::Assign || statement->items.size() != 2 ||
            !folding_.is_dynamos(statement))
            return false;
        const Expr* target = statement->items[1];
        return (is_name(target, Scope::Cell) || is_name(target, Scope::Local)) &&
               is_named(statement->items[0], target->text);
    }

    Folding& folding_;
    const Timeline timeline_;
    const bool folds_users_locals_;
    std::unordered_map<const Expr*, Expr*> holders_;  // the variable that keeps each read
};

}  // namespace

void propagate_values(Folding& folding) { Propagator(folding).run(); }

}  // namespace dynascope

// Spells what the tests of a `case` demand as a pattern.
#include "lift/case_tests.h"

namespace dynascope {
namespace {

class PatternSpeller {
  public:
    PatternSpeller(Unit& unit, const Graph& graph, const CaseTests& tests)
        : unit_(unit), graph_(graph), build_(unit.job.build), tests_(tests) {}

    Expr* spell(const Part& found) {
        const Nesting nesting(unit_.job, graph_.offset(tests_.start));
        Expr* made = found.kind == ExprKind::MatchAs ? nullptr : build_.expr(found.kind);
        if (found.kind == ExprKind::MatchOr && found.items.size() < 2)
            throw Unstructured("a pattern is incomplete", graph_.offset(tests_.start));
        if (found.value != nullptr) build_.append(made, found.value);
        add_items(made, found);
        if (found.kind == ExprKind::MatchMapping && found.star >= 0 && !part(found.star).captures.empty()) {
            build_.append(made, build_.expr(ExprKind::DoubleStarred, {name(part(found.star).captures[0])}));
        }
        for (const NodeId store : found.captures) made = build_.expr(ExprKind::MatchAs, {made, name(store)});
        return made != nullptr ? made : build_.expr(ExprKind::MatchAs, {nullptr, nullptr});
    }

  private:
    [[nodiscard]] const Part& part(int index) const { return tests_.parts[static_cast<std::size_t>(index)]; }

    Expr* name(NodeId store) { return unit_.variable(graph_[store], use::kWritten); }

    void add_items(Expr* made, const Part& found) {
        const bool is_sequence = found.kind == ExprKind::MatchSequence;
        // A sequence of wildcards is tested for its length alone.
        const std::size_t length =
            is_sequence ? static_cast<std::size_t>(found.length) + (found.is_exact ? 0 : 1) : 0;
        const std::size_t count = std::max(found.items.size(), length);
        const std::size_t unlabelled = count - found.labels.size();
        const Part wildcard;
        for (std::size_t place = 0; place < count; ++place) {
            const Part& inner = place < found.items.size() ? part(found.items[place]) : wildcard;
            Expr* item = nullptr;
            if (is_sequence && !found.is_exact &&
                place == static_cast<std::size_t>(std::max(found.star, 0))) {
                item = build_.expr(ExprKind::MatchStar,
                                   {inner.captures.empty() ? nullptr : name(inner.captures[0])});
            } else {
                item = spell(inner);
            }
            if (place >= unlabelled) {
                Expr* label = found.labels[place - unlabelled];
                item = found.kind == ExprKind::MatchMapping
                           ? build_.expr(ExprKind::Pair, {label, item})
                           : build_.labelled(ExprKind::Keyword, label->constant->text, {item});
            }
            build_.append(made, item);
        }
    }

    Unit& unit_;
    const Graph& graph_;
    const Builder& build_;
    const CaseTests& tests_;
};

}  // namespace

Expr* spell_pattern(Unit& unit, const Graph& graph, const CaseTests& tests) {
    return PatternSpeller(unit, graph, tests).spell(tests.parts[0]);
}

}  // namespace dynascope

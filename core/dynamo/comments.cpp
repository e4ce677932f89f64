// Says which of the user's lines the graph break and each resume call stand for.
#include "dynamo/folding.h"

namespace dynascope {
namespace {

class Commenter {
  public:
    explicit Commenter(Folding& folding) : folding_(folding), break_comment_(folding.facts->break_comment) {}

    void annotate(Block& block) {
        std::vector<Stmt*> annotated;
        for (Stmt* statement : block) {
            if (is_users(statement)) add(annotated, std::exchange(break_comment_, {}));
            // The call that makes a resume function looks like a call of it.
            std::string_view previous;
            for_each_expr(statement, [&](const Expr* expr) {
                const auto resume = folding_.facts->resumes.find(folding_.resumed(expr));
                if (resume != folding_.facts->resumes.end() &&
                    std::exchange(previous, resume->first) != resume->first)
                    add(annotated, resume->second.comment);
            });
            annotated.push_back(statement);
            if (opens_scope(statement)) continue;
            for (Block* inner : blocks_of(statement)) annotate(*inner);
        }
        block = folding_.job.arena.copy(annotated);
    }

  private:
    [[nodiscard]] bool is_users(Stmt* statement) const {
        bool is_context = statement->kind == StmtKind::Try;
        for_each_expr(statement,
                      [&](const Expr* expr) { is_context = is_context || has_mark(expr, origin::kContext); });
        return statement->offset != kNoOffset && !folding_.is_dynamos(statement) && !is_context;
    }

    void add(std::vector<Stmt*>& block, std::string_view text) {
        if (text.empty()) return;
        block.push_back(folding_.build.stmt(StmtKind::Comment));
        block.back()->text = folding_.job.arena.text(text);
    }

    Folding& folding_;
    std::string_view break_comment_;
};

}  // namespace

void add_comments(Folding& folding) { Commenter(folding).annotate(folding.body()); }

}  // namespace dynascope

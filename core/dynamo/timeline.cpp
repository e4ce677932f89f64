#include "dynamo/timeline.h"

#include "lift/temporaries.h"

namespace dynascope {
namespace {

class Chronicler {
  public:
    explicit Chronicler(const Folding& folding) : folding_(folding) {
        for (const Expr* parameter : folding.function->items.subspan(1))
            variables_[parameter->text].is_parameter = true;
    }

    Timeline run() && {
        block(folding_.body());
        std::erase_if(timeline_.definitions, [this](const Definition& definition) {
            const std::string_view name = definition.statement->items[1]->text;
            const History& history = variables_[name];
            return history.stores > 1 || timeline_.untracked.contains(name) ||
                   (history.is_read_before && !history.is_parameter);
        });
        return std::move(timeline_);
    }

  private:
    struct History {
        bool is_parameter = false;
        bool is_read_before = false;
        int stores = 0;
        std::optional<std::size_t> definition;
    };

    void block(Block statements) {
        for (Stmt* each : statements) statement(each);
    }

    void statement(Stmt* each) {
        switch (each->kind) {
            case StmtKind::Assign: return assignment(each);
            case StmtKind::Expression:
                if (is_context_entry(each->items[0])) return use(each->items[0]->items[0]->items[0]);
                if (each->items[0]->kind != ExprKind::Call) return value(each->items[0]);
                values(each->items[0]->items);
                return write(write_of_statement(folding_, each->items[0]));
            case StmtKind::Delete:
                for (Expr* deleted : each->items) target(each, deleted);
                return;
            case StmtKind::Return:
            case StmtKind::Raise: return values(each->items);
            case StmtKind::If: return branch(each);
            case StmtKind::For: return loop(each);
            case StmtKind::Try:
            case StmtKind::Pass:
            case StmtKind::Comment:
            case StmtKind::Global:
            case StmtKind::Nonlocal: break;
            case StmtKind::While: untrack(each); return loop(each);
            default: untrack(each);
        }
        if (opens_scope(each)) return;
        ++handlers_;
        for (const Block* inner : blocks_of(each)) block(*inner);
        --handlers_;
    }

    void branch(Stmt* each) {
        test(each->items[0]);
        const Moment start = timeline_.writes.size();
        block(each->body);
        if (loops_ == 0 && handlers_ == 0 && always_leaves(each->body)) {
            const Moment end = timeline_.writes.size();
            for (TimedWrite& inner : std::span(timeline_.writes).subspan(start))
                inner.until = std::min(inner.until, end);
            write(Write{Write::Kind::Local});  // Of nothing. It makes what follows a later moment.
        }
        block(each->orelse);
    }

    void assignment(Stmt* each) {
        Expr*& assigned = each->items[0];
        // Making one of torch's context managers, like entering it, changes nothing that Dynamo reads.
        const bool makes_context =
            has_mark(each->items[1], origin::kContext) && assigned->kind == ExprKind::Call;
        makes_context ? values(assigned->items) : value(assigned);
        for (Expr* place : each->items.subspan(1)) target(each, place);
        if (!is_definition(each) || loops_ > 0) return;
        variables_[each->items[1]->text].definition = timeline_.definitions.size();
        timeline_.definitions.push_back({each, timeline_.writes.size()});
    }

    static bool is_context_entry(const Expr* call) {
        return call->kind == ExprKind::Call && call->items.size() == 1 &&
               call->items[0]->kind == ExprKind::Attribute && call->items[0]->text == "__enter__" &&
               has_mark(call->items[0]->items[0], origin::kContext);
    }

    void loop(Stmt* each) {
        if (each->kind == StmtKind::For) value(each->items[0]);
        ++loops_;
        if (!folding_.is_dynamos(each)) write(Write{});
        if (each->kind == StmtKind::For) target(each, each->items[1]);
        block(each->body);
        if (--loops_ == 0) {
            for (const auto& [definition, index] : repeated_)
                timeline_.definitions[definition].uses[index].moment = timeline_.writes.size();
            repeated_.clear();
        }
        block(each->orelse);
    }

    void target(const Stmt* statement, Expr* place) {
        if (place->kind == ExprKind::Tuple || place->kind == ExprKind::List ||
            place->kind == ExprKind::Starred) {
            if (!folding_.is_dynamos(statement)) write(Write{});
            for (Expr* item : place->items) target(statement, item);
            return;
        }
        values(place->items);
        if (is_variable(place)) {
            History& history = variables_[place->text];
            // Nothing can have read the value that a first store replaces.
            if (++history.stores == 1 && !history.is_parameter && !history.is_read_before) return;
        }
        write(write_of_target(folding_, statement, place));
    }

    void test(Expr*& expr) {
        Expr** operand = &expr;
        if (expr->kind == ExprKind::Unary && static_cast<UnaryOp>(expr->op) == UnaryOp::Not)
            operand = expr->items.data();
        value(*operand);
        write(write_of_test(*operand));
    }

    void values(Exprs items) {
        for (Expr*& item : items) {
            if (item != nullptr) value(item);
        }
    }

    void value(Expr*& expr) {
        if (is_variable(expr)) return use(expr);
        if (cell_of(expr) != nullptr) return;
        switch (expr->kind) {
            case ExprKind::And:
            case ExprKind::Or:
            case ExprKind::IfElse:
            case ExprKind::Compare:
                // Each operand may follow a test or a comparison.
                for (Expr*& item : expr->items) {
                    value(item);
                    if (expr->kind != ExprKind::Compare) write(Write{});
                }
                break;
            case ExprKind::Walrus:
            case ExprKind::Lambda:
            case ExprKind::ListComprehension:
            case ExprKind::SetComprehension:
            case ExprKind::DictComprehension:
            case ExprKind::Generator:
            case ExprKind::TString: return untrack(expr);
            case ExprKind::Call:
                if (folding_.makes_resume_function(expr)) {
                    is_inert_ = true;
                    value(expr->items[0]);
                    is_inert_ = false;
                    values(expr->items.subspan(1));
                    break;
                }
                [[fallthrough]];
            default: values(expr->items);
        }
        write(write_of_value(folding_, expr));
    }

    void use(Expr*& name) {
        History& history = variables_[name->text];
        if (!history.definition) {
            history.is_read_before = history.is_read_before || history.stores == 0;
            return;
        }
        std::vector<Use>& uses = timeline_.definitions[*history.definition].uses;
        if (loops_ > 0) repeated_.emplace_back(*history.definition, uses.size());
        uses.push_back({&name, timeline_.writes.size(), loops_ > 0});
    }

    template <class Node>
    void untrack(Node* node) {
        for_each_expr(node, [this](const Expr* each) {
            if (is_variable(each)) timeline_.untracked.insert(each->text);
        });
        write(Write{});
    }

    void write(const std::optional<Write>& effect) {
        if (effect && !is_inert_) timeline_.writes.push_back({*effect});
    }

    const Folding& folding_;
    Timeline timeline_;
    std::unordered_map<std::string_view, History> variables_;
    int loops_ = 0;
    int handlers_ = 0;       // the `try` statements and their like that are open
    bool is_inert_ = false;  // while a resume function is made
    std::vector<std::pair<std::size_t, std::size_t>> repeated_;  // the definition and use of each in a loop
};

}  // namespace

Timeline timeline_of(const Folding& folding) { return Chronicler(folding).run(); }

}  // namespace dynascope

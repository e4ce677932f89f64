// Follows Dynamo's aliases, to give each expression the path of the value that it stands for.
#include "dynamo/folding.h"

namespace dynascope {
namespace {

class PathTracer {
  public:
    explicit PathTracer(Folding& folding) : folding_(folding), paths_(folding.paths) {
        for (const auto& [real, printed] : folding.job.options.renamed_globals) real_names_[printed] = real;
        for (const Expr* parameter : folding.function->items.subspan(1)) {
            const bool is_tuple = static_cast<ParameterKind>(parameter->op) == ParameterKind::VarArgs;
            held_[parameter->text] = {.path = paths_.add(kNoPath, StepKind::Variable, parameter->text),
                                      .marks = is_tuple ? origin::kFrozen : std::uint8_t{0}};
        }
    }

    void run() {
        for_each_statement(folding_.body(), [this](Stmt* statement) {
            for_each_expr(statement, [this](Expr* expr) { trace(expr); });
            if (statement->kind == StmtKind::Expression) note_store(statement->items[0]);
            if (statement->kind == StmtKind::Assign || statement->kind == StmtKind::For) bind(statement);
        });
    }

  private:
    struct Held {
        PathId path = kNoPath;
        std::uint8_t marks = 0;
        bool is_plain = false;
        const Constant* constant = nullptr;
    };

    void bind(Stmt* statement) {
        const Expr* value = statement->items[0];
        for (Expr* target : statement->items.subspan(1)) {
            if (is_variable(target) || target->kind == ExprKind::Tuple || target->kind == ExprKind::List)
                for_each_expr(target, [this](const Expr* name) { held_.erase(name->text); });
        }
        if (!is_definition(statement)) return;
        Expr* name = statement->items[1];
        name->node = value->node;
        const auto marks = static_cast<std::uint8_t>(value->marks & (origin::kFrozen | origin::kResult));
        held_[name->text] = {value->node, marks, is_plain(value), constant_of(value)};
    }

    void trace(Expr* expr) {
        if (is_variable(expr)) {
            // The user's own code may rebind their variables in ways that are not followed here.
            const auto found = held_.find(expr->text);
            if (found == held_.end() || !(has_mark(expr, origin::kDynamos) || folding_.is_plumbing(expr)))
                return;
            expr->node = found->second.path;
            expr->marks |= found->second.marks;
            return;
        }
        expr->node = path_of(expr);
        if (folding_.calls_graph(expr)) expr->marks |= origin::kFrozen;
        const bool is_result = expr->kind == ExprKind::Subscript &&
                               has_mark(expr->items[0], origin::kFrozen) && expr->items[0]->node == kNoPath &&
                               is_constant(expr->items[1], ConstantKind::Int);
        if (is_result) expr->marks |= origin::kResult;
    }

    PathId path_of(const Expr* expr) {
        const bool is_dynamos = has_mark(expr, origin::kDynamos);
        switch (expr->kind) {
            case ExprKind::Name: {
                if (is_name(expr, Scope::Cell))
                    return is_dynamos ? paths_.add(kNoPath, StepKind::Variable, expr->text) : kNoPath;
                const auto real = real_names_.find(expr->text);
                const std::string_view name = real == real_names_.end() ? expr->text : real->second;
                return paths_.add(kNoPath, StepKind::Global, name);
            }
            case ExprKind::Opaque: {
                const auto constants = folding_.job.root.constants;
                const auto found = std::ranges::find(constants, expr->constant);
                if (found == constants.end()) return kNoPath;
                return paths_.add(kNoPath, StepKind::Constant, {}, found - constants.begin());
            }
            case ExprKind::Builtin: return paths_.add(kNoPath, StepKind::Builtin, expr->text);
            case ExprKind::Attribute:
                if (!is_dynamos && !is_imported(expr->items[0])) return kNoPath;
                return paths_.add(expr->items[0]->node, StepKind::Attribute, expr->text);
            case ExprKind::Subscript: return is_dynamos ? item_path(expr) : kNoPath;
            case ExprKind::Call: return call_path(expr);
            default: return kNoPath;
        }
    }

    [[nodiscard]] bool is_imported(const Expr* expr) const {
        return folding_.global(expr).starts_with("__import_") ||
               (expr->node != kNoPath && paths_[expr->node].kind == StepKind::Module);
    }

    PathId item_path(const Expr* expr) {
        const PathId owner = expr->items[0]->node;
        const Constant* key = constant_of(expr->items[1]);
        if (key != nullptr && key->kind == ConstantKind::Str)
            return paths_.add(owner, StepKind::Key, key->text);
        if (key != nullptr && key->kind == ConstantKind::Int)
            return paths_.add(owner, StepKind::Index, {}, key->integer);
        return kNoPath;
    }

    PathId call_path(const Expr* call) {
        if (call->items.size() < 2) return kNoPath;
        const Expr* callee = call->items[0];
        const Expr* first = call->items[1];
        if (callee->kind == ExprKind::Builtin && callee->text == "__import__" && call->items.size() == 2 &&
            is_constant(first, ConstantKind::Str) && is_identifier(first->constant->text))
            return paths_.add(kNoPath, StepKind::Module, first->constant->text);
        if (!has_mark(call, origin::kDynamos)) return kNoPath;
        if (folding_.global(callee) == "type" && call->items.size() == 2)
            return paths_.add(first->node, StepKind::Type);
        if (callee->kind == ExprKind::Attribute && callee->text == "__new__")
            return paths_.add(first->node, StepKind::New);
        return kNoPath;
    }

    void note_store(const Expr* call) {
        const Constant* name = folding_.stored_attribute(call);
        if (name == nullptr) return;
        const PathId place = paths_.add(call->items[1]->node, StepKind::Attribute, name->text);
        const bool deletes = call->items.size() == 3;
        if (place != kNoPath)
            folding_.helper_stores.push_back(
                {place, call->items.back()->node, deletes || is_plain(call->items[3])});
    }

    [[nodiscard]] const Constant* constant_of(const Expr* value) const {
        if (folding_.is_plumbing(value) && held_.contains(value->text)) return held_.at(value->text).constant;
        return value->kind == ExprKind::Constant ? value->constant : nullptr;
    }

    [[nodiscard]] bool is_plain(const Expr* value) const {
        if (is_variable(value)) return held_.contains(value->text) && held_.at(value->text).is_plain;
        if (has_mark(value, origin::kResult)) return true;
        return value->kind == ExprKind::Constant ||
               (value->kind >= ExprKind::Tuple && value->kind <= ExprKind::Dict);
    }

    Folding& folding_;
    Paths& paths_;
    std::unordered_map<std::string_view, std::string_view> real_names_;
    std::unordered_map<std::string_view, Held> held_;
};

}  // namespace

void trace_paths(Folding& folding) { PathTracer(folding).run(); }

}  // namespace dynascope

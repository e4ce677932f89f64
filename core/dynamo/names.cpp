// Names each variable of Dynamo's or ours that is left, after the best thing known about it.
#include <map>

#include "dynamo/folding.h"

namespace dynascope {
namespace {

// Worst first.
enum class Clue : std::uint8_t { None, Shape, Node, Read, Key, Attribute, Users };

// `BaseModelOutput` gives `base_model_output`.
std::string snake_case(std::string_view name) {
    const auto is_upper = [&](std::size_t at) {
        return at < name.size() && name[at] >= 'A' && name[at] <= 'Z';
    };
    std::string result;
    for (std::size_t at = 0; at < name.size(); ++at) {
        const bool starts_word = at > 0 && is_upper(at) && name[at - 1] != '_' &&
                                 (!is_upper(at - 1) || (at + 1 < name.size() && !is_upper(at + 1)));
        if (starts_word) result += '_';
        result += is_upper(at) ? static_cast<char>(name[at] - 'A' + 'a') : name[at];
    }
    return result;
}

class Namer {
  public:
    explicit Namer(Folding& folding) : folding_(folding) {}

    std::vector<Temporary> run() {
        for_each_statement(folding_.body(), [this](Stmt* statement) {
            gather(statement);
            give_line(statement);
        });
        reserve_names();
        // The user's own names go first, so that nothing else takes them.
        std::vector<std::string_view> ranked;
        for (const bool is_users : {true, false}) {
            std::ranges::copy_if(order_, std::back_inserter(ranked), [&](std::string_view each) {
                return (unnamed_[each].clue == Clue::Users) == is_users;
            });
        }
        std::vector<Temporary> sites;
        for (const std::string_view variable : ranked) {
            Unnamed& unnamed = unnamed_[variable];
            unnamed.name = choose(variable, unnamed);
            for (Temporary site : folding_.sites[variable]) {
                site.name = unnamed.name;
                sites.push_back(std::move(site));
            }
        }
        for (const std::string_view variable : order_) {
            const Unnamed& unnamed = unnamed_[variable];
            for (Expr* mention : unnamed.mentions)
                *mention = *folding_.build.name(unnamed.name, Scope::Temporary);
        }
        return sites;
    }

  private:
    struct Unnamed {
        Clue clue = Clue::None;
        std::string wish = "value";
        std::string_view name;
        std::vector<Expr*> mentions;
        std::size_t set_by = 0;  // the statement, from 1, if the running code gets the value just there
    };

    void suggest(const Expr* variable, Clue clue, std::string_view wish) {
        if (!folding_.is_plumbing(variable)) return;
        // A private name belongs to the object or the class that had it.
        if (clue != Clue::Users) {
            wish.remove_prefix(std::min(wish.find_first_not_of('_'), wish.size()));
            wish = wish.substr(0, wish.find_last_not_of('_') + 1);
        }
        Unnamed& unnamed = unnamed_[variable->text];
        if (clue <= unnamed.clue || !is_identifier(wish)) return;
        unnamed.clue = clue;
        unnamed.wish = wish;
    }

    void gather(Stmt* statement) {
        ++statements_;
        for_each_expr(statement, [this](Expr* expr) {
            if (folding_.is_plumbing(expr)) {
                Unnamed& unnamed = unnamed_[expr->text];
                if (unnamed.mentions.empty()) order_.push_back(expr->text);
                unnamed.mentions.push_back(expr);
            } else {
                note_name(expr);
                gather_from_use(expr);
            }
        });
        if (opens_scope(statement)) note_scope(statement);
        if (statement->kind == StmtKind::For && statement->items[1]->items.size() == 2 &&
            folding_.is_dynamos(statement)) {
            suggest(statement->items[1]->items[0], Clue::Shape, "key");
            suggest(statement->items[1]->items[1], Clue::Shape, "value");
            if (statement->items[0]->kind == ExprKind::Call && !statement->items[0]->items[0]->items.empty())
                suggest(statement->items[0]->items[0]->items[0], Clue::Read, "entries");
        }
        if (statement->kind == StmtKind::Return && !statement->items.empty() &&
            statement->items[0] != nullptr && statement->items[0]->node != kNoPath &&
            folding_.paths[statement->items[0]->node].kind == StepKind::New)
            suggest(statement->items[0], Clue::Attribute, "output");
        if (statement->kind != StmtKind::Assign) return;
        Expr* target = statement->items[1];
        gather_from_assignment(statement->items[0], target);
        if (statement->offset == kNoOffset) return;
        for (const Expr* name : target->kind == ExprKind::Tuple ? target->items : Exprs(&target, 1)) {
            if (folding_.is_plumbing(name)) unnamed_[name->text].set_by = statements_;
        }
    }

    // Without an instruction of its own, the definition would run only after a debugger had stopped at its
    // use.
    void give_line(Stmt* statement) {
        if (statement->offset != kNoOffset || !is_definition(statement)) return;
        const std::vector<Temporary>& sites = folding_.sites[statement->items[1]->text];
        if (sites.size() == 1 && sites[0].depth > 0 && sites[0].offset > 0)
            statement->offset = sites[0].offset - 1;
    }

    void note_name(const Expr* expr) {
        if (expr->kind == ExprKind::Name || expr->kind == ExprKind::Builtin)
            last_mentions_[expr->text] = statements_;
        if (expr->kind == ExprKind::Verbatim) last_mentions_[first_name(expr->text)] = statements_;
    }

    void note_scope(const Stmt* scope) {
        last_mentions_[scope->text] = SIZE_MAX;
        for_each_statement(scope->body, [this](Stmt* inner) {
            for_each_expr(inner, [this](const Expr* expr) { note_name(expr); });
            if (opens_scope(inner)) note_scope(inner);
        });
    }

    // The attribute, key or variable that an expression ends in.
    [[nodiscard]] std::string_view last_name(const Expr* expr) const {
        if (expr->node != kNoPath) {
            PathId path = expr->node;
            while (folding_.paths[path].kind == StepKind::Index || folding_.paths[path].kind == StepKind::New)
                path = folding_.paths[path].parent;
            if (expr->kind != ExprKind::Verbatim) return folding_.paths[path].name;
        }
        if (expr->kind == ExprKind::Subscript)
            return is_constant(expr->items[1], ConstantKind::Str) ? expr->items[1]->constant->text
                                                                  : last_name(expr->items[0]);
        return folding_.is_plumbing(expr) ? std::string_view() : expr->text.substr(expr->text.rfind('.') + 1);
    }

    void gather_from_use(const Expr* expr) {
        if (expr->kind == ExprKind::Keyword) suggest(expr->items[0], Clue::Key, expr->text);
        if (expr->kind == ExprKind::Pair && is_constant(expr->items[0], ConstantKind::Str))
            suggest(expr->items[1], Clue::Key, expr->items[0]->constant->text);
        if (const Constant* name = folding_.stored_attribute(expr))
            suggest(expr->items.back(), Clue::Attribute, name->text);
        const auto resume = folding_.facts->resumes.find(folding_.resumed(expr));
        if (resume == folding_.facts->resumes.end()) return;
        const std::vector<std::string>& parameters = resume->second.parameters;
        for (std::size_t index = 0; index < parameters.size() && index + 1 < expr->items.size(); ++index) {
            if (!parameters[index].starts_with("__"))
                suggest(expr->items[index + 1], Clue::Users, parameters[index]);
        }
    }

    void gather_from_assignment(const Expr* value, const Expr* target) {
        if (folding_.calls_graph(value)) return gather_from_graph(value, target);
        if (has_mark(target, origin::kContext)) return suggest(target, Clue::Read, "context");
        if (target->text.starts_with("random_values_")) return suggest(target, Clue::Read, "random_values");
        if (!folding_.is_plumbing(target)) {
            // `x = x_1` would say nothing.
            if (target->kind == ExprKind::Name)
                return suggest(value, Clue::Key, "new_" + std::string(target->text));
            const bool is_whole =
                target->kind == ExprKind::Attribute ||
                (target->kind == ExprKind::Subscript && is_constant(target->items[1], ConstantKind::Str));
            if (is_whole) suggest(value, Clue::Attribute, last_name(target));
            return;
        }
        switch (value->kind) {
            case ExprKind::Call: return suggest(target, Clue::Shape, name_of_call(value));
            case ExprKind::Tuple:
            case ExprKind::List:
            case ExprKind::Set: return suggest(target, Clue::Shape, "items");
            case ExprKind::Dict: return suggest(target, Clue::Shape, "entries");
            case ExprKind::Name: return suggest(target, Clue::Key, "old_" + std::string(last_name(value)));
            case ExprKind::Attribute:
            case ExprKind::Subscript: return gather_from_read(value, target);
            default: return suggest(target, Clue::Shape, "result");
        }
    }

    void gather_from_read(const Expr* value, const Expr* target) {
        if (!has_mark(value, origin::kDynamos) && value->node != kNoPath) return;
        std::string name(last_name(value));
        // An item of `layers` is a `layer`.
        if (value->kind == ExprKind::Subscript && !is_constant(value->items[1], ConstantKind::Str))
            name = name.size() > 1 && name.ends_with('s') ? name.substr(0, name.size() - 1) : "item";
        if (value->kind == ExprKind::Subscript && last_name(value) == "__mro__") name = "base";
        // What is read early is about to change, so where it goes would be a misleading name.
        suggest(target, Clue::Attribute, name);
    }

    [[nodiscard]] std::string name_of_call(const Expr* call) const {
        if (!has_mark(call, origin::kDynamos)) return "result";
        const Expr* callee = call->items[0];
        std::string_view name = last_name(callee);
        if (name == "__new__" && call->items.size() > 1) return snake_case(last_name(call->items[1]));
        if (name == "_make" && callee->kind == ExprKind::Verbatim) {
            const std::string_view owner = callee->text.substr(0, callee->text.rfind('.'));
            return snake_case(owner.substr(owner.rfind('.') + 1));
        }
        if (name == "_create_nested_fn") {
            const bool is_named = call->items.size() > 3 && is_constant(call->items[3], ConstantKind::Str) &&
                                  is_identifier(call->items[3]->constant->text);
            return std::string(is_named ? call->items[3]->constant->text : "function");
        }
        if (name == "make_cell") return "cell";
        if (name == "dict_keys_getitem") return "key";
        if (name == "iter") return "iterator";
        return name.starts_with("__") ? "value" : snake_case(name);
    }

    void gather_from_graph(const Expr* call, const Expr* target) {
        suggest(target, Clue::Shape, "results");
        const auto* names = folding_.fact(folding_.facts->results, call->items[0]->node);
        if (target->kind != ExprKind::Tuple || names == nullptr || names->size() != target->items.size())
            return;
        for (std::size_t index = 0; index < names->size(); ++index) {
            suggest(target->items[index], Clue::Node, (*names)[index]);
        }
    }

    void reserve_names() {
        const Code& code = folding_.job.root;
        for (const Variable& variable : code.variables) {
            if (variable.cell || variable.free || folding_.dynamos_locals.contains(variable.name))
                taken_.insert(variable.name);
        }
        for (const Expr* parameter : folding_.function->items.subspan(1)) parameters_.insert(parameter->text);
        for (const auto& [variable, name] : folding_.adopted) taken_.insert(name);
        for (const auto& [name, value] : folding_.restored) {
            if (folding_.is_plumbing(value)) owners_[name] = value->text;
        }
    }

    // A debugger finds the value in the local of that name, so the bytecode must need no other value there.
    [[nodiscard]] bool is_free(std::string_view name, std::string_view variable,
                               const Unnamed& unnamed) const {
        if (taken_.contains(name)) return false;
        if (folding_.restored.contains(name) && !(owners_.contains(name) && owners_.at(name) == variable))
            return false;
        const auto mention = last_mentions_.find(name);
        if (!parameters_.contains(name)) return mention == last_mentions_.end();
        // `x, = graph(x)` is what the user wrote, if they gave it that name.
        return unnamed.set_by > 0 &&
               (unnamed.clue == Clue::Users || unnamed.clue == Clue::Node || unnamed.clue == Clue::Key) &&
               (mention == last_mentions_.end() || mention->second <= unnamed.set_by);
    }

    std::string_view choose(std::string_view variable, const Unnamed& unnamed) {
        if (const auto adopted = folding_.adopted.find(variable); adopted != folding_.adopted.end())
            return adopted->second;
        std::string name = unnamed.wish;
        int& suffix = suffixes_[unnamed.wish];
        while (!is_free(name, variable, unnamed)) name = unnamed.wish + '_' + std::to_string(++suffix);
        return *taken_.insert(folding_.job.arena.text(name)).first;
    }

    Folding& folding_;
    std::size_t statements_ = 0;
    std::unordered_map<std::string_view, Unnamed> unnamed_;
    std::vector<std::string_view> order_;
    std::unordered_map<std::string_view, std::size_t> last_mentions_;  // of the names that stay
    std::unordered_set<std::string_view> taken_;
    std::unordered_set<std::string_view> parameters_;
    std::unordered_map<std::string_view, std::string_view>
        owners_;  // the variable that each restored local gets
    std::map<std::string, int> suffixes_;
};

}  // namespace

std::vector<Temporary> choose_names(Folding& folding) { return Namer(folding).run(); }

}  // namespace dynascope

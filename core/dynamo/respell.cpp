// The same operations, as people write them.
#include "dynamo/effects.h"

namespace dynascope {
namespace {

class Respeller {
  public:
    explicit Respeller(Folding& folding) : folding_(folding), build_(folding.build), facts_(*folding.facts) {}

    void run() {
        for_each_statement(folding_.body(), [this](Stmt* statement) {
            if (statement->kind == StmtKind::Expression) spell_store(statement);
            // A place that is written to keeps its last step.
            const bool assigns = statement->kind == StmtKind::Assign || statement->kind == StmtKind::For;
            const bool has_places =
                assigns || statement->kind == StmtKind::Delete || statement->kind == StmtKind::Augmented;
            for (std::size_t index = 0; index < statement->items.size(); ++index) {
                const bool is_place = has_places && (!assigns || index > 0);
                is_place ? spell_place(statement->items[index]) : spell(statement->items[index]);
            }
        });
    }

  private:
    void spell_store(Stmt* statement) {
        const Expr* call = statement->items[0];
        const Constant* name = folding_.stored_attribute(call);
        // An assignment evaluates its value first.
        if (name == nullptr ||
            (call->items.size() == 4 && footprint_of(folding_, call->items[1]).has_effect &&
             footprint_of(folding_, call->items[3]).has_effect))
            return;
        Expr* owner = call->items[1];
        const StoreForm* form =
            folding_.fact(facts_.stores, folding_.paths.add(owner->node, StepKind::Attribute, name->text));
        if (form == nullptr) return;
        Expr* place = nullptr;
        if (*form == StoreForm::Attribute && is_identifier(name->text)) {
            place = build_.attribute(owner, name->text);
        } else if (*form == StoreForm::DictItem && !folding_.helper(call->items[0]).empty()) {
            place = build_.expr(ExprKind::Subscript, {build_.attribute(owner, "__dict__"), call->items[2]});
        } else {
            return;
        }
        *statement = call->items.size() == 4
                         ? *build_.stmt(StmtKind::Assign, {call->items[3], place}, statement->offset)
                         : *build_.stmt(StmtKind::Delete, {place}, statement->offset);
    }

    void spell_place(Expr* place) {
        const bool is_several = place->kind == ExprKind::Tuple || place->kind == ExprKind::List ||
                                place->kind == ExprKind::Starred;
        if (place->kind == ExprKind::Subscript) spell_slice(place);
        for (Expr* item : place->items) is_several ? spell_place(item) : spell(item);
    }

    // From the outside in, so that the longest path with a spelling wins.
    void spell(Expr* expr) {
        if (expr == nullptr || is_variable(expr) || expr->kind == ExprKind::Verbatim) return;
        if (const std::string* source = folding_.fact(facts_.spellings, expr->node))
            return spell_fixed(expr, *source);
        if (expr->kind == ExprKind::Subscript) spell_member(expr);
        if (expr->kind == ExprKind::Call) spell_method(expr);
        if (expr->kind == ExprKind::Call) spell_keywords(expr);
        if (expr->kind == ExprKind::Tuple) spell_cells(expr);
        for (Expr* item : expr->items) spell(item);
    }

    void spell_fixed(Expr* expr, const std::string& source) {
        *expr = {.kind = ExprKind::Verbatim,
                 .marks = expr->marks,
                 .node = expr->node,
                 .text = folding_.job.arena.text(source)};
        const auto import = facts_.imports.find(first_name(source));
        if (import != facts_.imports.end() && std::ranges::count(folding_.imports, import->first) == 0)
            folding_.imports.push_back(import->first);
    }

    void spell_member(Expr* expr) {
        const std::string* step = folding_.fact(facts_.members, expr->node);
        if (step == nullptr || expr->items[0]->kind != ExprKind::Attribute) return;
        Expr* owner = expr->items[0]->items[0];
        const std::string_view text = folding_.job.arena.text(*step);
        Expr* key = expr->items[1];
        if (!text.starts_with('.') && !text.starts_with("['"))
            key = build_.labelled(ExprKind::Verbatim, text.substr(1, text.size() - 2));
        *expr = text.starts_with('.') ? *build_.attribute(owner, text.substr(1))
                                      : *build_.expr(ExprKind::Subscript, {owner, key});
    }

    void spell_slice(Expr* subscript) {
        if (!is_slice_call(subscript->items[1])) return;
        const Exprs bounds = folding_.job.arena.copy<Expr*>(subscript->items[1]->items.subspan(1));
        for (Expr*& bound : bounds) bound = is_constant(bound, ConstantKind::None) ? nullptr : bound;
        subscript->items[1] = build_.adopt(ExprKind::Slice, bounds);
    }

    // `call_size(x, 0)` is `x.size(0)`.
    void spell_method(Expr* call) {
        const std::string_view helper = folding_.helper(call->items[0]);
        if (helper != "call_size" && helper != "call_stride" && helper != "call_storage_offset") return;
        if (call->items.size() < 2 || call->items[1]->kind == ExprKind::Starred ||
            call->items[1]->kind == ExprKind::Keyword)
            return;
        call->items = call->items.subspan(1);
        call->items[0] =
            build_.attribute(call->items[0], folding_.job.arena.text(helper.substr(helper.find('_') + 1)));
    }

    // `f(**{"a": 1})` is `f(a=1)`.
    void spell_keywords(Expr* call) {
        const Expr* last = call->items.back();
        if (last->kind != ExprKind::DoubleStarred || last->items[0]->kind != ExprKind::Dict ||
            !has_mark(last->items[0], origin::kDynamos))
            return;
        std::vector<Expr*> items(call->items.begin(), call->items.end() - 1);
        for (const Expr* pair : last->items[0]->items) {
            if (pair->kind != ExprKind::Pair || !is_constant(pair->items[0], ConstantKind::Str)) return;
            const std::string_view name = pair->items[0]->constant->text;
            if (!is_identifier(name) || name == "__debug__") return;
            items.push_back(build_.labelled(ExprKind::Keyword, name, {pair->items[1]}));
        }
        if (!has_repeated_text(items)) call->items = folding_.job.arena.copy(items);
    }

    // A lambda's closure holds its cells in the order of their names.
    void spell_cells(Expr* tuple) {
        std::vector<Expr*> names;
        for (const Expr* item : tuple->items) {
            Expr* name = cell_of(item);
            if (name == nullptr || (!names.empty() && names.back()->text >= name->text)) return;
            names.push_back(name);
        }
        if (names.empty()) return;
        Expr* read =
            names.size() == 1 ? names[0] : build_.adopt(ExprKind::Tuple, folding_.job.arena.copy(names));
        *tuple = *build_.attribute(build_.expr(ExprKind::Lambda, {read}), "__closure__");
    }

    Folding& folding_;
    const Builder& build_;
    const Facts& facts_;
};

}  // namespace

void respell(Folding& folding) { Respeller(folding).run(); }

}  // namespace dynascope

// Makes syntax nodes in an arena.
#pragma once

#include <bit>
#include <initializer_list>

#include "support/arena.h"
#include "support/error.h"
#include "syntax/tree.h"

namespace dynascope {

// Bits of Expr::marks.
namespace mark {
constexpr std::uint8_t kGrowable = 1;    // `items` has room up to the next power of two
constexpr std::uint8_t kShuffled = 2;    // a list or tuple of settled values, which may be on the stack twice
constexpr std::uint8_t kUnfinished = 4;  // holds items that are not ready to print
constexpr std::uint8_t kTest = 8;        // only its truth is used
constexpr std::uint8_t kAssertion = 16;  // the AssertionError of an `assert`, or its call
constexpr std::uint8_t kFixed = 32;      // a global that Dynamo never rebinds
constexpr std::uint8_t kMerged = 64;     // a DoubleStarred that refuses duplicate keys
}  // namespace mark

inline bool has_mark(const Expr* expr, std::uint8_t mark) { return (expr->marks & mark) != 0; }
inline bool is_name(const Expr* expr, Scope scope) {
    return expr->kind == ExprKind::Name && static_cast<Scope>(expr->op) == scope;
}
inline bool is_named(const Expr* expr, std::string_view name) {
    return expr->kind == ExprKind::Name && expr->text == name;
}
inline bool is_constant(const Expr* expr, ConstantKind kind) {
    return expr->kind == ExprKind::Constant && expr->constant->kind == kind;
}

class Builder {
  public:
    static constexpr int kTallestExpression = 6000;

    explicit Builder(Arena& arena) : arena_(arena) {}

    [[nodiscard]] Arena& arena() const { return arena_; }

    // Keeps `items`, which must live in the arena.
    Expr* adopt(ExprKind kind, Exprs items) const {
        Expr* made = arena_.make(Expr{.kind = kind, .items = items});
        for (const Expr* item : items) stand_on(made, item);
        return made;
    }

    Expr* expr(ExprKind kind, std::initializer_list<Expr*> items = {}) const {
        return adopt(kind, arena_.copy(items));
    }

    template <class Enum>
    Expr* expr(ExprKind kind, Enum op, std::initializer_list<Expr*> items) const {
        Expr* made = expr(kind, items);
        made->op = static_cast<std::uint8_t>(op);
        return made;
    }

    Expr* labelled(ExprKind kind, std::string_view text, std::initializer_list<Expr*> items = {}) const {
        Expr* made = expr(kind, items);
        made->text = text;
        return made;
    }

    [[nodiscard]] Expr* name(std::string_view text, Scope scope) const {
        return arena_.make(
            Expr{.kind = ExprKind::Name, .op = static_cast<std::uint8_t>(scope), .text = text});
    }

    [[nodiscard]] Expr* builtin(std::string_view text) const { return labelled(ExprKind::Builtin, text); }

    [[nodiscard]] Expr* constant(const Constant* value) const { return arena_.make(Expr{.constant = value}); }
    [[nodiscard]] Expr* constant(ConstantKind kind) const {
        return constant(arena_.make(Constant{.kind = kind}));
    }
    [[nodiscard]] Expr* integer(std::int64_t value) const {
        return constant(arena_.make(Constant{.kind = ConstantKind::Int, .integer = value}));
    }
    [[nodiscard]] Expr* string(std::string_view text) const {
        return constant(arena_.make(Constant{.kind = ConstantKind::Str, .text = text}));
    }

    Expr* attribute(Expr* object, std::string_view text) const {
        return labelled(ExprKind::Attribute, text, {object});
    }
    [[nodiscard]] Expr* call(std::initializer_list<Expr*> items) const { return expr(ExprKind::Call, items); }
    Expr* compare(Expr* left, CompareOp op, Expr* right) const {
        return expr(ExprKind::Compare, {left, expr(ExprKind::Comparison, op, {right})});
    }

    void append(Expr* to, Expr* item) const {
        if (!has_mark(to, mark::kGrowable)) {
            const Exprs roomy = arena_.array<Expr*>(std::bit_ceil(to->items.size()));
            std::ranges::copy(to->items, roomy.begin());
            to->items = roomy.first(to->items.size());
            to->marks |= mark::kGrowable;
        }
        append(to->items, item);
        stand_on(to, item);
    }

    // The span must have grown from empty through this function alone.
    template <class T>
    void append(std::span<T*>& to, T* item) const {
        const std::size_t size = to.size();
        if (size == 0 || std::has_single_bit(size)) {
            const std::span<T*> grown = arena_.array<T*>(size == 0 ? 1 : 2 * size);
            std::ranges::copy(to, grown.begin());
            to = grown;
        }
        to = {to.data(), size + 1};
        to.back() = item;
    }

    Stmt* stmt(StmtKind kind, std::initializer_list<Expr*> items = {},
               std::uint32_t offset = kNoOffset) const {
        return arena_.make(Stmt{.kind = kind, .offset = offset, .items = arena_.copy(items)});
    }

    // `if False:` around statements that only matter to the compiler's view of a scope.
    Stmt* dead(Stmt* statement) const {
        Stmt* guard = stmt(StmtKind::If, {constant(ConstantKind::False)});
        append(guard->body, statement);
        return guard;
    }

  private:
    static void stand_on(Expr* parent, const Expr* item) {
        if (item == nullptr || item->height < parent->height) return;
        if (item->height >= kTallestExpression)
            throw BytecodeError("an expression nests deeper than 6000", 0);
        parent->height = static_cast<std::uint16_t>(item->height + 1);
    }

    Arena& arena_;
};

// Whether two of the Parameter or Keyword items have one name.
bool has_repeated_text(Exprs items);

// Whether the text is one balanced expression, so that printing it bare adds no statement.
bool is_one_expression(std::string_view source);

// Whether the source of a t-string's field names all that its code evaluates.
bool names_all_of(std::string_view source, const Expr* value, bool may_be_mangled);

// The opposite test, spelled with as few `not`s as it can be.
Expr* negate(const Builder& build, Expr* test);

}  // namespace dynascope

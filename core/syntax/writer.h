// The printer's state. Its methods are spread over the print_*.cpp files, one for each part of the grammar.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "syntax/output.h"
#include "syntax/printer.h"
#include "syntax/strings.h"
#include "syntax/tree.h"

namespace dynascope {

// Loosest first. An expression is put in parentheses where its place demands more than it has.
enum class Precedence : std::uint8_t {
    Bare,  // a tuple, a yield or a walrus, which only some places take without parentheses
    Test,
    Or,
    And,
    Not,
    Compare,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Unary,
    Power,
    Await,
    Atom,
};

std::string_view symbol_of(BinaryOp op);

inline bool is_constant(const Expr& expr, ConstantKind kind) {
    return expr.kind == ExprKind::Constant && expr.constant->kind == kind;
}

inline const Expr* optional_item(Exprs items, std::size_t index) {
    return index < items.size() ? items[index] : nullptr;
}

inline Exprs items_from(Exprs items, std::size_t first) {
    return first < items.size() ? items.subspan(first) : Exprs{};
}

class Writer {
  public:
    Writer(Version version, const MayBeBare& may_be_bare, std::size_t width)
        : version_(version), may_be_bare_(may_be_bare), width_(width) {}
    Printed run(Block module);

  private:
    static constexpr std::size_t kIndentWidth = 4;

    enum class Suite : std::uint8_t { Plain, Definition };

    // The class whose private names the compiler mangles here. In the header of a generic class it
    // mangles that class's type parameters alone.
    struct Privacy {
        std::string_view owner;
        Exprs only;
    };

    // The quotes of the f-strings whose fields are being written.
    struct Enclosing {
        unsigned quotes = 0;  // a bit for each of the four kinds
        char innermost = 0;
        int depth = 0;
    };

    // print_statements.cpp
    void statements(Block block, Suite suite);
    void separate(const Stmt& previous, const Stmt& next);
    void suite(Block block, Suite suite = Suite::Plain);
    void otherwise(Block block);
    void begin_line(std::uint32_t offset, std::string_view keyword = {});
    void end_line();
    void indent();
    void statement(const Stmt& stmt);
    void simple_statement(const Stmt& stmt);
    void assignment(const Stmt& stmt);
    void imports(const Stmt& stmt);
    void alias(const Expr& expr, bool from);
    void conditional(const Stmt& first);
    void with_statement(const Stmt& stmt);
    void try_statement(const Stmt& stmt);
    void match_statement(const Stmt& stmt);
    void definition(const Stmt& stmt);
    void type_parameters(Exprs items);
    void comment(const Stmt& stmt);

    // print_expressions.cpp
    [[nodiscard]] Precedence precedence(const Expr& expr) const;
    void expression(const Expr& expr, Precedence least = Precedence::Test);
    void parenthesized(const Expr& expr);
    void unparenthesized(const Expr& expr);
    void named(const Expr& expr);
    void listed(const Expr& expr, std::size_t room = 0);
    void assigned(const Expr& expr);
    void prefixed(std::string_view prefix, const Expr* expr, Precedence least = Precedence::Test);
    void chain(const Expr& last);
    [[nodiscard]] bool needs_parentheses(const Expr& left, const Expr& link) const;
    void link(const Expr& expr);
    void index(const Expr& expr);
    void index_item(const Expr& expr);
    void slice_call(const Expr& expr);
    void display(char open, Exprs items, char close, bool last_comma = false);
    void comprehension(char open, const Expr& expr, char close);
    void comparison(const Expr& expr);
    void parameters(Exprs items);

    // print_wrapped.cpp
    [[nodiscard]] bool wraps() const { return width_ != 0 && enclosing_.depth == 0; }
    [[nodiscard]] std::size_t column() const;
    bool fits(std::size_t room, const std::function<void()>& write);
    void continue_line();
    void broken(char open, Exprs items, char close);
    void wrapped_display(char open, Exprs items, char close, bool last_comma);
    void wrap_parameters(std::size_t start);

    // print_patterns.cpp
    void pattern(const Expr& expr, Precedence least = Precedence::Bare);
    void patterns(char open, Exprs items, char close);
    void pattern_value(const Expr& expr);
    void capture(const Expr* name);

    // print_constants.cpp
    [[nodiscard]] Precedence precedence(const Constant& constant) const;
    void literal(const Constant& constant);
    void literals(const Constant& constant);
    void constant_index(const Constant& constant);
    void builtin(std::string_view name);
    void opaque(const Expr& expr);
    void explain_line();

    // print_fstrings.cpp
    void string(std::string_view text, bool bytes);
    void formatted(char prefix, Exprs parts);
    bool try_formatted(char prefix, Exprs parts, Escaping how);
    bool formatted_parts(char prefix, Exprs parts, const Escaping& how, int formats);
    bool field(char prefix, const Expr& expr, const Escaping& how, int formats);
    void joined(Exprs parts);

    // print_names.cpp
    void identifier(std::string_view text);
    void name(std::string_view text, bool may_be_mangled = false);
    void name(const Expr& expr, bool may_be_mangled = false);
    void module_name(std::string_view text);
    [[nodiscard]] std::string_view unmangled(std::string_view text) const;
    [[nodiscard]] bool would_mangle(std::string_view text) const;

    [[nodiscard]] const Expr& item(Exprs items, std::size_t index) const {
        const Expr* found = optional_item(items, index);
        if (found == nullptr) out_.refuse("a node of the syntax tree lacks an operand");
        return *found;
    }

    template <class Items, class Write>
    void separated(const Items& items, std::string_view separator, const Write& write) {
        bool first = true;
        for (const auto* each : items) {
            if (each == nullptr) out_.refuse("a node of the syntax tree lacks an operand");
            if (!first) out_.put(separator);
            first = false;
            write(*each);
        }
    }

    Version version_;
    const MayBeBare& may_be_bare_;
    std::size_t width_;
    Output out_;
    std::vector<LineMark> marks_;
    std::size_t counted_ = 0;  // bytes whose line breaks are in `line_`
    std::uint32_t line_ = 1;
    std::size_t depth_ = 0;
    Privacy privacy_;
    Enclosing enclosing_;
    std::vector<const Expr*> links_;               // of the chains being written
    std::vector<const Expr*> opaques_;             // on this line
    std::vector<std::string_view> bare_builtins_;  // likewise
};

}  // namespace dynascope

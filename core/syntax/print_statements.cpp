// Statements, their indentation, and the marks that tie their lines to instructions.
#include <algorithm>

#include "syntax/writer.h"

namespace dynascope {
namespace {

constexpr std::size_t kDeepestIndent = 99;  // the tokenizer's limit, beside the outermost level

bool is_definition(const Stmt& stmt) {
    return stmt.kind == StmtKind::Function || stmt.kind == StmtKind::Class;
}

bool is_import(const Stmt& stmt) {
    return stmt.kind == StmtKind::Import || stmt.kind == StmtKind::ImportFrom;
}

bool all_are(Block block, StmtKind kind) {
    return std::ranges::all_of(block, [kind](const Stmt* stmt) { return stmt->kind == kind; });
}

std::string_view without_leading(std::string_view text, char byte) {
    return text.substr(std::min(text.find_first_not_of(byte), text.size()));
}

}  // namespace

Printed print(Block module, Version version, const MayBeBare& may_be_bare, std::size_t width) {
    return Writer(version, may_be_bare, width).run(module);
}

Printed Writer::run(Block module) {
    statements(module, Suite::Definition);
    return {.text = out_.take(), .marks = std::move(marks_)};
}

void Writer::statements(Block block, Suite suite) {
    const Stmt* previous = nullptr;
    bool docstring_place = suite == Suite::Definition;
    for (const Stmt* stmt : block) {
        if (previous != nullptr) separate(*previous, *stmt);
        if (docstring_place && stmt->kind == StmtKind::Expression &&
            is_constant(item(stmt->items, 0), ConstantKind::Str)) {
            statement({});  // `pass`, lest the string become a docstring
        }
        docstring_place = docstring_place && stmt->kind == StmtKind::Comment;
        statement(*stmt);
        previous = stmt;
    }
}

void Writer::separate(const Stmt& previous, const Stmt& next) {
    const bool outermost = depth_ == 0;
    if (is_definition(previous) || (is_definition(next) && previous.kind != StmtKind::Comment)) {
        out_.put(outermost ? "\n\n" : "\n");
    } else if (outermost &&
               (previous.kind == StmtKind::Docstring || (is_import(previous) && !is_import(next)))) {
        out_.put('\n');
    }
}

void Writer::indent() {
    out_.put(':');
    end_line();
    if (++depth_ > kDeepestIndent) out_.refuse("the source needs more than 100 levels of indentation");
}

void Writer::suite(Block block, Suite suite) {
    indent();
    statements(block, suite);
    if (all_are(block, StmtKind::Comment)) statement({});
    --depth_;
}

void Writer::otherwise(Block block) {
    if (all_are(block, StmtKind::Pass)) return;
    begin_line(kNoOffset, "else");
    suite(block);
}

void Writer::begin_line(std::uint32_t offset, std::string_view keyword) {
    if (offset != kNoOffset) {
        // Docstrings and verbatim text hold line breaks too, so they are counted here and not as written.
        const std::string_view fresh = out_.since(std::exchange(counted_, out_.size()));
        for (std::size_t at = fresh.find('\n'); at != std::string_view::npos; at = fresh.find('\n', at + 1)) {
            ++line_;
        }
        marks_.push_back({.offset = offset, .line = line_});
        out_.blame(offset);
    }
    out_.repeat(' ', depth_ * kIndentWidth);
    out_.put(keyword);
}

void Writer::end_line() {
    if (!opaques_.empty() || !bare_builtins_.empty()) explain_line();
    out_.put('\n');
}

void Writer::statement(const Stmt& stmt) {
    switch (stmt.kind) {
        case StmtKind::If: return conditional(stmt);
        case StmtKind::While:
            begin_line(stmt.offset, "while ");
            named(item(stmt.items, 0));
            suite(stmt.body);
            return otherwise(stmt.orelse);
        case StmtKind::For:
            begin_line(stmt.offset, stmt.op == 1 ? "async for " : "for ");
            listed(item(stmt.items, 1));
            prefixed(" in ", &item(stmt.items, 0));
            suite(stmt.body);
            return otherwise(stmt.orelse);
        case StmtKind::With: return with_statement(stmt);
        case StmtKind::Try: return try_statement(stmt);
        case StmtKind::Match: return match_statement(stmt);
        case StmtKind::Function:
        case StmtKind::Class: return definition(stmt);
        case StmtKind::Comment: return comment(stmt);
        default:
            begin_line(stmt.offset);
            simple_statement(stmt);
            return end_line();
    }
}

void Writer::simple_statement(const Stmt& stmt) {
    const Exprs items = stmt.items;
    const auto list_after = [&](std::string_view keyword) {
        out_.put(keyword);
        separated(items, ", ", [this](const Expr& each) { expression(each); });
    };
    switch (stmt.kind) {
        case StmtKind::Expression: return assigned(item(items, 0));
        case StmtKind::Docstring:
            if (!is_constant(item(items, 0), ConstantKind::Str)) out_.refuse("a docstring is not a string");
            if (write_docstring(out_, items[0]->constant->text, depth_ * kIndentWidth, version_)) return;
            return out_.put("  # Compiling this docstring changes its white space.");
        case StmtKind::Assign:
        case StmtKind::Augmented:
        case StmtKind::Annotated: return assignment(stmt);
        case StmtKind::Delete: return list_after("del ");
        case StmtKind::Return:
            if (optional_item(items, 0) == nullptr) return out_.put("return");
            out_.put("return ");
            return listed(*items[0]);
        case StmtKind::Raise:
            out_.put("raise");
            prefixed(" ", optional_item(items, 0));
            return prefixed(" from ", optional_item(items, 1));
        case StmtKind::Assert:
            prefixed("assert ", &item(items, 0));
            return prefixed(", ", optional_item(items, 1));
        case StmtKind::Pass: return out_.put("pass");
        case StmtKind::Break: return out_.put("break");
        case StmtKind::Continue: return out_.put("continue");
        case StmtKind::Global: return list_after("global ");
        case StmtKind::Nonlocal: return list_after("nonlocal ");
        case StmtKind::Import:
        case StmtKind::ImportFrom: return imports(stmt);
        case StmtKind::TypeAlias:
            out_.put("type ");
            identifier(stmt.text);
            type_parameters(stmt.type_parameters);
            return prefixed(" = ", &item(items, 0));
        default: out_.refuse("a clause stands outside its statement");
    }
}

void Writer::assignment(const Stmt& stmt) {
    const Expr& first = item(stmt.items, 0);
    if (stmt.kind == StmtKind::Assign) {
        constexpr std::size_t kRoomForValue = 24;
        separated(items_from(stmt.items, 1), " = ",
                  [this](const Expr& target) { listed(target, kRoomForValue); });
        out_.put(" = ");
        return assigned(first);
    }
    if (stmt.kind == StmtKind::Augmented) {
        expression(first);
        out_.put(' ');
        out_.put(symbol_of(static_cast<BinaryOp>(stmt.op)));
        out_.put("= ");
        return assigned(item(stmt.items, 1));
    }
    if (stmt.op == 1 && first.kind == ExprKind::Name) {
        parenthesized(first);
    } else {
        expression(first);
    }
    prefixed(": ", &item(stmt.items, 1));
    if (const Expr* value = optional_item(stmt.items, 2)) {
        out_.put(" = ");
        assigned(*value);
    }
}

void Writer::imports(const Stmt& stmt) {
    const bool from = stmt.kind == StmtKind::ImportFrom;
    if (stmt.op == 1) out_.put("lazy ");
    if (from) {
        const std::string_view module = without_leading(stmt.text, '.');
        out_.put("from ");
        out_.repeat('.', stmt.text.size() - module.size());
        if (!module.empty() || stmt.text.empty()) module_name(module);
        out_.put(' ');
    }
    out_.put("import ");
    separated(stmt.items, ", ", [&](const Expr& each) { alias(each, from); });
}

void Writer::alias(const Expr& expr, bool from) {
    if (from && expr.text == "*") return out_.put('*');
    if (from) {
        name(expr.text, true);  // The compiler's list of imported names holds them as they were written.
    } else {
        module_name(expr.text);
    }
    const Expr* bound = optional_item(expr.items, 0);
    if (bound != nullptr && expr.op != 1 && unmangled(bound->text) != unmangled(expr.text)) {
        prefixed(" as ", bound);
    }
}

void Writer::conditional(const Stmt& first) {
    const Stmt* arm = &first;
    for (std::string_view keyword = "if ";; keyword = "elif ") {
        begin_line(arm->offset, keyword);
        named(item(arm->items, 0));
        suite(arm->body);
        if (arm->orelse.size() != 1 || arm->orelse[0]->kind != StmtKind::If) break;
        arm = arm->orelse[0];
    }
    otherwise(arm->orelse);
}

void Writer::with_statement(const Stmt& stmt) {
    begin_line(stmt.offset, stmt.op == 1 ? "async with " : "with ");
    separated(stmt.items, ", ", [&](const Expr& each) {
        const Expr& manager = item(each.items, 0);
        const Expr* target = optional_item(each.items, 1);
        const bool tuple = manager.kind == ExprKind::Tuple || is_constant(manager, ConstantKind::Tuple);
        if (tuple && target == nullptr && stmt.items.size() == 1) {
            parenthesized(manager);  // or its items would be read as managers
        } else {
            expression(manager);
        }
        prefixed(" as ", target);
    });
    suite(stmt.body);
}

void Writer::try_statement(const Stmt& stmt) {
    if (stmt.clauses.empty() && !stmt.orelse.empty()) out_.refuse("a try statement has else without except");
    begin_line(stmt.offset, "try");
    suite(stmt.body);
    for (const Stmt* clause : stmt.clauses) {
        begin_line(clause->offset, stmt.op == 1 ? "except*" : "except");
        prefixed(" ", optional_item(clause->items, 0));
        prefixed(" as ", optional_item(clause->items, 1));
        suite(clause->body);
    }
    otherwise(stmt.orelse);
    if (stmt.finally.empty() && !stmt.clauses.empty()) return;
    begin_line(kNoOffset, "finally");
    suite(stmt.finally);
}

void Writer::match_statement(const Stmt& stmt) {
    if (stmt.clauses.empty()) out_.refuse("a match statement has no case");
    begin_line(stmt.offset, "match ");
    listed(item(stmt.items, 0));
    indent();
    for (const Stmt* clause : stmt.clauses) {
        begin_line(clause->offset, "case ");
        pattern(item(clause->items, 0));
        prefixed(" if ", optional_item(clause->items, 1));
        suite(clause->body);
    }
    --depth_;
}

void Writer::definition(const Stmt& stmt) {
    std::uint32_t offset = stmt.offset;
    for (std::size_t i = 0; i < stmt.decorators.size(); ++i) {
        begin_line(std::exchange(offset, kNoOffset), "@");
        expression(item(stmt.decorators, i));
        end_line();
    }
    if (stmt.kind == StmtKind::Function) {
        begin_line(offset, stmt.op == 1 ? "async def " : "def ");
        identifier(stmt.text);
        type_parameters(stmt.type_parameters);
        out_.open('(');
        const std::size_t start = out_.size();
        parameters(items_from(stmt.items, 1));
        wrap_parameters(start);
        out_.close(')');
        prefixed(" -> ", optional_item(stmt.items, 0));
        return suite(stmt.body, Suite::Definition);
    }
    const Privacy outer = privacy_;
    const std::string_view owner = without_leading(stmt.text, '_');
    begin_line(offset, "class ");
    identifier(stmt.text);
    if (!stmt.type_parameters.empty()) privacy_ = {.owner = owner, .only = stmt.type_parameters};
    type_parameters(stmt.type_parameters);
    if (!stmt.items.empty()) display('(', stmt.items, ')');
    privacy_ = {.owner = owner, .only = {}};
    suite(stmt.body, Suite::Definition);
    privacy_ = outer;
}

void Writer::type_parameters(Exprs items) {
    if (items.empty()) return;
    out_.open('[');
    separated(items, ", ", [this](const Expr& parameter) {
        out_.repeat('*', parameter.op);
        name(parameter.text, true);
        prefixed(": ", optional_item(parameter.items, 0));
        prefixed(" = ", optional_item(parameter.items, 1));
    });
    out_.close(']');
}

void Writer::comment(const Stmt& stmt) {
    std::string_view rest = stmt.text;
    std::uint32_t offset = stmt.offset;
    while (!rest.empty()) {
        const std::string_view line = rest.substr(0, rest.find('\n'));
        rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        begin_line(std::exchange(offset, kNoOffset), line.empty() ? "#" : "# ");
        write_comment_text(out_, line);
        end_line();
    }
}

}  // namespace dynascope

// F-strings and t-strings, and the choice of quotes for what stands in their fields.
//
// Before 3.12 a field holds no backslash, no quote that would end an enclosing string, and a line break only
// within triple quotes. There each kind of quote is tried in turn, and the text is checked afterwards.
#include <algorithm>
#include <array>

#include "bytecode/versions.h"
#include "syntax/writer.h"

namespace dynascope {
namespace {

constexpr Version kFreeFields = 12;
constexpr int kDeepestFStrings = 149;  // the tokenizer's limit
constexpr std::array<std::string_view, 4> kQuotes{"\"", "'", R"(""")", "'''"};
constexpr unsigned kShortQuotes = 0b11;
constexpr std::array<std::string_view, 4> kConversions{"", "!s", "!r", "!a"};

unsigned bit_of(const Escaping& how) { return 1U << ((how.triple ? 2U : 0U) + (how.quote == '"' ? 0U : 1U)); }

char other_quote(char quote) { return quote == '"' ? '\'' : '"'; }

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool fits_old_field(std::string_view text, unsigned enclosing) {
    if (holds(text, "\\") || ((enclosing & kShortQuotes) != 0 && holds(text, "\n"))) return false;
    for (std::size_t kind = 0; kind < kQuotes.size(); ++kind) {
        if ((enclosing & (1U << kind)) != 0 && holds(text, kQuotes[kind])) return false;
    }
    return true;
}

// The four kinds of quote, best first.
std::array<Escaping, 4> candidates(char preferred, bool in_old_field) {
    std::array<Escaping, 4> all{};
    for (std::size_t i = 0; i < all.size(); ++i) {
        const bool triple = i >= 2;
        all[i] = {.quote = i % 2 == 0 ? preferred : other_quote(preferred),
                  .triple = triple,
                  .raw_newlines = triple && in_old_field,
                  .sparing = in_old_field};
    }
    return all;
}

bool is_free(const Escaping& how, unsigned enclosing) {
    return (enclosing & (bit_of(how) | bit_of({.quote = how.quote}))) == 0;
}

char quote_for_parts(Exprs parts, char preferred) {
    const auto any_holds = [parts](char quote) {
        return std::ranges::any_of(parts, [quote](const Expr* part) {
            return is_constant(*part, ConstantKind::Str) && holds(part->constant->text, {&quote, 1});
        });
    };
    return any_holds(preferred) && !any_holds(other_quote(preferred)) ? other_quote(preferred) : preferred;
}

// The colon of a lambda would start the format.
bool ends_in_lambda(const Expr* expr) {
    while (expr != nullptr && expr->kind == ExprKind::IfElse) expr = optional_item(expr->items, 2);
    return expr != nullptr && expr->kind == ExprKind::Lambda;
}

Exprs format_of(const Expr& field) {
    const Exprs format = items_from(field.items, 1);
    if (format.empty() || format.front() == nullptr) return {};
    return format.front()->kind == ExprKind::FString ? format.front()->items : format;
}

}  // namespace

void Writer::string(std::string_view text, bool bytes) {
    const char preferred = quote_for(text, other_quote(enclosing_.depth == 0 ? '\'' : enclosing_.innermost));
    if (enclosing_.depth > 0 && version_ < kFreeFields) {
        const std::size_t start = out_.size();
        for (Escaping how : candidates(preferred, true)) {
            how.bytes = bytes;
            write_quoted(out_, text, how);
            if (fits_old_field(out_.since(start), enclosing_.quotes)) return;
            out_.truncate(start);
        }
        return out_.put('\\');  // fails the enclosing string's check
    }
    write_quoted(out_, text, {.quote = preferred, .bytes = bytes});
}

void Writer::formatted(char prefix, Exprs parts) {
    if (prefix == 't' && !python::has_template_strings(version_)) out_.refuse("a t-string needs Python 3.14");
    if (enclosing_.depth >= kDeepestFStrings) out_.refuse("f-strings are nested too deeply");
    const bool nested = enclosing_.depth > 0;
    const char preferred = quote_for_parts(parts, nested ? other_quote(enclosing_.innermost) : '"');
    if (version_ >= kFreeFields) {
        try_formatted(prefix, parts, {.quote = preferred});
        return;
    }
    for (const Escaping& how : candidates(preferred, nested)) {
        if (is_free(how, enclosing_.quotes) && try_formatted(prefix, parts, how)) return;
    }
    if (nested) return out_.put('\\');
    joined(parts);
}

bool Writer::try_formatted(char prefix, Exprs parts, Escaping how) {
    const std::size_t start = out_.size();
    const Enclosing outer = enclosing_;
    enclosing_ = {.quotes = outer.quotes | bit_of(how), .innermost = how.quote, .depth = outer.depth + 1};
    how.double_braces = true;
    out_.put(prefix);
    out_.repeat(how.quote, how.triple ? 3 : 1);
    bool fits = formatted_parts(prefix, parts, how, 0);
    out_.repeat(how.quote, how.triple ? 3 : 1);
    enclosing_ = outer;
    if (version_ < kFreeFields && outer.depth > 0)
        fits = fits && fits_old_field(out_.since(start), outer.quotes);
    if (!fits) out_.truncate(start);
    return fits;
}

// `formats` counts the formats around these parts.
bool Writer::formatted_parts(char prefix, Exprs parts, const Escaping& how, int formats) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
        const Expr& part = item(parts, i);
        if (!is_constant(part, ConstantKind::Str)) {
            if (!field(prefix, part, how, formats)) return false;
            continue;
        }
        // A quote just before a field cannot join the closing ones.
        std::string_view text = part.constant->text;
        const bool before_field = i + 1 < parts.size() && item(parts, i + 1).kind == ExprKind::Field;
        const bool loose = how.triple && before_field && text.size() > 1 && text.back() == how.quote &&
                           text[text.size() - 2] != how.quote;
        write_escaped(out_, text.substr(0, text.size() - (loose ? 1 : 0)), how);
        if (loose) out_.put(how.quote);
    }
    return true;
}

bool Writer::field(char prefix, const Expr& expr, const Escaping& how, int formats) {
    const bool is_field = expr.kind == ExprKind::Field;
    const Expr& value = is_field ? item(expr.items, 0) : expr;
    const Exprs format = is_field ? format_of(expr) : Exprs{};
    const bool too_deep =
        formats == (version_ < kFreeFields ? 1 : 2) &&
        !std::ranges::all_of(format, [](const Expr* part) { return is_constant(*part, ConstantKind::Str); });
    out_.open('{');
    const std::size_t start = out_.size();
    if (too_deep) {
        Expr copy = expr;
        Expr* only = &copy;
        formatted('f', {&only, 1});
    } else if (prefix == 't' && is_field && !expr.text.empty()) {
        if (holds(expr.text, {"\0", 1}) || holds(expr.text, "\r")) {
            out_.refuse("a t-string's field holds a character that source cannot");
        }
        out_.put(expr.text);
    } else if (ends_in_lambda(&value) || value.kind == ExprKind::Verbatim) {
        parenthesized(value);
    } else {
        expression(value);
        if (out_.since(start).starts_with('{')) {
            out_.insert(start, ' ');
            out_.put(' ');
        }
    }
    bool fits = version_ >= kFreeFields || fits_old_field(out_.since(start), enclosing_.quotes);
    if (fits && is_field && !too_deep) {
        out_.put(kConversions[expr.op % kConversions.size()]);
        if (optional_item(expr.items, 1) != nullptr) out_.put(':');
        Escaping in_format = how;
        in_format.escape_braces = true;
        fits = formatted_parts('f', format, in_format, formats + 1);
    }
    out_.close('}');
    return fits;
}

// The same value and the same order of evaluation, for an f-string that old versions cannot spell.
void Writer::joined(Exprs parts) {
    const auto write_part = [this](const Expr& part) {
        if (is_constant(part, ConstantKind::Str)) return expression(part);
        const bool is_field = part.kind == ExprKind::Field;
        const Exprs format = is_field ? format_of(part) : Exprs{};
        out_.put("\"{");
        if (is_field) out_.put(kConversions[part.op % kConversions.size()]);
        out_.put(format.empty() ? "}\".format" : ":{}}\".format");
        out_.open('(');
        expression(is_field ? item(part.items, 0) : part);
        if (!format.empty()) prefixed(", ", part.items[1]);
        out_.close(')');
    };
    if (parts.size() == 1) return write_part(item(parts, 0));
    out_.put("\"\".join");
    out_.open('(');
    out_.open('[');
    separated(parts, ", ", write_part);
    out_.close(']');
    out_.close(')');
}

}  // namespace dynascope

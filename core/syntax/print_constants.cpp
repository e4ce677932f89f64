// Constants: as literals where they have one, and as comments where they do not.
#include <algorithm>

#include "syntax/numbers.h"
#include "syntax/writer.h"

namespace dynascope {
namespace {

// Tuples may share their items, so a small file can hold a constant whose text has no end in sight.
constexpr std::size_t kMostLiteralItems = 4'000'000;
constexpr int kDeepestLiteral = Output::kMostBrackets;
constexpr std::size_t kLongestDescription = 200;

bool has_literal(const Constant& constant, int depth, std::size_t& budget) {
    switch (constant.kind) {
        case ConstantKind::Code:
        case ConstantKind::Opaque: return false;
        case ConstantKind::Float:
        case ConstantKind::Complex: return has_spelling(constant.real) && has_spelling(constant.imaginary);
        default: break;
    }
    if (depth > kDeepestLiteral || constant.items.size() > budget) return false;
    budget -= constant.items.size();
    return std::ranges::all_of(constant.items,
                               [&](const Constant* item) { return has_literal(*item, depth + 1, budget); });
}

// Addresses are left out, so that the same program gives the same text.
void write_repr(Output& out, std::string_view text) {
    constexpr std::string_view kAddress = " at 0x";
    for (std::size_t at = text.find(kAddress); at != std::string_view::npos; at = text.find(kAddress)) {
        out.put(text.substr(0, at));
        const std::size_t end = text.find_first_not_of("0123456789abcdefABCDEF", at + kAddress.size());
        text.remove_prefix(std::min(end, text.size()));
    }
    out.put(text);
}

void describe(Output& out, const Constant& constant, Version version) {
    const std::string_view text = constant.text.substr(0, kLongestDescription + 1);
    switch (constant.kind) {
        case ConstantKind::None: return out.put("None");
        case ConstantKind::True: return out.put("True");
        case ConstantKind::False: return out.put("False");
        case ConstantKind::Ellipsis: return out.put("...");
        case ConstantKind::Opaque: return write_repr(out, constant.text);
        case ConstantKind::Code:
            out.put("<code object ");
            out.put(constant.code->name);
            return out.put('>');
        case ConstantKind::Bytes: return write_quoted(out, text, {.bytes = true});
        case ConstantKind::Str:
            out.put('"');
            out.put(text);
            return out.put('"');
        case ConstantKind::Slice: out.put("slice"); break;
        case ConstantKind::FrozenSet: out.put("frozenset"); break;
        case ConstantKind::Tuple: break;
        default: return write_number(out, constant, version);
    }
    out.put('(');
    for (std::size_t i = 0; i < constant.items.size() && out.size() <= kLongestDescription; ++i) {
        if (i > 0) out.put(", ");
        describe(out, *constant.items[i], version);
    }
    out.put(constant.items.size() == 1 ? ",)" : ")");
}

}  // namespace

bool has_literal(const Constant& constant) {
    std::size_t budget = kMostLiteralItems;
    return has_literal(constant, 0, budget);
}

Precedence Writer::precedence(const Constant& constant) const {
    switch (constant.kind) {
        case ConstantKind::Int:
        case ConstantKind::BigInt:
        case ConstantKind::Float:
        case ConstantKind::Complex: break;
        default: return Precedence::Atom;
    }
    switch (shape_of(constant, version_)) {
        case NumberShape::Negated: return Precedence::Unary;
        case NumberShape::Sum: return Precedence::Sum;
        case NumberShape::Product: return Precedence::Product;
        default: return Precedence::Atom;
    }
}

void Writer::literal(const Constant& constant) {
    switch (constant.kind) {
        case ConstantKind::None: return out_.put("None");
        case ConstantKind::True: return out_.put("True");
        case ConstantKind::False: return out_.put("False");
        case ConstantKind::Ellipsis: return out_.put("...");
        case ConstantKind::Str: return string(constant.text, false);
        case ConstantKind::Bytes: return string(constant.text, true);
        case ConstantKind::Code:
        case ConstantKind::Opaque: out_.refuse("a constant has no literal");
        case ConstantKind::Slice: builtin("slice"); break;
        case ConstantKind::FrozenSet: builtin("frozenset"); break;
        case ConstantKind::Tuple: break;
        default: return write_number(out_, constant, version_);
    }
    const bool braces = constant.kind == ConstantKind::FrozenSet && !constant.items.empty();
    out_.open('(');
    if (braces) out_.open('{');
    literals(constant);
    if (braces) out_.close('}');
    out_.close(')');
}

void Writer::literals(const Constant& constant) {
    separated(constant.items, ", ", [this](const Constant& each) { literal(each); });
    if (constant.kind == ConstantKind::Tuple && constant.items.size() == 1) out_.put(',');
}

void Writer::constant_index(const Constant& constant) {
    if (constant.kind != ConstantKind::Slice || constant.items.size() != 3) return literal(constant);
    const bool stepped = constant.items.back()->kind != ConstantKind::None;
    separated(constant.items.first(stepped ? 3 : 2), ":", [this](const Constant& bound) {
        if (bound.kind != ConstantKind::None) literal(bound);
    });
}

void Writer::builtin(std::string_view name) {
    if (may_be_bare_(name)) {
        if (std::ranges::count(bare_builtins_, name) == 0) bare_builtins_.push_back(name);
        return out_.put(name);
    }
    out_.open('(');
    out_.put("lambda: 0");
    out_.close(')');
    out_.put(".__builtins__");
    out_.open('[');
    string(name, false);
    out_.close(']');
}

void Writer::opaque(const Expr& expr) {
    constexpr std::size_t kMostOnALine = 16;
    if (would_mangle(expr.text.substr(0, expr.text.find('[')))) {
        out_.refuse("a constant without a literal cannot be written in a class");
    }
    out_.put(expr.text);
    const auto same = [&expr](const Expr* other) { return other->text == expr.text; };
    if (expr.constant != nullptr && opaques_.size() < kMostOnALine && std::ranges::none_of(opaques_, same)) {
        opaques_.push_back(&expr);
    }
}

void Writer::explain_line() {
    Output all;
    for (const Expr* expr : opaques_) {
        Output one;
        describe(one, *expr->constant, version_);
        if (all.size() > 0) all.put("; ");
        all.put(expr->text);
        all.put(" is ");
        all.put(one.since(0).substr(0, kLongestDescription));
        if (one.size() > kLongestDescription) all.put("...");
    }
    if (!bare_builtins_.empty()) all.put(all.size() > 0 ? "; builtin" : "builtin");
    for (std::string_view separator = " "; const std::string_view name : bare_builtins_) {
        all.put(std::exchange(separator, ", "));
        all.put(name);
    }
    opaques_.clear();
    bare_builtins_.clear();
    out_.put("  # ");
    write_comment_text(out_, all.since(0));
}

}  // namespace dynascope

// Identifiers, and the undoing of private name mangling.
#include <algorithm>
#include <array>
#include <string>

#include "syntax/unicode.h"
#include "syntax/writer.h"

namespace dynascope {
namespace {

constexpr std::array<std::string_view, 35> kKeywords{
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
constexpr std::size_t kLongestKeyword = 8;

// For each first byte, a bit for each length of keyword. This spares most names the search.
constexpr std::array<std::uint16_t, 256> kKeywordLengths = [] {
    std::array<std::uint16_t, 256> table{};
    for (const std::string_view keyword : kKeywords) {
        table[static_cast<unsigned char>(keyword.front())] |=
            static_cast<std::uint16_t>(1U << keyword.size());
    }
    return table;
}();

constexpr std::array<bool, 256> kAsciiWord = [] {
    std::array<bool, 256> table{};
    for (std::size_t c = 0; c < table.size(); ++c) {
        table[c] = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
    }
    return table;
}();

bool is_private(std::string_view text) { return text.starts_with("__") && !text.ends_with("__"); }

std::string shown(std::string_view text) {
    constexpr std::size_t kLongest = 80;
    Output out;
    write_comment_text(out, text.substr(0, kLongest));
    return "'" + out.take() + "'";
}

}  // namespace

bool is_identifier(std::string_view name) {
    if (name.empty()) return false;
    for (const char byte : name) {
        if (!kAsciiWord[static_cast<unsigned char>(byte)]) return is_normal_word(name);
    }
    const auto first = static_cast<unsigned char>(name.front());
    if (first <= '9') return false;
    if (name.size() > kLongestKeyword || (kKeywordLengths[first] & (1U << name.size())) == 0) return true;
    return std::ranges::none_of(kKeywords, [name](std::string_view keyword) {
        return keyword.front() == name.front() && keyword == name;
    });
}

void Writer::identifier(std::string_view text) {
    if (!is_identifier(text)) out_.refuse("the name " + shown(text) + " is not an identifier");
    out_.put(text);
}

bool Writer::would_mangle(std::string_view text) const {
    if (privacy_.owner.empty() || !is_private(text)) return false;
    return privacy_.only.empty() || std::ranges::any_of(privacy_.only, [text](const Expr* parameter) {
               return parameter->text.ends_with(text);
           });
}

std::string_view Writer::unmangled(std::string_view text) const {
    const std::string_view owner = privacy_.owner;
    if (owner.empty() || !text.starts_with('_') || !text.substr(1).starts_with(owner)) return text;
    const std::string_view rest = text.substr(1 + owner.size());
    return would_mangle(rest) ? rest : text;
}

void Writer::name(std::string_view text, bool may_be_mangled) {
    if (privacy_.owner.empty()) return identifier(text);
    if (!may_be_mangled && would_mangle(text)) {
        out_.refuse("the name " + shown(text) + " cannot be written in a class, which would mangle it");
    }
    identifier(unmangled(text));
}

void Writer::name(const Expr& expr, bool may_be_mangled) {
    // Mangling only concerns names that start with an underscore.
    if (expr.has_identifier && (expr.text.front() != '_' || privacy_.owner.empty()))
        return out_.put(expr.text);
    name(expr.text, may_be_mangled);
}

// The compiler leaves a name with dots alone.
void Writer::module_name(std::string_view text) {
    if (text.find('.') == std::string_view::npos) return name(text);
    for (std::size_t dot = text.find('.'); dot != std::string_view::npos; dot = text.find('.')) {
        identifier(text.substr(0, dot));
        out_.put('.');
        text.remove_prefix(dot + 1);
    }
    identifier(text);
}

}  // namespace dynascope

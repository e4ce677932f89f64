#include "syntax/strings.h"

#include <algorithm>
#include <array>

#include "bytecode/versions.h"
#include "syntax/unicode.h"

namespace dynascope {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// Bytes that stand for themselves in every kind of string.
constexpr std::array<bool, 256> kOrdinary = [] {
    std::array<bool, 256> table{};
    for (std::size_t byte = ' '; byte <= '~'; ++byte) table[byte] = true;
    for (const char special : std::string_view("\\\"'{}")) table[static_cast<unsigned char>(special)] = false;
    return table;
}();

std::size_t ordinary_prefix(std::string_view text) {
    const auto is_ordinary = [&](std::size_t at) -> unsigned {
        return kOrdinary[static_cast<unsigned char>(text[at])];
    };
    std::size_t size = 0;
    // Docstrings are long, so four bytes share a branch.
    while (size + 4 <= text.size() &&
           (is_ordinary(size) & is_ordinary(size + 1) & is_ordinary(size + 2) & is_ordinary(size + 3)) != 0)
        size += 4;
    while (size < text.size() && is_ordinary(size) != 0) ++size;
    return size;
}

void write_escape(Output& out, char32_t character) {
    switch (character) {
        case '\n': return out.put("\\n");
        case '\r': return out.put("\\r");
        case '\t': return out.put("\\t");
        case '\\': return out.put("\\\\");
        case '"': return out.put("\\\"");
        case '\'': return out.put("\\'");
        default: break;
    }
    unsigned digits = 8;
    if (character <= 0xFF) {
        out.put("\\x");
        digits = 2;
    } else if (character <= 0xFFFF) {
        out.put("\\u");
        digits = 4;
    } else {
        out.put("\\U");
    }
    while (digits-- > 0) out.put(std::string_view("0123456789abcdef")[(character >> (4 * digits)) & 15U]);
}

// Invisible, but unable to break a line or to reorder what a reader sees.
bool is_harmless(char32_t character) {
    if (character < 0xA0) return character == '\t';
    const bool layout = character == 0x61C || character == 0x200E || character == 0x200F ||
                        (character >= 0x2028 && character <= 0x202E) ||
                        (character >= 0x2066 && character <= 0x2069);
    return !layout && !is_surrogate(character);
}

bool needs_escape(char32_t character, std::string_view rest, const Escaping& how) {
    switch (character) {
        case '\\': return true;
        case '\n': return !how.raw_newlines;
        case '{':
        case '}': return how.escape_braces;
        case '"':
        case '\'':
            if (character != static_cast<char32_t>(how.quote)) return false;
            return !how.triple || rest.empty() ||
                   (rest.size() > 1 && rest[0] == how.quote && rest[1] == how.quote);
        default:
            if (how.bytes && character != '\t') return true;
            return !is_visible(character) && !(how.sparing && is_harmless(character));
    }
}

// The indentation that 3.13 and later strip from the lines after the first; kNone if all are blank.
std::size_t margin_of(std::string_view text) {
    std::size_t margin = kNone;
    for (std::size_t end = text.find('\n'); end != kNone; end = text.find('\n')) {
        text.remove_prefix(end + 1);
        const std::size_t spaces = text.find_first_not_of(' ');
        if (spaces != kNone && text[spaces] != '\n') margin = std::min(margin, spaces);
    }
    return margin;
}

bool has_surrogate(std::string_view text) {
    if (text.find('\xED') == kNone) return false;
    while (!text.empty()) {
        if (is_surrogate(take_character(text))) return true;
    }
    return false;
}

}  // namespace

char quote_for(std::string_view text, char preferred) {
    const char other = preferred == '"' ? '\'' : '"';
    return text.find(preferred) != kNone && text.find(other) == kNone ? other : preferred;
}

void write_escaped(Output& out, std::string_view text, const Escaping& how) {
    while (!text.empty()) {
        const std::size_t ordinary = ordinary_prefix(text);
        out.put(text.substr(0, ordinary));
        text.remove_prefix(ordinary);
        if (text.empty()) return;

        const std::string_view before = text;
        char32_t character = static_cast<unsigned char>(text.front());
        if (how.bytes) {
            text.remove_prefix(1);
        } else {
            character = take_character(text);
        }
        if (character == kNotUtf8) out.refuse("a string is not valid UTF-8");
        if (needs_escape(character, text, how)) {
            write_escape(out, character);
            continue;
        }
        out.put(before.substr(0, before.size() - text.size()));
        if (how.double_braces && (character == '{' || character == '}')) out.put(before.front());
    }
}

void write_quoted(Output& out, std::string_view text, const Escaping& how) {
    if (how.bytes) out.put('b');
    out.repeat(how.quote, how.triple ? 3 : 1);
    write_escaped(out, text, how);
    out.repeat(how.quote, how.triple ? 3 : 1);
}

bool write_docstring(Output& out, std::string_view text, std::size_t indent, Version version) {
    const Escaping how{.triple = true, .raw_newlines = true};
    if (!python::strips_docstring_indents(version)) {
        write_quoted(out, text, how);
        return true;
    }
    if (has_surrogate(text)) out.refuse("a docstring holds a surrogate, which the compiler refuses");

    const std::size_t margin = margin_of(text);
    if (margin == kNone) indent = 0;  // With no text to measure it by, the compiler would keep it.
    const bool exact = (margin == 0 || margin == kNone) && !text.starts_with(' ') && text.find('\t') == kNone;

    out.put(R"(""")");
    for (std::size_t end = text.find('\n'); end != kNone; end = text.find('\n')) {
        write_escaped(out, text.substr(0, end + 1), how);
        text.remove_prefix(end + 1);
        if (!text.starts_with('\n')) out.repeat(' ', indent);
    }
    write_escaped(out, text, how);
    out.put(R"(""")");
    return exact;
}

void write_comment_text(Output& out, std::string_view text) {
    const std::size_t start = out.size();
    while (!text.empty()) {
        const std::string_view before = text;
        const char32_t character = take_character(text);
        if ((character == ':' || character == '=') && out.since(start).ends_with("coding")) out.put(' ');
        if ((character >= ' ' && character <= '~') || is_visible(character)) {
            out.put(before.substr(0, before.size() - text.size()));
        } else {
            write_escape(out, character == kNotUtf8 ? static_cast<unsigned char>(before.front()) : character);
        }
    }
}

}  // namespace dynascope

// Small steps through text, shared by the parsers of a trace.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace dynascope::trace {

inline constexpr std::size_t kNowhere = std::string_view::npos;

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Bytes past ASCII count, since Python's names may hold any letter.
inline bool is_name_part(char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
}

inline std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    return text.substr(0, text.find_last_not_of(" \r") + 1);
}

inline bool skip(std::string_view& text, std::string_view prefix) {
    if (!text.starts_with(prefix)) return false;
    text.remove_prefix(prefix.size());
    return true;
}

// Removes the text up to the first `end`, and `end` too, and returns the former. All of it if there is none.
inline std::string_view take_until(std::string_view& text, std::string_view end) {
    const std::string_view taken = text.substr(0, text.find(end));
    text.remove_prefix(std::min(taken.size() + end.size(), text.size()));
    return taken;
}

template <class Predicate>
std::string_view take_while(std::string_view& text, Predicate belongs) {
    const std::string_view taken = text.substr(0, std::ranges::find_if_not(text, belongs) - text.begin());
    text.remove_prefix(taken.size());
    return taken;
}

// 0 for text that is no number, or too large a one.
inline std::uint32_t number_in(std::string_view digits) {
    std::uint32_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return number;
}

// The position after the Python string that opens at `start`; the end of the text if it is never closed.
inline std::size_t end_of_string(std::string_view text, std::size_t start) {
    for (std::size_t at = start + 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
        if (text[at] == text[start]) return at + 1;
    }
    return text.size();
}

// The first place outside strings and brackets at which `matches(rest)` holds, or `kNowhere`.
template <class Predicate>
std::size_t find_outermost(std::string_view text, Predicate matches) {
    std::size_t depth = 0;
    for (std::size_t at = 0; at < text.size();) {
        const char c = text[at];
        if (depth == 0 && matches(text.substr(at))) return at;
        if (c == '(' || c == '[' || c == '{') ++depth;
        if ((c == ')' || c == ']' || c == '}') && depth > 0) --depth;
        at = c == '\'' || c == '"' ? end_of_string(text, at) : at + 1;
    }
    return kNowhere;
}

// Like `take_until`, for an `end` that stands outside strings and brackets.
inline std::string_view take_outermost(std::string_view& text, std::string_view end) {
    const auto is_end = [&](std::string_view rest) { return rest[0] == end[0] && rest.starts_with(end); };
    const std::string_view taken = text.substr(0, find_outermost(text, is_end));
    text.remove_prefix(std::min(taken.size() + end.size(), text.size()));
    return taken;
}

// A line of Python without its comment.
inline std::string_view before_comment(std::string_view line) {
    if (line.find('#') == kNowhere) return line;
    std::size_t at = 0;
    while (at < line.size() && line[at] != '#') {
        at = line[at] == '\'' || line[at] == '"' ? end_of_string(line, at) : at + 1;
    }
    return line.substr(0, at);
}

}  // namespace dynascope::trace

// A syntax tree to source text, one statement to a line.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "syntax/tree.h"

namespace dynascope {

struct LineMark {
    std::uint32_t offset = 0;
    std::uint32_t line = 0;  // from 1
};

struct Printed {
    std::string text;
    std::vector<LineMark> marks;  // one for each statement that has an offset, in the order printed
};

// Whether a builtin may go by its bare name, with a comment that says what is meant. Otherwise it is spelled
// so that no binding of that name can change it.
using MayBeBare = std::function<bool(std::string_view name)>;

// The text parses on `version`. Throws BytecodeError for a tree that has no such text.
// With a `width`, a statement that would be wider takes several lines.
Printed print(Block module, Version version, const MayBeBare& may_be_bare, std::size_t width = 0);

// Whether some expression without side effects has exactly this value.
bool has_literal(const Constant& constant);

// Whether source can spell this name as it is: an identifier in normal form, and no keyword.
bool is_identifier(std::string_view name);

}  // namespace dynascope

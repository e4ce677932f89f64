// Proves that the text of a frame that Dynamo rewrote does what its bytecode does.
//
// Both run symbolically and in step. They must have the same effects, with the same operands, in the same
// order, on every path. docs/decompiler.md lists what is assumed, and assumptions.cpp holds it.
#pragma once

#include <optional>
#include <string>

#include "bytecode/code.h"
#include "dynamo/facts.h"
#include "verify/paths.h"

namespace dynascope {

// For each of the facts' spellings that is more than a dotted name, a function that returns it.
using CompiledSpellings = std::map<std::string, const Code*, std::less<>>;

// `text` is what the frame's text compiles to. Gives nothing if it is proven, and otherwise the reason.
std::optional<Difference> prove(const Code& original, const Code& text, const Facts& facts = {},
                                const CompiledSpellings& spellings = {});

}  // namespace dynascope

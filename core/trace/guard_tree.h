// Reads the tree of guards that Dynamo prints for a cache entry.
#pragma once

#include <string_view>
#include <vector>

namespace dynascope::trace {

// Views into the text that was parsed.
struct PrintedGuard {
    std::string_view kind;     // Such as TENSOR_MATCH; SHAPE_ENV for a condition that is checked last.
    std::string_view subject;  // The source of the manager that holds it; empty at the root.
    std::string_view code;
    std::string_view comment;  // From its `#` on.
};

// In the order of checking. A guard that relates several objects hangs under each, and is listed once.
std::vector<PrintedGuard> parse_guard_tree(std::string_view text);

}  // namespace dynascope::trace

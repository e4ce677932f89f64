#include "trace/guard_tree.h"

#include <unordered_set>

#include "trace/scanning.h"

namespace dynascope::trace {

std::vector<PrintedGuard> parse_guard_tree(std::string_view text) {
    std::vector<PrintedGuard> guards;
    std::vector<std::string_view> sources;  // Of the managers above the present line, by depth.
    std::unordered_set<std::string_view> seen;
    while (!text.empty()) {
        std::string_view line = take_until(text, "\n");
        std::size_t depth = 0;
        while (skip(line, "| ")) ++depth;
        if (!skip(line, "+- ")) continue;
        const std::string_view kind = take_while(line, is_name_part);
        if (kind.ends_with("Manager")) {
            take_until(line, "source=");
            sources.resize(depth);
            sources.push_back(take_until(line, ", accessed_by="));
        } else if (skip(line, ": ")) {
            std::string_view code = before_comment(line);
            const std::string_view comment = line.substr(code.size());
            code = trimmed(take_until(code, " (HINT: "));
            const std::string_view subject = depth > 0 && depth <= sources.size() ? sources[depth - 1] : "";
            if (seen.insert(code).second)
                guards.push_back({depth == 0 ? "SHAPE_ENV" : kind, subject, code, comment});
        }
    }
    return guards;
}

}  // namespace dynascope::trace

// Reads an FX graph back from the Python that `GraphModule.print_readable` makes of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dynascope::trace {

// What a `# File: path:line in function, code: text` comment says.
struct SourceComment {
    std::string_view file;
    std::uint32_t line = 0;
    std::string_view function;
    std::string_view code;
};

struct PrintedNode {
    std::string_view name;
    std::string_view op;  // FX's: placeholder, get_attr, call_function, call_method, call_module or output.
    std::string target;
    std::vector<std::string_view> inputs;
    std::string arguments;               // With % for each of `inputs` in turn.
    std::string_view annotation;         // Without its quotes, such as f32[4, 8][8, 1]cpu.
    std::optional<std::size_t> comment;  // An index into the graph's `comments`.
    std::uint32_t line = 0;              // In the text, from 1.
    std::string_view subgraph;           // The class that holds it, unless that is the outermost.
};

// It holds views into the text that was parsed.
struct PrintedGraph {
    std::vector<PrintedNode> nodes;
    std::vector<SourceComment> comments;
};

// Lines that are no node's are passed over, so any text gives a graph, if only an empty one.
PrintedGraph parse_graph(std::string_view text);

}  // namespace dynascope::trace

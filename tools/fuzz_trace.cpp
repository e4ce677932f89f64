// The libFuzzer target for TORCH_TRACE logs: any bytes, through the framer and the parsers of payloads.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <tuple>
#include <vector>

#include "trace/framer.h"
#include "trace/graph_text.h"
#include "trace/guard_tree.h"

namespace {

using dynascope::trace::Record;

constexpr std::size_t kLargest = 2000;  // Low, so that short inputs pass the limit too.

std::vector<Record> frame(std::string_view log, std::size_t step) {
    dynascope::trace::Framer framer({}, kLargest);
    std::vector<Record> records;
    for (std::size_t at = 0; at < log.size(); at += step) {
        for (Record& record : framer.feed(log.substr(at, step))) records.push_back(std::move(record));
    }
    for (Record& record : framer.finish()) records.push_back(std::move(record));
    return records;
}

bool is_same(const Record& a, const Record& b) {
    return std::tie(a.line, a.header, a.payload, a.damage) == std::tie(b.line, b.header, b.payload, b.damage);
}

void parse(std::string_view text) {
    const dynascope::trace::PrintedGraph graph = dynascope::trace::parse_graph(text);
    for (const dynascope::trace::PrintedNode& node : graph.nodes) {
        if (node.comment && *node.comment >= graph.comments.size()) std::abort();
    }
    dynascope::trace::parse_guard_tree(text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const std::string_view log(reinterpret_cast<const char*>(data), size);
    const std::vector<Record> records = frame(log, size + 1);
    // How the bytes arrive must not matter.
    if (!std::ranges::equal(records, frame(log, size % 13 + 1), is_same)) std::abort();
    for (const Record& record : records) parse(record.payload);
    parse(log);
    return 0;
}

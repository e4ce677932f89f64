// What the tests that a `case` compiles to demand of its subject.
#pragma once

#include <optional>
#include <vector>

#include "lift/unit.h"

namespace dynascope {

// A subject, or a part of one, and what the tests so far demand of it.
struct Part {
    ExprKind kind = ExprKind::MatchAs;  // the wildcard, until a test says more
    Expr* value = nullptr;              // the literal or the class
    std::vector<int> items;             // parts, or the alternatives of an or-pattern
    std::vector<Expr*> labels;          // a mapping's keys, or a class's keywords
    std::vector<NodeId> captures;
    std::vector<int> siblings;  // the parts that other alternatives capture under the same name
    int star = -1;              // the index of `*rest`, or the part of `**rest`
    std::int64_t length = 0;
    bool is_exact = false;
};

struct CaseTests {
    NodeId start = kNoNode;
    std::vector<Part> parts;  // the subject first
    Edge success;
    Edge failure;  // leads nowhere if the pattern cannot fail
    bool keeps_subject = false;
};

// Nothing unless a whole pattern starts at the node.
std::optional<CaseTests> read_case(Unit& unit, const Graph& graph, NodeId start);

Expr* spell_pattern(Unit& unit, const Graph& graph, const CaseTests& tests);

}  // namespace dynascope

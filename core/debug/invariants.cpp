#include "debug/invariants.h"

#include <unordered_set>

#include "debug/enum_name.h"
#include "flow/stack_effect.h"

namespace dynascope {
namespace {

using Fault = std::optional<std::string>;

bool is_node(const Graph& graph, NodeId id) { return id >= 0 && id < graph.size(); }

bool is_region_or_none(const Graph& graph, RegionId id) {
    return id >= kNoRegion && id < std::ssize(graph.regions);
}

bool opens_construct(const Node& node) { return node.op == Op::Arm || node.op == Op::Comprehension; }

Fault at_node(NodeId id, std::string_view what) { return 'n' + std::to_string(id) + ' ' + std::string(what); }

Fault check_regions(const Graph& graph) {
    for (RegionId id = 0; id < std::ssize(graph.regions); ++id) {
        const Region& region = graph.region(id);
        const std::string name = 'r' + std::to_string(id);
        if (!is_region_or_none(graph, region.parent) || !is_region_or_none(graph, region.twin))
            return name + " refers to no region";
        if (region.handler != kNoNode && !is_node(graph, region.handler)) return name + " has no handler";
        if (region.level != (region.parent == kNoRegion ? 1 : graph.region(region.parent).level + 1))
            return name + " is not one level below its parent";
    }
    return std::nullopt;
}

// Walks the graph on its own, so that it can tell when Graph::count_predecessors() was not called.
Fault check_edges(const Graph& graph) {
    if (!is_node(graph, graph.entry)) return "there is no entry";
    std::vector<std::int32_t> ways_in(graph.nodes.size());
    std::vector<bool> entered(graph.regions.size());
    std::vector<NodeId> pending;
    const auto reach = [&](NodeId id) {
        if (ways_in[static_cast<std::size_t>(id)]++ == 0) pending.push_back(id);
    };
    for (reach(graph.entry); !pending.empty();) {
        const NodeId id = pending.back();
        pending.pop_back();
        const Node& node = graph[id];
        if ((!node.exits() && !is_node(graph, node.next.to)) ||
            ((node.forks() || opens_construct(node)) && !is_node(graph, node.jump.to)))
            return at_node(id, "leads nowhere");
        if (!is_region_or_none(graph, node.region)) return at_node(id, "lies in no region");
        if (node.instruction < 0 || node.instruction >= std::ssize(graph.instructions))
            return at_node(id, "comes from no instruction");
        if (!node.exits()) reach(node.next.to);
        if (node.forks()) reach(node.jump.to);
        for (RegionId outer = node.region; outer != kNoRegion && !entered[static_cast<std::size_t>(outer)];
             outer = graph.region(outer).parent) {
            entered[static_cast<std::size_t>(outer)] = true;
            if (graph.region(outer).handler != kNoNode) reach(graph.region(outer).handler);
        }
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
        const std::int32_t found = ways_in[static_cast<std::size_t>(id)];
        if (graph[id].predecessors != found) {
            return at_node(id, "counts " + std::to_string(graph[id].predecessors) + " predecessors and has " +
                                   std::to_string(found));
        }
    }
    return std::nullopt;
}

// Collapsing leaves a node the depth that it had in its arm, so edges within and out of a construct are
// exempt.
bool has_own_depth(const Node& node) {
    return node.op != Op::Nop && (node.op < Op::Arm || node.op >= Op::Pop);
}

Fault check_depths(const Graph& graph) {
    std::vector<bool> is_collapsed(graph.nodes.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (graph[id].predecessors == 0 || !opens_construct(graph[id]) ||
            is_collapsed[static_cast<std::size_t>(id)])
            continue;
        NodeId steps = 0;
        for (NodeId at = id; at != graph[id].jump.to; at = graph[at].next.to) {
            if (graph[at].forks() || graph[at].exits() || ++steps > graph.size())
                return at_node(id, "opens a construct that is not straight up to its end");
            is_collapsed[static_cast<std::size_t>(at)] = true;
        }
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph[id];
        if (node.predecessors == 0 || is_collapsed[static_cast<std::size_t>(id)] || !has_own_depth(node))
            continue;
        const StackEffect effect = stack_effect(node);
        if (effect.pops > node.depth) return at_node(id, "takes more values than the stack holds");
        if (node.exits()) continue;
        const bool keeps = node.op == Op::Branch && node.keep() == Keep::IfTrue;
        const Node& next = graph[node.next.to];
        if (!next.exits() && has_own_depth(next) &&
            next.depth != node.depth - effect.pops + effect.pushes + (keeps ? 1 : 0))
            return at_node(id, "leaves a stack of another depth than the next node expects");
    }
    return std::nullopt;
}

// The items that a kind must have, none of them null, and the most that it may.
struct Arity {
    std::size_t needed = 0;
    std::size_t most = SIZE_MAX;

    [[nodiscard]] bool admits(Exprs items) const {
        return items.size() >= needed && items.size() <= most &&
               std::ranges::count(items.first(needed), nullptr) == 0;
    }
};

// clang-format off
Arity arity(ExprKind kind) {
    using enum ExprKind;
    switch (kind) {
        case Constant: case Name: case Builtin: return {0, 0};
        case Attribute: case Keyword: case Starred: case DoubleStarred: case Unary: case Comparison: case Await:
        case YieldFrom: case If:
            return {1, 1};
        case Subscript: case Pair: case Binary: case Walrus: case For: return {2, 2};
        case IfElse: return {3, 3};
        case Call: case Lambda: return {1};
        case And: case Or: case Compare: case ListComprehension: case SetComprehension: case DictComprehension:
        case Generator:
            return {2};
        case Field: case WithItem: return {1, 2};
        default: return {};
    }
}

Arity arity(StmtKind kind) {
    using enum StmtKind;
    switch (kind) {
        case Pass: case Break: case Continue: case Try: case Comment: return {0, 0};
        case Expression: case Docstring: case If: case While: case Match: case TypeAlias: return {1, 1};
        case Augmented: case For: return {2, 2};
        case Assign: return {2};
        case Annotated: return {0, 3};  // A deferred one has no target until it is restored.
        case Delete: case Global: case Nonlocal: case Import: case With: return {1};
        case Return: return {0, 1};
        case Raise: case Except: return {0, 2};
        case Assert: case Case: return {1, 2};
        default: return {};
    }
}
// clang-format on

// Trees may be thousands deep and share their expressions, so this keeps lists instead of recursing.
class TreeChecker {
  public:
    Fault run(Block body) {
        for (add(body, false); !statements_.empty();) {
            const Placed placed = statements_.back();
            statements_.pop_back();
            if (Fault fault = check(placed)) return fault;
        }
        return std::nullopt;
    }

  private:
    struct Placed {
        const Stmt* statement;
        bool is_in_loop;
        std::optional<StmtKind> clause;  // the kind that it must be
    };

    void add(Block block, bool is_in_loop, std::optional<StmtKind> clause = std::nullopt) {
        for (const Stmt* statement : block) statements_.push_back({statement, is_in_loop, clause});
    }

    Fault check(const Placed& placed) {
        if (placed.statement == nullptr) return "a block holds a null";
        const Stmt& statement = *placed.statement;
        const StmtKind kind = statement.kind;
        const auto fault = [&](const std::string& what) { return std::string(enum_name(kind)) + ' ' + what; };
        if (!arity(kind).admits(statement.items)) return fault("has the wrong items");
        if (placed.clause ? kind != *placed.clause : kind == StmtKind::Except || kind == StmtKind::Case)
            return fault("stands in the wrong block");
        if ((kind == StmtKind::Break || kind == StmtKind::Continue) && !placed.is_in_loop)
            return fault("stands outside a loop");
        if (const Expr* expr = find_malformed(statement.items))
            return fault("holds a " + std::string(enum_name(expr->kind)) + " with the wrong items");
        if (kind == StmtKind::Function || kind == StmtKind::Class) return std::nullopt;  // units of their own
        add(statement.body, placed.is_in_loop || kind == StmtKind::While || kind == StmtKind::For);
        add(statement.clauses, placed.is_in_loop, kind == StmtKind::Try ? StmtKind::Except : StmtKind::Case);
        add(statement.orelse, placed.is_in_loop);
        add(statement.finally, placed.is_in_loop);
        return std::nullopt;
    }

    const Expr* find_malformed(Exprs items) {
        for (std::vector<const Expr*> pending(items.begin(), items.end()); !pending.empty();) {
            const Expr* expr = pending.back();
            pending.pop_back();
            if (expr == nullptr || !seen_.insert(expr).second) continue;
            if (!arity(expr->kind).admits(expr->items) ||
                (expr->kind == ExprKind::Constant && expr->constant == nullptr))
                return expr;
            pending.insert(pending.end(), expr->items.begin(), expr->items.end());
        }
        return nullptr;
    }

    std::vector<Placed> statements_;
    std::unordered_set<const Expr*> seen_;
};

}  // namespace

Fault find_fault(const Graph& graph) {
    if (Fault fault = check_regions(graph)) return fault;
    if (Fault fault = check_edges(graph)) return fault;
    return check_depths(graph);
}

Fault find_fault(Block body) { return TreeChecker().run(body); }

}  // namespace dynascope

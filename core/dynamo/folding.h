// What the passes that fold a rewritten frame share, and the passes themselves in the order that they run.
//
// They work on a copy of the literal tree, in which `Expr::marks` holds the bits below and `Expr::node` a
// PathId. A value that is put in several places is one node, so a pass that changes it in place changes them
// all.
#pragma once

#include <array>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "dynamo/facts.h"
#include "dynamo/paths.h"
#include "lift/unit.h"

namespace dynascope {

namespace origin {
constexpr std::uint8_t kDynamos = 1;  // Dynamo emitted it, so it was traced and guarded
constexpr std::uint8_t kFrozen = 2;  // what a graph returned, or the tuple of `*args`: its items never change
constexpr std::uint8_t kResult = 4;  // one item of what a graph returned
constexpr std::uint8_t kContext = 8;  // a context manager that Dynamo enters again around a break
}  // namespace origin

struct Folding {
    Job& job;
    const Builder& build = job.build;
    const Facts* facts = nullptr;  // from the second pass on
    Stmt* function = nullptr;

    // Instructions from here on may be the user's: the one at a graph break, or the rest of their function.
    std::uint32_t users_offset = 0;
    std::unordered_map<const Expr*, std::uint32_t> offsets;  // of the instruction that each stands for
    std::unordered_set<std::string_view> dynamos_locals;
    // Where the running code holds the value of each variable that a debugger would not find by its name.
    std::unordered_map<std::string_view, std::vector<Temporary>> sites;

    Paths paths;
    std::vector<HelperStore> helper_stores;

    // The user's locals that the bytecode sets and the text no longer does, with their values.
    std::unordered_map<std::string_view, const Expr*> restored;
    // The variables that have become one of the user's, with its name.
    std::unordered_map<std::string_view, std::string_view> adopted;
    std::vector<std::string> imports;  // the names in `Facts::imports` that the text uses

    [[nodiscard]] Block& body() const { return function->body; }
    [[nodiscard]] bool is_dynamos(const Stmt* statement) const { return statement->offset < users_offset; }
    // Whether the user's code never sees this variable.
    [[nodiscard]] bool is_plumbing(const Expr* name) const {
        return is_name(name, Scope::Temporary) ||
               (is_name(name, Scope::Local) && dynamos_locals.contains(name->text));
    }

    template <class Fact>
    const Fact* fact(const ByPath<Fact>& table, PathId path) const {
        if (path == kNoPath) return nullptr;
        const auto found = table.find(paths[path].text);
        return found == table.end() ? nullptr : &found->second;
    }

    // The name of the global that this is, or of the function of torch._dynamo.utils. Otherwise empty.
    [[nodiscard]] std::string_view global(const Expr* expr) const;
    [[nodiscard]] std::string_view helper(const Expr* expr) const;
    [[nodiscard]] bool calls_graph(const Expr* expr) const;
    // What `Facts::resumes` calls the resume function that this expression calls. Otherwise empty.
    [[nodiscard]] std::string_view resumed(const Expr* expr) const;
    // Whether it calls one that has cells, and so is made first.
    [[nodiscard]] bool makes_resume_function(const Expr* expr) const {
        return !resumed(expr).empty() && expr->items[0]->kind == ExprKind::Call;
    }

    // The attribute that a call of a helper, or of `object.__setattr__`, sets or deletes. Otherwise null.
    [[nodiscard]] const Constant* stored_attribute(const Expr* call) const;
};

inline bool is_variable(const Expr* expr) {
    return is_name(expr, Scope::Local) || is_name(expr, Scope::Temporary);
}

// `name = value`, for a local or a temporary.
inline bool is_definition(const Stmt* statement) {
    return statement->kind == StmtKind::Assign && statement->items.size() == 2 &&
           is_variable(statement->items[1]);
}

// What BUILD_SLICE gives outside an index.
inline bool is_slice_call(const Expr* expr) {
    return expr->kind == ExprKind::Call && expr->items[0]->kind == ExprKind::Builtin &&
           expr->items[0]->text == "slice";
}

// The variable in `(lambda: name).__closure__[0]`. Otherwise null.
Expr* cell_of(const Expr* expr);

// `torch`, of `torch.device("cpu")`.
inline std::string_view first_name(std::string_view source) {
    return source.substr(0, source.find_first_of(".(["));
}

// Items first.
template <class Visit>
void for_each_expr(Expr* expr, const Visit& visit) {
    if (expr == nullptr) return;
    for (Expr* item : expr->items) for_each_expr(item, visit);
    visit(expr);
}

// Those of the statement itself, and not of its blocks.
template <class Visit>
void for_each_expr(Stmt* statement, const Visit& visit) {
    for (const Exprs items : {statement->decorators, statement->type_parameters, statement->items}) {
        for (Expr* item : items) for_each_expr(item, visit);
    }
}

// The blocks of one scope, in the order printed.
inline std::array<Block*, 4> blocks_of(Stmt* statement) {
    return {&statement->body, &statement->clauses, &statement->orelse, &statement->finally};
}

inline bool opens_scope(const Stmt* statement) {
    return statement->kind == StmtKind::Function || statement->kind == StmtKind::Class;
}

template <class Visit>
void for_each_statement(Block block, const Visit& visit) {
    for (Stmt* statement : block) {
        visit(statement);
        if (opens_scope(statement)) continue;
        for (const Block* inner : blocks_of(statement)) for_each_statement(*inner, visit);
    }
}

template <class Test>
void remove_statements(Block& block, const Test& test) {
    std::size_t kept = 0;
    for (Stmt* statement : block) {
        if (test(statement)) continue;
        block[kept++] = statement;
        if (opens_scope(statement)) continue;
        for (Block* inner : blocks_of(statement)) remove_statements(*inner, test);
    }
    block = block.first(kept);
}

// Copies the tree, and tells Dynamo's own code from the user's. False if there is nothing to fold.
bool survey(Folding& folding, const Stmt* literal);
// Gives each expression its path. It is the last pass that needs no facts.
void trace_paths(Folding& folding);
// The profiler's marks, the docstring, and deletions of Dynamo's locals.
void drop_bookkeeping(Folding& folding);
// Puts each value that Dynamo only read, or put together, in the places that use it.
void propagate_values(Folding& folding);
// Moves a call into the next statement, where that is its only use and nothing comes between.
void inline_calls(Folding& folding);
// Moves the call at a graph break among the resume function's arguments, if earlier reads can then follow it.
void inline_break(Folding& folding);
// `a, b = graph()`, in place of indexing.
void unpack_results(Folding& folding);
// Where a variable of ours only goes into one of the user's, it becomes that one.
void adopt_variables(Folding& folding);
// Helpers, modules, members and cells as people write them.
void respell(Folding& folding);
// Names what is left after what it is used for, and tells a debugger where each value is.
std::vector<Temporary> choose_names(Folding& folding);
// Ties the graph break and each resume call to the user's lines.
void add_comments(Folding& folding);

}  // namespace dynascope

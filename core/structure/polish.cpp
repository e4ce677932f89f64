#include "structure/polish.h"

#include "bytecode/versions.h"
#include "lift/temporaries.h"
#include "syntax/walk.h"

namespace dynascope {
namespace {

void merge_within(Unit& unit, Stmt* statement) {
    // What follows handlers that all leave is an `else`, if that lets the `finally` join them.
    if (statement->kind == StmtKind::Try && !statement->finally.empty() && statement->body.size() > 1) {
        Stmt* first = statement->body[0];
        const auto leaves = [](const Stmt* clause) { return always_leaves(clause->body); };
        if (first->kind == StmtKind::Try && first->finally.empty() && first->orelse.empty() &&
            !first->clauses.empty() && std::ranges::all_of(first->clauses, leaves)) {
            first->orelse = statement->body.subspan(1);
            statement->body = statement->body.first(1);
        }
    }
    const Stmt* only = statement->body.size() == 1 ? statement->body[0] : nullptr;
    if (statement->kind == StmtKind::Match) {
        const Stmt* last = statement->clauses.back();
        if (last->offset == kNoOffset && last->body.empty())
            statement->clauses = statement->clauses.first(statement->clauses.size() - 1);
    } else if (only == nullptr || only->kind != statement->kind) {
        return;
    } else if (statement->kind == StmtKind::Try && !statement->finally.empty() && !only->clauses.empty() &&
               only->finally.empty()) {
        const Block finally = statement->finally;
        *statement = *only;
        statement->finally = finally;
    } else if (statement->kind == StmtKind::With && only->op == statement->op &&
               unit.line_at(only->offset) == unit.line_at(statement->offset)) {
        std::vector<Expr*> items(statement->items.begin(), statement->items.end());
        items.insert(items.end(), only->items.begin(), only->items.end());
        *statement = *only;
        statement->items = unit.job.arena.copy(items);
    }
}

// Whether the test of this `if` jumps to the end of a loop, and still has its exception handler.
bool keeps_handler(const Unit& unit, const Stmt* statement) {
    const auto branch =
        std::ranges::lower_bound(unit.instructions, statement->offset, {}, &Instruction::offset);
    if (branch == unit.instructions.end() || branch->target == kNoInstruction ||
        branch->handler == kNoInstruction)
        return false;
    const auto landing =
        std::ranges::find_if(unit.instructions.begin() + branch->target, unit.instructions.end(),
                             [](const Instruction& each) { return each.opcode != Opcode::NOP; });
    return landing != unit.instructions.end() && landing->opcode == Opcode::JUMP_BACKWARD;
}

// Gives back the idle `else` of an `if` that ends a loop, where the bytecode shows that there was one.
void restore_empty_else(Unit& unit, Block block) {
    while (!block.empty() && block.back()->kind == StmtKind::If) {
        Stmt* last = block.back();
        if (last->orelse.empty() && !last->body.empty() && keeps_handler(unit, last)) {
            last->orelse = unit.job.arena.copy({unit.job.build.stmt(StmtKind::Continue)});
            return;
        }
        block = last->orelse.empty() ? last->body : last->orelse;
    }
}

void polish(Unit& unit, Block body, int indents, int blocks) {
    constexpr int kMostIndents = 99;
    const int most_blocks = python::most_nested_blocks(unit.code.version);
    if (!body.empty() && (indents > kMostIndents || blocks > most_blocks)) {
        throw Unstructured("blocks nest deeper than Python compiles", 0);
    }
    for (Stmt* statement : body) {
        const bool is_loop = statement->kind == StmtKind::While || statement->kind == StmtKind::For;
        const bool counts = is_loop || statement->kind == StmtKind::With || statement->kind == StmtKind::Try;
        for_each_block(statement, [&](Block& inner) {
            const bool is_clauses = &inner == &statement->clauses && statement->kind == StmtKind::Try;
            polish(unit, inner, indents + (is_clauses ? 0 : 1),
                   blocks + (counts && &inner != &statement->orelse ? 1 : 0));
        });
        merge_within(unit, statement);
        if (is_loop && python::else_keeps_handler_of_branch(unit.code.version))
            restore_empty_else(unit, statement->body);
    }
}

}  // namespace

void polish(Unit& unit, Block body) { polish(unit, body, 0, 0); }

void clear_offsets(Block body) {
    for (Stmt* statement : body) {
        statement->offset = kNoOffset;
        for_each_block(statement, clear_offsets, [](Stmt* arm) { arm->offset = kNoOffset; });
    }
}

}  // namespace dynascope

// Finds which instructions and locals are Dynamo's own, and copies the tree with that marked.
#include <charconv>
#include <optional>

#include "bytecode/encoding.h"
#include "dynamo/folding.h"
#include "stepping/source_map.h"

namespace dynascope {
namespace {

constexpr std::string_view kContextPrefix = "___context_manager_";

std::optional<int> serial_number(std::string_view name) {
    for (const std::string_view stem : {"tmp_", "graph_out_", "random_values_"}) {
        if (!name.starts_with(stem)) continue;
        int number = 0;
        const char* end = name.data() + name.size();
        const auto [stop, error] = std::from_chars(name.data() + stem.size(), end, number);
        if (error == std::errc() && stop == end) return number;
    }
    return std::nullopt;
}

// The user may have a `tmp_1` too. Dynamo's follow all of theirs, and are numbered upwards by one counter.
void find_locals(Folding& folding) {
    const Code& code = folding.job.root;
    const std::vector<std::string>& users = folding.job.options.users_locals;
    int later = INT32_MAX;
    for (const Variable& variable : std::views::reverse(code.variables.subspan(code.argument_count()))) {
        if (!variable.local || variable.cell || std::ranges::count(users, variable.name) > 0) continue;
        if (const std::optional<int> number = serial_number(variable.name); number && *number < later) {
            later = *number;
            folding.dynamos_locals.insert(variable.name);
        } else if (number) {
            later = -1;
        } else if (variable.name.starts_with(kContextPrefix)) {
            folding.dynamos_locals.insert(variable.name);
        }
    }
}

// Dynamo puts its instructions on the first line and gives them no place, while the user's keep theirs.
std::uint32_t find_users_offset(const Folding& folding, std::span<const Instruction> instructions) {
    const Code& code = folding.job.root;
    LineReader lines(code);
    std::uint32_t past_results = 0;
    for (const Instruction& instruction : instructions.subspan(prologue_length(instructions))) {
        const std::int32_t line = lines.line_at(instruction.offset / 2);
        if (lines.is_placed()) return instruction.offset;
        if (line != kNoLine && line != code.first_line)
            return folding.job.resumes ? past_results : instruction.offset;
        if (instruction.opcode == Opcode::DELETE_FAST && instruction.arg < code.variables.size() &&
            code.variables[instruction.arg].name.starts_with("graph_out_"))
            past_results = instruction.offset + 1;
    }
    // Under `-X no_debug_ranges` the instruction at a break looks like any other, but follows that deletion.
    return folding.job.resumes ? past_results : kNoOffset;
}

void find_sites(Folding& folding, std::span<const Instruction> instructions) {
    for (const Temporary& site : folding.job.result.temporaries)
        folding.sites[folding.job.arena.text(site.name)].push_back(site);
    const std::span<const Variable> variables = folding.job.root.variables;
    const auto note = [&](std::uint32_t slot, const Instruction& store, std::uint32_t depth) {
        if (slot < variables.size() && folding.dynamos_locals.contains(variables[slot].name))
            folding.sites[variables[slot].name].push_back({.offset = store.offset, .depth = depth});
    };
    for (const Instruction& each : instructions) {
        const bool is_pair = each.opcode == Opcode::STORE_FAST_STORE_FAST;
        if (each.opcode == Opcode::STORE_FAST) note(each.arg, each, 1);
        if (is_pair || each.opcode == Opcode::STORE_FAST_LOAD_FAST) note(each.arg >> 4U, each, 1);
        if (is_pair) note(each.arg & 15U, each, 2);
    }
}

class TreeCopier {
  public:
    explicit TreeCopier(Folding& folding) : folding_(folding), arena_(folding.job.arena) {}

    Stmt* copy(const Stmt* statement) {
        const Nesting nesting(folding_.job, 0);
        Stmt* made = arena_.make(*statement);
        for (Exprs* items : {&made->items, &made->decorators, &made->type_parameters})
            *items = copy(*items, folding_.is_dynamos(made));
        // A nested function is of the user's making, so it stays as it is.
        if (opens_scope(made) && folding_.job.nesting > 1) return made;
        for (Block* block : blocks_of(made)) {
            *block = arena_.copy<Stmt*>(*block);
            for (Stmt*& inner : *block) inner = copy(inner);
        }
        return made;
    }

  private:
    Exprs copy(Exprs items, bool is_dynamos) {
        const Exprs made = arena_.copy<Expr*>(items);
        for (Expr*& item : made) item = item == nullptr ? nullptr : copy(item, is_dynamos);
        return made;
    }

    Expr* copy(const Expr* expr, bool is_dynamos) {
        const Nesting nesting(folding_.job, 0);
        folding_.job.spend(1);
        const std::vector<std::uint32_t>& offsets = folding_.job.node_offsets;
        Expr* made = arena_.make(*expr);
        if (!is_name(expr, Scope::Temporary) && expr->node >= 0 && expr->node < std::ssize(offsets)) {
            const std::uint32_t offset = offsets[static_cast<std::size_t>(expr->node)];
            folding_.offsets[made] = offset;
            is_dynamos = offset < folding_.users_offset;
        }
        made->node = kNoPath;
        made->marks = is_dynamos ? origin::kDynamos : 0;
        if (is_name(expr, Scope::Local) && expr->text.starts_with(kContextPrefix))
            made->marks |= origin::kContext;
        // The nodes in a lambda are those of another graph, and run at another time.
        const bool has_scope = expr->kind == ExprKind::Lambda || (expr->kind >= ExprKind::ListComprehension &&
                                                                  expr->kind <= ExprKind::Generator);
        made->items = copy(expr->items, is_dynamos);
        if (has_scope) for_each_expr(made, [](Expr* inner) { inner->marks = 0; });
        return made;
    }

    Folding& folding_;
    Arena& arena_;
};

}  // namespace

bool survey(Folding& folding, const Stmt* literal) {
    if (literal->kind != StmtKind::Function) return false;
    const ArenaVector<Instruction> instructions = decode(folding.job.root);
    const std::size_t first = prologue_length(instructions);
    folding.users_offset = find_users_offset(folding, instructions);
    // Code that was compiled from a frame's text has Dynamo's names, but none of its instructions.
    const bool is_ordinary =
        first >= instructions.size() || folding.users_offset == instructions[first].offset;
    if (is_ordinary && !folding.job.options.is_rewritten) return false;
    find_locals(folding);
    find_sites(folding, instructions);
    folding.function = TreeCopier(folding).copy(literal);
    return true;
}

}  // namespace dynascope

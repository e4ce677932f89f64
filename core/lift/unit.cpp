// Spells the names of one code object, and declares them as the original scope had them.
#include "lift/unit.h"

#include "bytecode/versions.h"

namespace dynascope {
namespace {

bool is_compilers_own(std::string_view name) {
    return name.starts_with('.') || name == "__class__" || name == "__classdict__" ||
           name == "__conditional_annotations__";
}

}  // namespace

Unit::Unit(Job& job, const Code& code, UnitKind kind, Unit* parent, std::int32_t constant_index)
    : scope_(job.scratch),
      job(job),
      code(code),
      kind(kind),
      parent(parent),
      constant_index_(constant_index),
      variable_uses_(job.scratch.array<std::uint8_t>(code.variables.size())),
      name_uses_(job.scratch.array<std::uint8_t>(code.names.size())),
      variable_spellings_(job.scratch.array<Spelling>(code.variables.size())),
      name_spellings_(job.scratch.array<Spelling>(code.names.size())),
      global_spellings_(job.scratch.array<Spelling>(code.names.size())) {
    job.spend(code.instructions.size() / 2);
    instructions = decode(code, job.scratch);
    if (!python::inlines_comprehensions(code.version)) return;
    for (const Instruction& instruction : instructions) {
        if (instruction.opcode == Opcode::LOAD_FAST_AND_CLEAR && instruction.arg < variable_uses_.size()) {
            variable_uses_[instruction.arg] |= use::kHidden;
        }
    }
}

bool Unit::is_plain_variable(std::size_t index) {
    return is_plain(variable_spellings_[index], [&] { return is_identifier(code.variables[index].name); });
}

bool Unit::is_plain_name(std::int32_t index) {
    const auto place = static_cast<std::size_t>(index);
    return is_plain(name_spellings_[place], [&] { return is_identifier(code.names[place]); });
}

// A function cannot name a global if it has a variable of that name.
bool Unit::is_plain_global(std::int32_t index) {
    const auto place = static_cast<std::size_t>(index);
    return is_plain(global_spellings_[place], [&] {
        const std::ptrdiff_t local = kind == UnitKind::Function ? find_variable(code.names[place]) : -1;
        const bool clashes =
            local >= 0 && (variable_uses_[static_cast<std::size_t>(local)] & use::kHidden) == 0;
        return !clashes && is_plain_name(index);
    });
}

std::string_view Unit::spelling(std::size_t variable_index) {
    const std::string_view name = code.variables[variable_index].name;
    if (is_plain_variable(variable_index)) return name;
    const bool is_scaffolding = name == ".type_params" || name == ".generic_base";
    return is_scaffolding ? name : job.respell(name);
}

std::ptrdiff_t Unit::find_variable(std::string_view name) {
    constexpr std::size_t kFew = 16;
    if (code.variables.size() <= kFew) {
        const auto found = std::ranges::find(code.variables, name, &Variable::name);
        return found == code.variables.end() ? -1 : found - code.variables.begin();
    }
    if (sorted_variables_.empty()) {
        for (const Variable& variable : code.variables)
            sorted_variables_.emplace_back(variable.name, sorted_variables_.size());
        std::ranges::sort(sorted_variables_);
    }
    const auto found = std::ranges::lower_bound(sorted_variables_, std::pair(name, std::size_t{0}));
    return found != sorted_variables_.end() && found->first == name
               ? static_cast<std::ptrdiff_t>(found->second)
               : -1;
}

void Unit::note_variable(std::size_t index, std::uint8_t how) {
    if (comprehension_depth == 0 || (variable_uses_[index] & use::kHidden) == 0) variable_uses_[index] |= how;
    // A walrus in a comprehension binds its name in the function around it.
    if (kind == UnitKind::Expression && how == use::kWritten && code.variables[index].free &&
        parent != nullptr) {
        const std::ptrdiff_t outer = parent->find_variable(code.variables[index].name);
        if (outer >= 0) parent->note_variable(static_cast<std::size_t>(outer), how);
    }
}

void Unit::note_global(std::string_view name, std::uint8_t how) {
    Unit* owner = this;
    while (owner->kind == UnitKind::Expression && owner->parent != nullptr) owner = owner->parent;
    if (owner->kind == UnitKind::Function ||
        (owner->kind == UnitKind::Class && this != owner && owner->is_shadowed(name)))
        owner->inner_globals_.emplace_back(name, how);
    if (owner->kind == UnitKind::Module && how == use::kWritten) job.declared_globals.insert(name);
}

Expr* Unit::variable(const Node& node, std::uint8_t how) {
    if (node.scope() != Scope::Local && node.scope() != Scope::Cell) return global(node, how);
    const auto index = static_cast<std::size_t>(node.arg);
    const Variable& declared = code.variables[index];
    if (node.scope() == Scope::Local && how == use::kWritten && (declared.cell || declared.free) &&
        (variable_uses_[index] & use::kHidden) == 0) {
        throw BytecodeError("the code replaces the cell of " + std::string(spelling(index)),
                            instructions[static_cast<std::size_t>(node.instruction)].offset);
    }
    note_variable(index, how);
    Expr* made = job.build.name(spelling(index), node.scope());
    made->has_identifier = is_plain_variable(index);
    return made;
}

Expr* Unit::global(const Node& node, std::uint8_t how) {
    const auto index = static_cast<std::size_t>(node.arg);
    const std::string_view name = code.names[index];
    std::uint8_t& uses = name_uses_[index];
    if (!is_plain_global(node.arg)) {
        if (how == use::kRead && !job.is_rewritten && is_identifier(name)) {  // It may be a builtin.
            return job.build.call({job.build.builtin("eval"), job.build.string(name),
                                   job.build.call({job.build.builtin("globals")})});
        }
        Expr* table =
            job.build.call({job.build.builtin(node.scope() == Scope::Global ? "globals" : "locals")});
        return job.build.expr(ExprKind::Subscript, {table, job.build.string(name)});
    }
    if (node.scope() == Scope::Global) {
        if (kind == UnitKind::Expression || (comprehension_depth > 0 && kind != UnitKind::Function)) {
            note_global(name, how);
        } else {
            uses |= how;
        }
    } else {
        uses |= how == use::kRead ? use::kReadByName : use::kWrittenByName;
    }
    Expr* made = job.build.name(name, node.scope());
    made->has_identifier = job.options.renamed_globals.empty();
    if (job.is_dynamo && is_generated_global(name)) made->marks = mark::kFixed;
    for (const auto& [real, printed] : job.options.renamed_globals) {
        if (real == name) made->text = printed;
    }
    return made;
}

std::string Unit::constant_path(std::int32_t index) const {
    const std::string table =
        parent == nullptr ? "__co_consts" : parent->constant_path(constant_index_) + ".co_consts";
    return table + '[' + std::to_string(index) + ']';
}

Expr* Unit::opaque(const Constant* constant, std::int32_t index) {
    if (!job.root.has(code_flag::kOptimized) && constant->kind == ConstantKind::Code) {
        throw BytecodeError("a code object is used in a way that source cannot spell", 0);
    }
    Expr* made = job.build.labelled(ExprKind::Opaque, job.arena.text(constant_path(index)));
    made->constant = constant;
    return made;
}

Expr* Unit::temporary(std::string_view stem) {
    Expr* made = job.build.name(stem, Scope::Temporary);
    made->node = static_cast<std::int32_t>(temporary_stems.size());
    temporary_stems.push_back(stem);
    return made;
}

std::int32_t Unit::line_at(std::uint32_t offset) const {
    const auto found = std::ranges::lower_bound(instructions, offset, {}, &Instruction::offset);
    return found == instructions.end() ? kNoLine : found->line;
}

// Whether an enclosing function has a variable that a plain read of this name would find.
bool Unit::is_shadowed(std::string_view name) const {
    for (Unit* outer = parent; outer != nullptr; outer = outer->parent) {
        if (outer->kind == UnitKind::Class || outer->kind == UnitKind::Module) continue;
        const std::ptrdiff_t found = outer->find_variable(name);
        if (found < 0) continue;
        const auto index = static_cast<std::size_t>(found);
        if ((outer->variable_uses_[index] & use::kHidden) == 0 || index < outer->code.argument_count())
            return true;
    }
    return false;
}

void Unit::declare_globals(std::vector<Stmt*>& before) {
    Stmt* declaration = nullptr;
    std::unordered_set<std::string_view> declared;
    const auto consider = [&](std::string_view name, std::uint8_t uses) {
        if ((uses & (use::kRead | use::kWritten)) == 0) return;
        // A module treats a name as explicitly global if any of its functions does.
        const bool is_needed =
            kind == UnitKind::Module
                ? !job.declared_globals.contains(name)
                : kind == UnitKind::Class || (uses & use::kWritten) != 0 || is_shadowed(name);
        if (!is_needed || !declared.insert(name).second) return;
        if (declaration == nullptr) declaration = before.emplace_back(job.build.stmt(StmtKind::Global));
        job.build.append(declaration->items, job.build.name(name, Scope::Global));
        job.declared_globals.insert(name);
    };
    for (std::size_t index = 0; index < name_uses_.size(); ++index)
        consider(code.names[index], name_uses_[index]);
    for (const auto& [name, uses] : inner_globals_) consider(name, uses);
}

bool Unit::depends_on_dead_code() const {
    for (std::size_t index = code.argument_count(); index < variable_uses_.size(); ++index) {
        const std::uint8_t uses = variable_uses_[index];
        if (!code.variables[index].free && (uses & (use::kWritten | use::kHidden)) == 0 &&
            (uses & (use::kRead | use::kCaptured)) != 0)
            return true;
    }
    return code.has(code_flag::kGenerator) && !has_yield;
}

void Unit::declare(std::vector<Stmt*>& before, std::vector<Stmt*>& after) {
    const Builder& build = job.build;
    declare_globals(before);
    Stmt* nonlocals = nullptr;
    std::vector<Stmt*> unbound;
    const auto capture = [&](Expr* name) {
        return build.dead(build.stmt(StmtKind::Expression, {build.expr(ExprKind::Lambda, {name})}));
    };
    for (std::size_t index = 0; index < variable_uses_.size(); ++index) {
        const Variable& variable = code.variables[index];
        const std::uint8_t uses = variable_uses_[index];
        const bool is_written = (uses & use::kWritten) != 0;
        const bool is_read = (uses & (use::kRead | use::kCaptured)) != 0;
        const auto name = [&] { return build.name(spelling(index), Scope::Local); };
        if (variable.free) {
            // Only dead code used it, yet the closure holds it.
            const bool is_idle = !is_read && parent != nullptr && !is_compilers_own(variable.name);
            const bool is_idle_class = !is_read && parent != nullptr && kind == UnitKind::Function &&
                                       variable.name == "__class__" &&
                                       std::ranges::count(code.names, "super") == 0;
            if (!is_written && (is_idle || is_idle_class)) after.push_back(capture(name()));
            if (!is_written) continue;
            if (nonlocals == nullptr) nonlocals = before.emplace_back(build.stmt(StmtKind::Nonlocal));
            build.append(nonlocals->items, name());
        } else if (kind == UnitKind::Function) {
            const bool is_idle_cell =
                variable.cell && (uses & (use::kCaptured | use::kHidden)) == 0 && !job.is_dynamo;
            if (!is_written && (is_read || is_idle_cell) && index >= code.argument_count()) {
                unbound.push_back(build.stmt(StmtKind::Annotated,
                                             {name(), build.constant(ConstantKind::Ellipsis), nullptr}));
            }
            if (is_idle_cell) after.push_back(capture(name()));
        }
    }
    before.insert(before.end(), unbound.begin(), unbound.end());
    // A class that reads a name from its namespace, past a function's variable, bound it in dead code.
    for (std::size_t index = 0; kind == UnitKind::Class && index < name_uses_.size(); ++index) {
        if ((name_uses_[index] & (use::kReadByName | use::kWrittenByName)) == use::kReadByName &&
            is_shadowed(code.names[index]) && code.names[index] != "__name__") {
            Expr* name = build.name(code.names[index], Scope::Namespace);
            after.push_back(
                build.dead(build.stmt(StmtKind::Assign, {build.constant(ConstantKind::None), name})));
        }
    }
    if (kind == UnitKind::Function && code.has(code_flag::kGenerator | code_flag::kAsyncGenerator) &&
        !has_yield) {
        after.push_back(build.dead(build.stmt(StmtKind::Expression, {build.expr(ExprKind::Yield)})));
    }
}

}  // namespace dynascope

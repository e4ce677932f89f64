// Runs the passes over one code object, from the exact tier down to the most general.
#include "bytecode/versions.h"
#include "debug/passes.h"
#include "flow/collapse.h"
#include "flow/lower.h"
#include "lift/temporaries.h"
#include "structure/polish.h"
#include "structure/structurer.h"

namespace dynascope {
namespace {

enum class Tier : std::uint8_t { Structured, Dispatched, DispatchedRaw };

Graph prepare(Unit& unit, Tier tier) {
    Graph graph = lower(unit.code, unit.instructions, unit.kind == UnitKind::Expression, unit.job.arena,
                        unit.job.scratch);
    after_pass(unit, "lower", graph);
    if (graph.is_straight) return graph;
    // A frame that Dynamo rewrote has no copies, and a debugger must find each of its instructions in the
    // text.
    const Twins twins = unit.job.is_rewritten && unit.parent == nullptr ? Twins() : Twins(graph);
    if (tier == Tier::Structured) {
        merge_copies(graph, twins);
        after_pass(unit, "merge-copies", graph);
        fold_finally(graph, twins);
        after_pass(unit, "fold-finally", graph);
        merge_cleanups(graph);
        after_pass(unit, "merge-cleanups", graph);
    }
    find_patterns(unit, graph);
    after_pass(unit, "find-patterns", graph);
    if (tier == Tier::DispatchedRaw) return graph;
    collapse(graph, twins);
    after_pass(unit, "collapse", graph);
    return graph;
}

bool assigns(const Stmt* statement, std::string_view name) {
    return statement->kind == StmtKind::Assign && statement->items.size() == 2 &&
           is_named(statement->items[1], name);
}

// Drops the statements with which the compiler opens a class or module.
Block without_prologue(const Unit& unit, Block body) {
    const auto drop = [&](std::string_view name) {
        if (!body.empty() && assigns(body[0], name)) body = body.subspan(1);
    };
    if (unit.kind == UnitKind::Class) {
        drop("__module__");
        drop("__qualname__");
        if (python::records_class_details(unit.code.version)) drop("__firstlineno__");
        if (!body.empty() && assigns(body[0], "__type_params__") &&
            is_named(body[0]->items[0], ".type_params"))
            body = body.subspan(1);
    }
    if (unit.kind != UnitKind::Function && python::defers_annotations(unit.code.version))
        drop("__conditional_annotations__");
    return body;
}

// Takes the docstring out of the body, if that is where it is.
Expr* take_docstring(const Unit& unit, Block& body) {
    const Code& code = unit.code;
    if (unit.kind == UnitKind::Function) {
        const bool has_one = !code.constants.empty() && code.constants[0]->kind == ConstantKind::Str &&
                             (python::flags_docstrings(code.version) ? code.has(code_flag::kHasDocstring)
                                                                     : !code.name.starts_with('<'));
        return has_one ? unit.job.build.constant(code.constants[0]) : nullptr;
    }
    if (body.empty() || !assigns(body[0], "__doc__") || !is_constant(body[0]->items[0], ConstantKind::Str))
        return nullptr;
    Expr* text = body[0]->items[0];
    body = body.subspan(1);
    return text;
}

Block structure(Unit& unit, const Graph& graph) {
    constexpr int kMostTries = 12;
    Hints hints;
    for (int tries = 1;; ++tries) {
        const Arena::Scope scope(unit.job.scratch);
        Lifter lifter(unit, graph);
        Structurer structurer(unit, graph, lifter, hints);
        try {
            return structurer.run();
        } catch (const Unstructured&) {
            if (tries == kMostTries || !structurer.learn()) throw;
        }
    }
}

// Folding tells Dynamo's operations from the user's by where their instructions are.
void keep_node_offsets(Job& job, const Graph& graph) {
    job.node_offsets.clear();
    for (NodeId id = 0; id < graph.size(); ++id) job.node_offsets.push_back(graph.offset(id));
}

// `misfit` says why the exact tier gave up, if it has.
Block lift_body(Unit& unit, Tier tier, const std::string& misfit) {
    const Graph graph = prepare(unit, tier);
    Block body = tier == Tier::Structured ? structure(unit, graph) : dispatch(unit, graph);
    after_pass(unit, tier == Tier::Structured ? "structure" : "dispatch", body);
    if (!graph.is_straight) polish(unit, body);
    after_pass(unit, "polish", body);
    tidy_temporaries(unit, body, tier != Tier::Structured);
    after_pass(unit, "tidy", body);
    if (unit.job.is_rewritten && unit.parent == nullptr) keep_node_offsets(unit.job, graph);
    body = without_prologue(unit, body);
    Expr* docstring = take_docstring(unit, body);
    restore_annotations(unit, graph, body);
    after_pass(unit, "restore-annotations", body);
    if (unit.parent != nullptr) clear_offsets(body);

    std::vector<Stmt*> before;
    std::vector<Stmt*> after;
    if (docstring != nullptr) before.push_back(unit.job.build.stmt(StmtKind::Docstring, {docstring}));
    while (!body.empty() && body[0]->kind == StmtKind::ImportFrom && body[0]->text == "__future__") {
        before.push_back(body[0]);
        body = body.subspan(1);
    }
    if (tier != Tier::Structured) {
        before.push_back(unit.job.build.stmt(StmtKind::Comment));
        before.back()->text = unit.job.arena.text(
            "The jumps of this code fit no nesting of statements, so its blocks run by number.\n" + misfit);
    }
    unit.declare(before, after);
    if (before.empty() && after.empty()) return body;
    before.insert(before.end(), body.begin(), body.end());
    before.insert(before.end(), after.begin(), after.end());
    return unit.job.arena.copy(before);
}

// Throws if the printer refuses the body where it will stand.
void test_printing(const Unit& unit, Block body) {
    for (const Unit* scope = &unit; scope != nullptr; scope = scope->parent) {
        if (scope->kind != UnitKind::Class && scope->kind != UnitKind::Function) continue;
        Stmt* holder = unit.job.build.stmt(StmtKind::Class);
        if (scope->kind == UnitKind::Function) holder = unit.job.build.stmt(StmtKind::Function, {nullptr});
        holder->text = unit.job.respell(scope->code.name);
        holder->body = body;
        body = unit.job.arena.copy({holder});
    }
    unit.job.print(body);
}

Block failed_body(Job& job, const Code& code, const BytecodeError& error) {
    job.result.failures.push_back({std::string(code.qualified_name), error.offset(), error.what()});
    const std::string message = "dynascope could not decompile " + std::string(code.qualified_name) +
                                " at offset " + std::to_string(error.offset()) + ": " + error.what();
    std::string listing;
    for (const std::string& line : disassemble(code))
        listing.append(listing.empty() ? "" : "\n").append(line);
    Stmt* comment = job.build.stmt(StmtKind::Comment);
    comment->text = job.arena.text(listing);
    Expr* exception = job.build.call(
        {job.build.name("NotImplementedError", Scope::Global), job.build.string(job.arena.text(message))});
    return job.arena.copy({job.build.stmt(StmtKind::Raise, {exception}), comment});
}

Block lift_by_any_tier(Job& job, const Code& code, UnitKind kind, Unit* parent, std::int32_t constant_index) {
    std::string misfit;
    for (Tier tier = Tier::Structured;; tier = static_cast<Tier>(static_cast<int>(tier) + 1)) {
        try {
            const Nesting nesting(job, 0);
            Unit unit(job, code, kind, parent, constant_index);
            const Block body = lift_body(unit, tier, misfit);
            after_pass(unit, "declare", body);
            if (job.tests_bodies) test_printing(unit, body);
            return body;
        } catch (const Unstructured& error) {
            const std::string reason =
                "At offset " + std::to_string(error.offset()) + ", " + error.what() + '.';
            trace_misfit(job, code, reason);
            if (tier == Tier::Structured) misfit = reason;
            if (tier == Tier::DispatchedRaw) return failed_body(job, code, error);
        } catch (const BytecodeError& error) {
            return failed_body(job, code, error);
        }
    }
}

}  // namespace

Graph expression_graph(Unit& unit) { return prepare(unit, Tier::Structured); }

Block decompile_body(Job& job, const Code& code, UnitKind kind, Unit* parent, std::int32_t constant_index) {
    // A copied `def`, or a second try at the code around it, meets the same code again.
    if (const auto known = job.bodies.find(&code); known != job.bodies.end()) {
        job.spend(known->second.cost);
        return known->second.statements;
    }
    const std::size_t spent = job.spent;
    const Block body = lift_by_any_tier(job, code, kind, parent, constant_index);
    job.bodies[&code] = {body, job.spent - spent};
    return body;
}

}  // namespace dynascope

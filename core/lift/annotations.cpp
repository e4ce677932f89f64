// Lifts annotations: evaluated at once up to 3.13, held in an `__annotate__` function from 3.14.
#include "bytecode/versions.h"
#include "flow/runs.h"
#include "lift/annotation_copies.h"
#include "lift/lifter.h"
#include "syntax/walk.h"

namespace dynascope {
namespace {

// Under `from __future__ import annotations` the code holds their source, which only a module may print bare.
Expr* as_written(const Unit& unit, Expr* value) {
    const Code& root = unit.job.root;
    if (!root.has(code_flag::kFutureAnnotations) || root.name != "<module>") return value;
    return is_constant(value, ConstantKind::Str) && is_one_expression(value->constant->text)
               ? unit.job.build.labelled(ExprKind::Verbatim, value->constant->text)
               : nullptr;
}

class Restorer {
  public:
    Restorer(Unit& unit, std::span<const DeferredAnnotation> deferred)
        : unit_(unit), build_(unit.job.build), deferred_(deferred) {}

    void run(Block& body) {
        visit(body, true);
        // Something had to be annotated for the compiler to set up `__annotations__`.
        if (unit_.sets_up_annotations && !found_any_) {
            Expr* nothing = build_.constant(ConstantKind::None);
            build_.append(body,
                          build_.dead(build_.stmt(StmtKind::Annotated,
                                                  {build_.name("_", Scope::Namespace), nothing, nullptr})));
        }
    }

  private:
    // Joins the assignment that came just before, if it is to the same name.
    void add(Block& block, std::string_view name, Expr* annotation, std::uint32_t offset) {
        found_any_ = true;
        Stmt* made = build_.stmt(StmtKind::Annotated,
                                 {build_.name(name, Scope::Namespace), annotation, nullptr}, offset);
        const Stmt* previous = block.empty() ? nullptr : block.back();
        if (previous != nullptr && previous->kind == StmtKind::Assign && previous->items.size() == 2 &&
            is_named(previous->items[1], name)) {
            made->items[2] = previous->items[0];
            if (offset == kNoOffset) made->offset = previous->offset;
            block.back() = made;
        } else {
            build_.append(block, made);
        }
    }

    // Those that no statement switches on belong to the class itself, or stood in dead code.
    void add_next(Block& block, bool is_switched_on, std::uint32_t offset) {
        const DeferredAnnotation& annotation = deferred_[next_++];
        if (annotation.condition < 0 || is_switched_on) {
            add(block, annotation.name, annotation.value, offset);
            return;
        }
        Block dead;
        add(dead, annotation.name, annotation.value, kNoOffset);
        build_.append(block, build_.dead(dead[0]));
    }

    bool restore_eager(Block& block, const Stmt* statement) {
        if (!unit_.sets_up_annotations || statement->kind != StmtKind::Assign || statement->items.size() != 2)
            return false;
        const Expr* place = statement->items[1];
        if (place->kind != ExprKind::Subscript || !is_named(place->items[0], "__annotations__") ||
            !is_constant(place->items[1], ConstantKind::Str) ||
            !is_identifier(place->items[1]->constant->text)) {
            return false;
        }
        Expr* annotation = as_written(unit_, statement->items[0]);
        const bool is_evaluated =
            !python::defers_annotations(unit_.code.version) || unit_.code.has(code_flag::kFutureAnnotations);
        if (annotation == nullptr || !is_evaluated) return false;
        add(block, place->items[1]->constant->text, annotation, statement->offset);
        return true;
    }

    // `table[0]: int` evaluates its three parts and drops them. No expression statement loads a constant.
    bool restore_subscript(Block& block, const Stmt* statement) {
        const auto is_dropped = [](const Stmt* each) { return each->kind == StmtKind::Expression; };
        if (block.size() < 2 || !is_dropped(statement) || !std::ranges::all_of(block.last(2), is_dropped) ||
            block.back()->items[0]->kind != ExprKind::Constant ||
            unit_.code.has(code_flag::kFutureAnnotations) || python::defers_annotations(unit_.code.version)) {
            return false;
        }
        Expr* place =
            build_.expr(ExprKind::Subscript, {block[block.size() - 2]->items[0], block.back()->items[0]});
        block = block.first(block.size() - 1);
        block.back() =
            build_.stmt(StmtKind::Annotated, {place, statement->items[0], nullptr}, statement->offset);
        found_any_ = true;
        return true;
    }

    void restore_switched(Block& block, const Stmt* statement) {
        const std::int64_t condition = statement->items[1]->constant->integer;
        const auto found =
            std::ranges::find(deferred_.subspan(next_), condition, &DeferredAnnotation::condition);
        if (found == deferred_.end()) {  // a copy of a statement seen before
            const auto earlier = std::ranges::find(deferred_, condition, &DeferredAnnotation::condition);
            if (earlier == deferred_.end())
                throw BytecodeError("an annotation is missing", statement->offset);
            add(block, earlier->name, earlier->value, statement->offset);
            return;
        }
        // What is skipped goes before the assignment that this annotation may belong to.
        Stmt* assignment = nullptr;
        if (&deferred_[next_] != &*found && !block.empty() && block.back()->kind == StmtKind::Assign) {
            assignment = block.back();
            block.back() = build_.stmt(StmtKind::Pass);
        }
        while (&deferred_[next_] != &*found) add_next(block, false, kNoOffset);
        if (assignment != nullptr) build_.append(block, assignment);
        add_next(block, true, statement->offset);
    }

    void visit(Block& block, bool is_outermost) {
        Block restored;
        for (Stmt* statement : block) {
            while (is_outermost && next_ < deferred_.size() && deferred_[next_].condition < 0 &&
                   statement->offset != kNoOffset &&
                   deferred_[next_].line < unit_.line_at(statement->offset)) {
                add_next(restored, false, kNoOffset);
            }
            if (is_switch(statement)) {
                restore_switched(restored, statement);
            } else if (!restore_eager(restored, statement) && !restore_subscript(restored, statement)) {
                for_each_block(statement, [&](Block& inner) { visit(inner, false); });
                build_.append(restored, statement);
            }
        }
        while (is_outermost && next_ < deferred_.size()) add_next(restored, false, kNoOffset);
        block = restored;
    }

    Unit& unit_;
    const Builder& build_;
    std::span<const DeferredAnnotation> deferred_;
    std::size_t next_ = 0;
    bool found_any_ = false;
};

}  // namespace

void restore_annotations(Unit& unit, const Graph& graph, Block& body) {
    if (!unit.annotations.empty() && !graph.regions.empty()) drop_copied_annotations(unit, graph, body);
    if (unit.sets_up_annotations || !unit.annotations.empty()) Restorer(unit, unit.annotations).run(body);
}

Expr* Lifter::annotation(Expr* value) {
    if (value->kind == ExprKind::OnlyItem) return build_.expr(ExprKind::Starred, {value->items[0]});
    Expr* written = as_written(unit_, finish(value));
    if (written == nullptr) fail("an annotation is evaluated although the module defers them all");
    return written;
}

void Lifter::annotate(const Expr* closure, Stmt* function) {
    std::vector<DeferredAnnotation> found;
    if (const Expr* deferred = closure->items[5]) {
        found = read_annotations(deferred);
    } else if (Expr* pairs = closure->items[3]) {
        if (is_constant(pairs, ConstantKind::Tuple)) pairs = spread(pairs->constant, ExprKind::Tuple);
        if (pairs->kind != ExprKind::Tuple || pairs->items.size() % 2 != 0)
            fail("annotations are not names and values");
        for (std::size_t index = 0; index < pairs->items.size(); index += 2) {
            if (!is_constant(pairs->items[index], ConstantKind::Str))
                fail("annotations are not names and values");
            found.push_back({pairs->items[index]->constant->text, annotation(pairs->items[index + 1])});
        }
    }
    const Exprs parameters = function->items.subspan(1);
    for (const DeferredAnnotation& each : found) {
        const auto parameter = std::ranges::find(parameters, each.name, &Expr::text);
        if (parameter == parameters.end() && each.name != "return") fail("an annotation names no parameter");
        (parameter == parameters.end() ? function->items[0] : (*parameter)->items[0]) = each.value;
    }
}

std::vector<DeferredAnnotation> Lifter::read_annotations(const Expr* closure) {
    if (closure->kind != ExprKind::Closure) fail("annotations come from a function that source cannot spell");
    return InlinedCode(unit_, graph_, closure, here_).lifter.deferred_annotations();
}

// Lazily evaluated code starts with `if format > 2: raise NotImplementedError`.
NodeId Lifter::after_format_check() const {
    if (!python::defers_annotations(unit_.code.version) || unit_.code.positional_only_count != 1 ||
        unit_.code.name == "<lambda>")
        return graph_.entry;
    const NodeId branch = test_at(graph_, graph_.entry);
    return branch != kNoNode && graph_[graph_[branch].next.to].op == Op::Builtin ? graph_[branch].jump.to
                                                                                 : graph_.entry;
}

std::vector<DeferredAnnotation> Lifter::deferred_annotations() {
    std::vector<DeferredAnnotation> found;
    std::int64_t condition = -1;
    std::int32_t line = kNoLine;
    NodeId id = after_format_check();
    for (NodeId steps = 0; graph_[id].op != Op::Return; id = graph_[id].next.to) {
        const Node& node = graph_[id];
        if (node.exits() || ++steps > graph_.size())
            fail("annotations come from a function that source cannot spell");
        if (depth() == 1) line = node.line;
        if (node.op == Op::Branch) {  // `if 3 in __conditional_annotations__`
            const Expr* test = pop();
            if (test->kind != ExprKind::Compare || !is_constant(test->items[0], ConstantKind::Int)) {
                fail("annotations come from a function that source cannot spell");
            }
            condition = test->items[0]->constant->integer;
        } else if (const NodeId key = node.is(Op::Copy, 2) ? graph_.follower(id, Op::Constant) : kNoNode;
                   key != kNoNode) {
            found.push_back(
                {graph_[key].constant->text, annotation(take()), line, std::exchange(condition, -1)});
            id = graph_[key].next.to;
            if (graph_[id].op != Op::StoreSubscript)
                fail("annotations come from a function that source cannot spell");
        } else if (node.op == Op::Unpack && node.arg == 1) {
            push(build_.expr(ExprKind::Starred, {pop()}));
        } else {
            id = step(id);
        }
    }
    const Expr* table = take();
    if (table->kind != ExprKind::Dict) fail("annotations come from a function that source cannot spell");
    for (const Expr* pair : table->items) {
        if (pair->kind != ExprKind::Pair || !is_constant(pair->items[0], ConstantKind::Str)) {
            fail("annotations are not names and values");
        }
        found.push_back({pair->items[0]->constant->text, annotation(pair->items[1])});
    }
    return found;
}

// `__conditional_annotations__.add(3)` becomes a placeholder that restore_annotations() fills in.
NodeId Lifter::conditional_annotation(NodeId id) {
    const NodeId number = graph_.annotation_number(id);
    if (number == kNoNode) return kNoNode;
    const NodeId add = graph_[number].next.to;
    write(StmtKind::Annotated, {nullptr, build_.constant(graph_[number].constant), nullptr}, add);
    return graph_[add].next.to;
}

}  // namespace dynascope

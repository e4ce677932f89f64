// Runs straight code on a stack of expressions, and writes the statements that come of it.
//
// An expression stays pending on the stack until a statement takes it. When the code does something that no
// idiom explains, pending values are first settled: moved into temporaries, oldest first. So the order of
// evaluation always holds, and a later pass folds the temporaries back where it can.
#pragma once

#include <optional>
#include <vector>

#include "flow/stack_effect.h"
#include "lift/unit.h"

namespace dynascope {

class Lifter {
  public:
    Lifter(Unit& unit, const Graph& graph);

    // Lifts a node, or the idiom that starts with it. Gives the last node used.
    NodeId step(NodeId id);

    // Lifts the code from `start` up to `end`, which must compute one value and write no statement.
    Expr* evaluate(NodeId start, NodeId end);

    // Lifts the assignment target from `start`, for which target_end() holds. Sets `last`.
    Expr* target(NodeId start, NodeId& last);

    // A Return, Raise or Reraise.
    void leave(NodeId id);

    void write_to(Block* block) { block_ = block; }
    [[nodiscard]] Block* block() const { return block_; }
    Stmt* write(StmtKind kind, std::initializer_list<Expr*> items, NodeId last);

    // Pops the top of the stack into one of our own variables.
    void assign_temporary(Expr* temporary);

    void push(Expr* value) { stack_.push_back(value); }
    Expr* pop() { return finish(take()); }
    Expr* pop_iterable();
    Expr* take();  // without making it fit to print
    [[nodiscard]] Expr* peek(std::size_t depth = 1) const;
    [[nodiscard]] bool is_between_statements() const { return pending() == 0; }
    [[nodiscard]] std::size_t depth() const { return stack_.size(); }

    // Leaves only values that statements in between cannot change.
    void settle();
    // Leaves only constants and temporaries, which also hold across loops and handlers.
    void pin(std::size_t count = SIZE_MAX);  // from the bottom
    // Builds the lists that Dynamo shuffles, since each way to a join has copies of its own.
    void pin_lists();

    // The stack must be settled. A copy shares no list with the original.
    [[nodiscard]] Exprs save() const;
    void restore(Exprs saved);

    // For code that is one expression. Its arguments stand in for its parameters.
    Expr* result(Exprs arguments = {});
    std::vector<DeferredAnnotation> deferred_annotations();

  private:
    // Within its lifetime, code must stay an expression.
    class Strict {
      public:
        explicit Strict(Lifter& lifter) : lifter_(lifter) { ++lifter_.strict_; }
        ~Strict() { --lifter_.strict_; }
        Strict(const Strict&) = delete;
        Strict& operator=(const Strict&) = delete;

      private:
        Lifter& lifter_;
    };

    // stack.cpp
    [[noreturn]] void fail(const char* cause) const;
    [[nodiscard]] std::size_t pending() const { return stack_.size() - settled_; }
    [[nodiscard]] bool is_settled(const Expr* value) const;
    void settle_slot(std::size_t index, bool pins);
    void settle(Expr*& value, bool pins);
    Expr* spill(Expr* value, std::string_view stem = "temp");
    void locate(const Expr* temporary, NodeId producer, std::uint32_t depth = 1);
    void release(std::string_view variable);
    Exprs take(std::size_t count);
    Exprs pop(std::size_t count);
    Expr* finish(Expr* value);
    Expr* finish_internal(Expr* value);
    Expr* finish_items(Expr* value);
    Expr* finish_index(Expr* index);
    void yield(Expr* value);

    // expressions.cpp
    NodeId compute(NodeId id);
    NodeId load(NodeId id);
    Expr* constant(const Constant* value);
    Expr* slice(Exprs bounds);
    Expr* attribute(Expr* object, const Node& node);
    Expr* comparison(CompareOp op);
    Expr* connective(const Node& node);
    Expr* field(const Node& node);
    Expr* joined_string(Exprs parts);
    Expr* template_string();
    NodeId arm(NodeId id);

    // containers.cpp
    Expr* display(ExprKind kind, std::size_t count);
    Expr* dictionary(const Node& node);
    void add_to_container(const Node& node);
    void add_mapping(Expr* dictionary, Expr* mapping, bool merges);
    Expr* spread(const Constant* sequence, ExprKind kind);
    NodeId comprehension(NodeId id);
    Expr* element(const Node& node);

    // calls.cpp
    NodeId call(NodeId id);
    Exprs arguments(const Node& node);
    Exprs unpacked_arguments(const Node& node);
    void add_keywords(std::vector<Expr*>& arguments, Expr* mapping);
    Expr* keyword(std::string_view name, Expr* value);

    // statements.cpp
    NodeId statement(NodeId id);
    NodeId copy(NodeId id);
    NodeId exchange(NodeId id);
    NodeId assign(NodeId id, std::size_t count = 1);
    NodeId store(NodeId id);
    NodeId unpack(NodeId id);
    NodeId in_place(NodeId id);
    NodeId chained_assignment(NodeId id);
    NodeId augmented_assignment(NodeId id);
    Expr* parallel_targets(NodeId start, std::size_t count, NodeId& last);
    Expr* stored_place(const Node& node);
    void remove(NodeId id);

    // imports.cpp
    NodeId import(NodeId id);
    NodeId import_from(NodeId id, const Constant& names, std::string_view module);
    NodeId import_module(NodeId id);

    // definitions.cpp
    void make_function(const Node& node);
    NodeId define(NodeId id);
    Expr* definition(Stmt* statement);
    Stmt* function(const Expr* closure);
    Stmt* class_definition(const Expr* closure, Exprs arguments);
    Expr* function_value(const Expr* closure);
    Expr* rebuilt_function(const Expr* closure);
    Expr* inline_call(const Expr* closure, Exprs arguments);
    [[nodiscard]] bool captures_by_name(const Expr* closure) const;
    bool add_defaults(const Expr* closure, Exprs parameters);
    void type_construct(const Node& node);
    [[nodiscard]] bool precedes_generic(NodeId id) const;

    // annotations.cpp
    Expr* annotation(Expr* value);
    void annotate(const Expr* closure, Stmt* function);
    std::vector<DeferredAnnotation> read_annotations(const Expr* closure);
    NodeId conditional_annotation(NodeId id);
    [[nodiscard]] NodeId after_format_check() const;

    // shuffles.cpp: lists that Dynamo builds only to take them apart again.
    bool fold_shuffle(const Node& node);
    bool fold_index(const Node& node);
    bool fold_unpack(const Node& node);
    [[nodiscard]] bool is_display(const Expr* value) const;
    [[nodiscard]] bool holds(const Expr* value, const Expr* list) const;
    void escape(Expr* display);

    Unit& unit_;
    const Graph& graph_;
    const Builder& build_;
    const bool is_dynamo_;
    ArenaVector<Expr*> stack_;
    std::size_t settled_ = 0;  // the values below this are settled
    Block* block_ = nullptr;
    NodeId here_ = kNoNode;
    int strict_ = 0;
    bool is_settling_ = false;
    Exprs arguments_;
    Exprs type_parameters_;  // of the generic class that this code creates
};

// The code of a lambda, a comprehension or an annotation, which becomes an expression in the unit around it.
struct InlinedCode {
    InlinedCode(Unit& outer, const Graph& outer_graph, const Expr* closure, NodeId at);

    const Nesting nesting;
    Unit unit;
    const Graph graph;
    Lifter lifter;
};

// The parameters of a function, in the order of its variables, without annotations or defaults.
Exprs parameters_of(Job& job, const Code& code);

// Moves `*args` before the keyword-only parameters, where source has it.
void order_for_source(Exprs parameters);

// Turns the code by which a module or class records annotations back into annotated statements.
void restore_annotations(Unit& unit, const Graph& graph, Block& body);

// Replaces the tests that patterns compile to by Case nodes.
void find_patterns(Unit& unit, Graph& graph);

}  // namespace dynascope

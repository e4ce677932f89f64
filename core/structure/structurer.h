// Turns a graph into nested statements, by descending through it as the compiler descended through the
// source.
//
// Code is written into a block until control reaches a node that cannot go there, such as a join. That leaves
// a hole. Holes travel outward as the statements around them close. One is filled when its target is placed
// next, or else by a `break`, `continue` or `return`, or, as a last resort, by a copy of the target's code.
#pragma once

#include <optional>
#include <vector>

#include "flow/order.h"
#include "lift/lifter.h"

namespace dynascope {

// How a node with two successors reads as a test, and what each side finds on the stack.
struct Fork {
    Expr* test = nullptr;
    Exprs if_true;
    Exprs if_false;
};

// For a Branch, or a ForIter that no `for` statement accounts for.
Fork lift_fork(Unit& unit, const Graph& graph, Lifter& lifter, NodeId id);

// A loop whose body never reaches its end leaves no cycle, only forward jumps. So it is found by failing
// without it.
struct OnceLoop {
    NodeId head = kNoNode;  // of the first compound statement in it
    NodeId exit = kNoNode;
};

// What earlier tries at one graph have learnt.
struct Hints {
    std::vector<OnceLoop> once_loops;
    std::vector<NodeId> false_exits;  // looked like the code after a `while`, but an inner loop leads there
};

class Structurer {
  public:
    Structurer(Unit& unit, const Graph& graph, Lifter& lifter, Hints& hints);

    // Throws Unstructured if the graph has no such form.
    Block run();

    // After a failure, adds a hint that may mend it. False if there is none to try.
    bool learn();

  private:
    struct Hole {
        Block* block = nullptr;
        Exprs stack;
        std::int32_t frame = 0;  // the serial number of the innermost frame around it
        std::int32_t line =
            kNoLine;  // of the `pass`, `break`, `continue` or `return` that seems to stand here
    };
    struct Exit {
        NodeId target = kNoNode;
        ArenaVector<Hole> holes;
    };
    using Exits = ArenaVector<Exit>;

    enum class FrameKind : std::uint8_t {
        Function,
        While,
        For,
        Try,
        Handler,
        StarHandler,
        Protected,
        Finally,
        With
    };

    // A statement that is being written, and what it takes to leave it.
    struct Frame {
        FrameKind kind = FrameKind::Function;
        RegionId region = kNoRegion;
        std::int32_t id = 0;    // what its cleanup nodes carry in `aux`
        NodeId head = kNoNode;  // of a loop; for a handler, the node that binds its name
        NodeId exit = kNoNode;  // of a `while` or an `except*` clause
        Exprs stack;            // at the head of a loop
        Exits breaks;
        Frame* outer = nullptr;
        std::int32_t serial = 0;
        bool may_end_anywhere = false;  // it or a frame around it has an `exit`
    };

    class Inside {
      public:
        Inside(Structurer& owner, Frame& frame) : owner_(owner) {
            frame.outer = std::exchange(owner.frame_, &frame);
            frame.serial = ++owner.frames_made_;
            frame.may_end_anywhere =
                frame.exit != kNoNode || (frame.outer != nullptr && frame.outer->may_end_anywhere);
        }
        ~Inside() { owner_.frame_ = owner_.frame_->outer; }
        Inside(const Inside&) = delete;
        Inside& operator=(const Inside&) = delete;

      private:
        Structurer& owner_;
    };

    enum class JumpKind : std::uint8_t { None, Continue, Break, Return };
    struct Jump {
        JumpKind kind = JumpKind::None;
        NodeId node = kNoNode;  // where a break leads; the constant or the end that is returned
        Frame* loop = nullptr;
        explicit operator bool() const { return kind != JumpKind::None; }
    };

    // sequence.cpp
    Exits sequence(Edge start, Block* block, bool is_placed = false, std::int32_t line = kNoLine);
    std::optional<Exits> compound(NodeId id, Block* block);
    Exits resume(Exits exits, NodeId head, Block* block);
    NodeId place(Exits& exits, NodeId head);
    void copy_into_holes(Exits& exits, std::size_t index);
    void gather(Exits& exits, Block* block);
    Exits hole(Edge edge, Block* block, std::int32_t line = kNoLine);
    Exprs unify(std::span<Hole> holes);
    static void merge(Exits& into, Exits from);
    static void add(Exits& into, Exit exit);
    [[nodiscard]] bool leaves_frame(NodeId id) const;
    [[nodiscard]] bool only_computes(const Node& node) const;
    [[nodiscard]] bool follows_arm(NodeId id) const;
    [[nodiscard]] bool is_open_loop(NodeId id) const;
    [[nodiscard]] bool drops_iterator(const Node& node) const;
    [[nodiscard]] RegionId region_entered_at(NodeId id) const;
    [[noreturn]] void fail(const char* cause, NodeId id) const;

    // jumps.cpp
    [[nodiscard]] NodeId after_cleanup(const Frame& frame, NodeId id) const;
    [[nodiscard]] NodeId after_name_cleanup(const Frame& frame, NodeId id) const;
    [[nodiscard]] Jump jump_to(NodeId target, bool may_use_loop = true) const;
    bool return_value(NodeId id);
    void close(Exit& exit, Jump jump);
    void note_unreached(NodeId target);
    void close_all_but(Exits& exits, NodeId kept);
    void close_up_to_line(Exits& exits, std::int32_t last_line, bool in_handler);
    [[nodiscard]] bool are_explicit(const Exits& exits, std::int32_t last_line = INT32_MAX) const;
    Exits leave(const Frame& frame, Exits exits) const;

    // conditionals.cpp
    Exits conditional(NodeId id, Block* block);
    [[nodiscard]] std::int32_t position(NodeId from, Edge edge) const;
    [[nodiscard]] bool make_assertion(Stmt* statement, NodeId branch, Edge failing) const;
    [[nodiscard]] std::int32_t alternative_line(Edge alternative, std::int32_t line) const;
    Exits arm(Edge start, Block* block, Edge alternative, std::int32_t line, bool is_placed = false);
    Exits match(NodeId id, Block* block);
    Expr* guard(const Node& pattern, Edge& success, Edge& failure);

    // loops.cpp
    [[nodiscard]] bool starts_loop(NodeId id, RegionId entered) const;
    Exits for_loop(NodeId id, Block* block);
    Exits once_loop(OnceLoop loop, Block* block);
    Exits while_loop(NodeId head, Block* block);
    Exits finish_loop(Stmt* loop, Frame& frame, Edge exhausted, Exprs stack, Block* block);
    void finish_body(Exits exits);

    // loop_exits.cpp
    std::vector<NodeId> mark_loop(NodeId head);
    [[nodiscard]] bool is_marked(NodeId id) const { return marks_[static_cast<std::size_t>(id)] == mark_; }
    NodeId choose_exit(NodeId head, const std::vector<NodeId>& members, NodeId test_exit);
    [[nodiscard]] NodeId returned_at(NodeId id) const;

    // handlers.cpp
    Exits try_finally(RegionId id, NodeId entry);
    Exits try_except(RegionId id, NodeId entry, Block* block);
    Exits except_clauses(RegionId id, Stmt* statement, Exprs stack);
    Exits except_body(RegionId id, Edge start, Stmt* clause, NodeId next_clause);
    [[nodiscard]] bool ends_star_clause(const Frame& frame, NodeId id) const;
    Exits with(NodeId id, Block* block);
    [[nodiscard]] Edge after_suppression(RegionId region, const Node& enter) const;
    Exprs handler_stack(RegionId id, Exprs at_entry) const;
    Expr* receive(NodeId start, Edge& onward);

    Unit& unit_;
    const Graph& graph_;
    Lifter& lifter_;
    const Builder& build_;
    const Order order_;
    Frame* frame_ = nullptr;
    std::int32_t frames_made_ = 0;
    std::int32_t arm_frame_ = 0;
    std::int32_t arm_end_ = INT32_MAX;  // the line on which the alternative to the arm being written starts
    std::int64_t steps_left_;
    std::vector<std::int32_t> marks_;
    std::int32_t mark_ = 0;
    Hints& hints_;
    bool is_false_exit_ = false;  // of `unreached_`
    ArenaVector<NodeId> heads_;   // of the compound statements met
    NodeId unreached_ = kNoNode;  // the last target that no jump could spell
};

// The general tier: one loop that runs the graph's blocks by number. It fits any graph.
Block dispatch(Unit& unit, const Graph& graph);

}  // namespace dynascope

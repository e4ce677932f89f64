// The abstract interpreter behind lower(), shared by the lower_*.cpp files.
#pragma once

#include <functional>
#include <queue>
#include <vector>

#include "flow/stack_effect.h"
#include "support/arena.h"

namespace dynascope {

// What a slot of the interpreter's stack holds. Only the first two are on the graph's stack.
enum class SlotKind : std::uint8_t {
    Value,
    Keywords,   // the names of a coming call's keyword arguments
    Null,       // also a bound `self` and an iterator's index
    Hidden,     // a variable that an inlined comprehension put aside; `id` is its index
    Exit,       // an `__exit__` method; `id` pairs it with its `with`
    Exception,  // the exception being handled; `id` is the try's region, as for the next two
    Caught,     // on 3.10, the instance under the Exception's type
    Saved,      // the exception state to restore, and other bookkeeping
};

template <class Enum>
std::uint8_t flag_of(Enum value) {
    return static_cast<std::uint8_t>(value);
}

inline bool is_pop_jump(Opcode opcode) {
    return opcode == Opcode::POP_JUMP_IF_FALSE || opcode == Opcode::POP_JUMP_IF_TRUE ||
           opcode == Opcode::POP_JUMP_IF_NONE || opcode == Opcode::POP_JUMP_IF_NOT_NONE;
}

class Lowering {
  public:
    Lowering(const Code& code, std::span<const Instruction> instructions, bool is_expression, Arena& arena,
             Arena& scratch);
    Graph run();

  private:
    using Index = std::int32_t;  // of an instruction

    struct Slot {
        SlotKind kind = SlotKind::Value;
        std::int32_t id = 0;
        [[nodiscard]] bool is_value() const { return kind <= SlotKind::Keywords; }
    };
    // Plain values are only counted. The other slots form linked lists that share their tails, so a state is
    // cheap to keep.
    struct SpecialSlot : Slot {
        std::int32_t height = 0;  // of the stack that it is the top of
        std::int32_t below = 0;
    };
    // An entry of 3.10's block stack.
    struct SetupBlock {
        std::int32_t below = 0;
        RegionId region = kNoRegion;
    };
    struct State {
        std::int32_t height = 0;
        std::int32_t values = 0;
        std::int32_t special = 0;  // the topmost
        std::int32_t block = 0;
    };
    struct Site {
        State state;
        bool reached = false;
        bool is_target = false;
        bool starts_loop = false;
        bool is_continue = false;  // although it has no line of its own
        bool followed = false;
        NodeId node = kNoNode;             // the first that the instruction gave
        Index passes_to = kNoInstruction;  // where control goes if it gave none
        Index anchor = kNoInstruction;
        RegionId region = kUnknownRegion;  // of which the instruction is the handler
    };
    struct Landing {
        Index handler = kNoInstruction;
        std::uint32_t height = 0;
        bool lasti = false;
        bool scheduled = false;
    };
    static constexpr RegionId kUnknownRegion = -2;

    // lower.cpp: the walk, the stack and the edges.
    void step();
    void pass();
    void reach(Index target, State state);
    void go_to(Index target);
    NodeId emit(Op op, std::int32_t arg = 0, std::uint8_t flag = 0);
    void operate(Op op, std::int32_t arg = 0, std::uint8_t flag = 0);
    void fork(NodeId node, Index yes, State if_yes, Index no, State if_no);
    void follow_to_node(Index start);
    Edge resolve(Index start, std::int32_t line);
    void connect();
    void connect_regions();
    [[noreturn]] void fail(std::string_view cause) const;

    void push_values(std::int32_t count);
    void push(SlotKind kind = SlotKind::Value, std::int32_t id = 0);
    Slot pop();
    std::int32_t drop(std::uint32_t count);
    [[nodiscard]] Slot peek(std::uint32_t depth = 1) const;
    [[nodiscard]] std::int32_t values_within(std::uint32_t depth) const;
    [[nodiscard]] bool top_is(SlotKind kind) const { return state_.height > 0 && peek().kind == kind; }
    [[nodiscard]] State without(std::uint32_t count) const;
    [[nodiscard]] const SpecialSlot& special(std::int32_t index) const {
        return specials_[static_cast<std::size_t>(index)];
    }

    [[nodiscard]] const Instruction& at(Index index) const {
        if (static_cast<std::size_t>(index) >= instructions_.size()) fail_past_end();
        return instructions_[static_cast<std::size_t>(index)];
    }
    [[noreturn]] void fail_past_end() const;
    Site& site(Index index) { return sites_[static_cast<std::size_t>(index)]; }
    [[nodiscard]] bool is(Index index, Opcode opcode) const;
    [[nodiscard]] bool is(Index index, Opcode opcode, std::uint32_t arg) const;
    [[nodiscard]] bool continues(Index index, Opcode opcode) const;
    [[nodiscard]] bool loads_none(Index index) const;
    [[nodiscard]] Index skip_nops(Index index) const;

    // lower_names.cpp
    bool lower_variable(const Instruction& instruction);
    void constant(std::uint32_t index);
    void implied_constant(ConstantKind kind, std::int64_t integer = 0);
    void common_constant(std::uint32_t index);
    void variable(Op op, Scope scope, std::uint32_t index);
    void load_fast(std::uint32_t index);
    void store(Scope scope, std::uint32_t index);
    void named(Op op, std::uint32_t index, std::uint8_t flag = 0);

    // lower_moves.cpp
    bool lower_shuffle(const Instruction& instruction);
    void discard();
    void copy(std::uint32_t depth);
    void swap(std::uint32_t depth);
    void rotate(std::uint32_t depth);

    // lower_values.cpp
    bool lower_value(const Instruction& instruction);
    bool lower_call(const Instruction& instruction);
    void lower_intrinsic(const Instruction& instruction);
    void add_to_container(Op op, std::uint32_t depth);
    void build(Op op, std::uint32_t count);
    void test_subject(Op op, std::int32_t arg = 0, std::uint8_t flag = 0);
    void call(std::uint32_t slots, bool has_keywords);
    [[nodiscard]] std::int32_t count(std::uint32_t arg) const;

    // lower_control.cpp: jumps, loops, awaits and returns.
    bool lower_control(const Instruction& instruction);
    bool lower_keeping_branch();
    [[nodiscard]] Index keeping_branch_at(Index copy) const;
    void branch(bool jumps_if, Keep keep);
    void for_iter();
    void async_for(Index anext, Index end);
    [[nodiscard]] Index after_send(Index start) const;
    [[nodiscard]] bool is_bare_continue() const;
    [[nodiscard]] bool encloses_loop();
    [[nodiscard]] bool is_tested(Index index) const;
    bool lower_end();
    [[nodiscard]] Index after_class_epilogue(Index start) const;

    // lower_handlers.cpp: regions, `try` and `with`.
    bool lower_handler(const Instruction& instruction);
    bool lower_with_entry();
    bool lower_with_exit();
    bool lower_star_setup();
    void enter_with(bool is_async, Index next);
    void setup_block(Index handler);
    RegionId current_region() {
        if (!code_.exception_table.empty()) return region_by_table();
        return blocks_[static_cast<std::size_t>(state_.block)].region;
    }
    RegionId region_by_table();
    RegionId region_of(const Instruction& instruction, int nesting = 0);
    RegionId add_region(RegionKind kind, RegionId parent, Landing landing);
    [[nodiscard]] Index end_of_erased_handler(Index handler) const;
    [[nodiscard]] bool is_momentary_handler(Index handler) const;
    [[nodiscard]] bool clears_name(Index start) const;
    void schedule_handlers(RegionId innermost);

    const Code& code_;
    const Version version_;
    std::span<const Instruction> instructions_;
    Arena& arena_;
    Graph graph_;
    std::span<Site> sites_;
    ArenaVector<SpecialSlot> specials_;
    ArenaVector<SetupBlock> blocks_;
    ArenaVector<Landing> landings_;  // one for each region
    ArenaVector<std::int32_t> value_return_lines_;
    std::priority_queue<Index, ArenaVector<Index>, std::greater<>> pending_;
    std::int64_t pushed_ = 0;

    Index here_ = 0;
    Index next_ = 0;  // kNoInstruction once the instruction has named its successors
    State state_;
    NodeId last_ = kNoNode;  // the newest node of this instruction
    NodeId end_ = kNoNode;
};

}  // namespace dynascope

// Lowers branches, loops, awaits and returns.
#include <algorithm>

#include "flow/lowering.h"

namespace dynascope {

bool Lowering::lower_control(const Instruction& instruction) {
    using enum Opcode;
    switch (instruction.opcode) {
        case POP_JUMP_IF_TRUE:
        case POP_JUMP_FORWARD_IF_TRUE:
        case POP_JUMP_BACKWARD_IF_TRUE: branch(true, Keep::Neither); break;
        case POP_JUMP_IF_FALSE:
        case POP_JUMP_FORWARD_IF_FALSE:
        case POP_JUMP_BACKWARD_IF_FALSE: branch(false, Keep::Neither); break;
        case JUMP_IF_TRUE_OR_POP: branch(true, Keep::IfTrue); break;
        case JUMP_IF_FALSE_OR_POP: branch(false, Keep::IfFalse); break;
        case POP_JUMP_IF_NONE:
        case POP_JUMP_FORWARD_IF_NONE:
        case POP_JUMP_BACKWARD_IF_NONE:
        case POP_JUMP_IF_NOT_NONE:
        case POP_JUMP_FORWARD_IF_NOT_NONE:
        case POP_JUMP_BACKWARD_IF_NOT_NONE:
            implied_constant(ConstantKind::None);
            operate(Op::Compare, 0, static_cast<std::uint8_t>(CompareOp::Is));
            branch(instruction.opcode == POP_JUMP_IF_NONE || instruction.opcode == POP_JUMP_FORWARD_IF_NONE ||
                       instruction.opcode == POP_JUMP_BACKWARD_IF_NONE,
                   Keep::Neither);
            break;
        case GET_ITER:
            if (version_ >= 15 && instruction.arg != 0) {
                operate(Op::YieldFrom);
                next_ = after_send(here_ + 1);
            } else {
                operate(Op::Iterate);
                if (version_ >= 15) push(SlotKind::Null);
            }
            break;
        case GET_AITER: operate(Op::Iterate, 0, 1); break;
        case FOR_ITER: for_iter(); break;
        case GET_ANEXT: async_for(here_, instruction.handler); break;
        case GET_AWAITABLE:
        case GET_YIELD_FROM_ITER:
            operate(instruction.opcode == GET_AWAITABLE ? Op::Await : Op::YieldFrom);
            next_ = after_send(here_ + 1);
            break;
        case YIELD_VALUE: operate(Op::Yield); break;
        case RETURN_CONST:
            if (lower_end()) break;
            constant(instruction.arg);
            [[fallthrough]];
        case RETURN_VALUE:
            operate(Op::Return);
            if (graph_.is_expression)
                graph_[last_].line = 0;  // Its copies take their lines from their neighbours.
            next_ = kNoInstruction;
            break;
        case RAISE_VARARGS:
            if (instruction.arg > 2) fail("a raise has too many operands");
            operate(Op::Raise, count(instruction.arg));
            next_ = kNoInstruction;
            break;
        default: return false;
    }
    return true;
}

// Whether this is the jump of `if test: continue` on one line. A branch that the compiler turned round looks
// the same, but on 3.13 and 3.14 it has lost its handler.
bool Lowering::is_bare_continue() const {
    if ((version_ != 13 && version_ != 14) || !is(here_, Opcode::JUMP_BACKWARD) ||
        at(here_).handler == kNoInstruction)
        return false;
    const Index branch = here_ - (is(here_ - 1, Opcode::NOT_TAKEN) ? 2 : 1);
    return branch >= 0 && is_pop_jump(at(branch).opcode) && at(branch).target == here_ + 1;
}

// Whether this no-op is a `while True:` whose body starts with another loop. Without a node for it, the two
// would share a head. Before 3.14, a `continue` makes one loop look like that.
bool Lowering::encloses_loop() {
    if (version_ < 14 || !site(here_).starts_loop) return false;
    for (Index index = here_; is(index, Opcode::NOP) && index + 1 < std::ssize(sites_);) {
        if (site(++index).starts_loop) return true;
    }
    return false;
}

bool Lowering::is_tested(Index index) const {
    const Index user = skip_nops(index + 1);
    return is(user, Opcode::POP_JUMP_IF_FALSE) || is(user, Opcode::POP_JUMP_IF_TRUE) ||
           is(user, Opcode::UNARY_NOT);
}

void Lowering::branch(bool jumps_if, Keep keep) {
    const NodeId node = emit(Op::Branch, 0, static_cast<std::uint8_t>(keep));
    const State kept = state_;
    if (!pop().is_value()) fail("what is tested is no value");
    const State jumping = keep == Keep::Neither ? state_ : kept;
    const Index target = at(here_).target;
    if (jumps_if) {
        fork(node, target, jumping, here_ + 1, state_);
    } else {
        fork(node, here_ + 1, state_, target, jumping);
    }
}

// The jump of `COPY 1; TO_BOOL; POP_JUMP_IF_*; POP_TOP`, which is how `and` and `or` look from 3.12.
Lowering::Index Lowering::keeping_branch_at(Index copy) const {
    if (!is(copy, Opcode::COPY, 1)) return kNoInstruction;
    const Index jump = copy + (continues(copy + 1, Opcode::TO_BOOL) ? 2 : 1);
    const bool tests =
        continues(jump, Opcode::POP_JUMP_IF_FALSE) || continues(jump, Opcode::POP_JUMP_IF_TRUE);
    return tests && is(skip_nops(jump + 1), Opcode::POP_TOP) ? jump : kNoInstruction;
}

bool Lowering::lower_keeping_branch() {
    // `any(x for ...)` and its kin check for the builtin and inline it. The plain call means the same.
    if (is(here_ + 1, Opcode::LOAD_COMMON_CONSTANT) && at(here_ + 1).arg < std::size(kCommonBuiltins) &&
        is(here_ + 2, Opcode::IS_OP, 0) && is(here_ + 3, Opcode::POP_JUMP_IF_FALSE)) {
        next_ = at(here_ + 3).target;
        return true;
    }
    const Index jump = keeping_branch_at(here_);
    if (jump == kNoInstruction || !peek().is_value()) return false;
    const bool jumps_if = is(jump, Opcode::POP_JUMP_IF_TRUE);
    Index target = at(jump).target;
    // A threaded jump lands on the POP_TOP of another such branch.
    bool keeps = true;
    for (Index copy = target - 2; is(target, Opcode::POP_TOP) && copy >= target - 4 && keeps; --copy) {
        const Index other = keeping_branch_at(copy);
        keeps = other == kNoInstruction || skip_nops(other + 1) != target;
    }
    if (!keeps) ++target;
    const Keep keep = keeps ? (jumps_if ? Keep::IfTrue : Keep::IfFalse) : Keep::Neither;
    const NodeId node = emit(Op::Branch, 0, static_cast<std::uint8_t>(keep));
    const State kept = state_;
    pop();
    const Index onward = skip_nops(jump + 1) + 1;
    if (jumps_if) {
        fork(node, target, keeps ? kept : state_, onward, state_);
    } else {
        fork(node, onward, state_, target, keeps ? kept : state_);
    }
    return true;
}

void Lowering::for_iter() {
    const NodeId node = emit(Op::ForIter);
    const State before = state_;
    push();
    const State running = std::exchange(state_, before);
    if (drop(version_ >= 15 ? 2 : 1) != 1) fail("what is iterated is no value");
    // From 3.12 an exhausted loop skips the instructions that would pop its iterator.
    const Index skipped = version_ >= 13 ? 2 : (version_ == 12 ? 1 : 0);
    fork(node, here_ + 1, running, at(here_).target + skipped, state_);
}

void Lowering::async_for(Index anext, Index end) {
    if (!is(end, Opcode::END_ASYNC_FOR)) fail("an async loop has no end");
    Index body = after_send(anext + 1);
    if (version_ == 10 && !is(body++, Opcode::POP_BLOCK)) fail("an async loop has no body");
    const NodeId node = emit(Op::ForIter, 0, 1);
    const State before = state_;
    push();
    const State running = std::exchange(state_, before);
    if (drop(1) != 1) fail("what is iterated is no value");
    fork(node, body, running, end + 1, state_);
}

// Past the loop that delegates to an iterator or an awaitable.
Lowering::Index Lowering::after_send(Index start) const {
    const Index none = is(start, Opcode::PUSH_NULL) ? start + 1 : start;
    if (loads_none(none) && is(none + 1, Opcode::YIELD_FROM)) return none + 2;
    if (!loads_none(none) || !is(none + 1, Opcode::SEND)) fail("an await is incomplete");
    const Index target = at(none + 1).target;
    return is(target, Opcode::END_SEND) ? target + 1 : target;
}

// Past the stores with which the compiler closes a class body.
Lowering::Index Lowering::after_class_epilogue(Index start) const {
    const auto stores = [&](Index index, std::string_view name) {
        return is(index, Opcode::STORE_NAME) && at(index).arg < code_.names.size() &&
               code_.names[at(index).arg] == name;
    };
    Index index = start;
    if (version_ >= 13 && is(index, Opcode::LOAD_CONST) && stores(index + 1, "__static_attributes__"))
        index += 2;
    if (stores(index + 1, "__classdictcell__")) index += 2;
    return index;
}

// `return None`, or what stands for it in a class body.
bool Lowering::lower_end() {
    if (graph_.is_expression || state_.values != 0 || last_ != kNoNode) return false;
    const bool is_class = !code_.has(code_flag::kOptimized) && code_.name != "<module>";
    const Index none = is_class ? after_class_epilogue(here_) : here_;
    const Index exit = is(none, Opcode::RETURN_CONST) ? none : skip_nops(none + 1);
    const bool returns_cell = is_class && is(none + 2, Opcode::STORE_NAME) &&
                              is(none + 3, Opcode::RETURN_VALUE) &&
                              (is(none + 1, Opcode::COPY, 1) || is(none + 1, Opcode::DUP_TOP));
    if (!returns_cell) {
        if (exit != none && current_region() != kNoRegion) return false;
        if (!loads_none(none) || (exit != none && !is(exit, Opcode::RETURN_VALUE))) return false;
        // Sharing the return, or its line, with another value makes this an arm of a conditional expression.
        if (exit != none && sites_[static_cast<std::size_t>(exit)].is_target) return false;
        const Index before = here_ - (is(here_ - 1, Opcode::NOT_TAKEN) ? 2 : 1);
        const bool starts_arm = before >= 0 && at(before).line == at(exit).line && version_ != 11 &&
                                (is(before, Opcode::RETURN_VALUE) || is(before, Opcode::RETURN_CONST) ||
                                 at(before).target != kNoInstruction);
        if (code_.has(code_flag::kOptimized) && starts_arm && state_.height == 0 &&
            std::ranges::binary_search(value_return_lines_, at(exit).line)) {
            return false;
        }
    }
    if (end_ == kNoNode) end_ = graph_.add({.op = Op::End, .instruction = here_});
    site(here_).node = end_;
    if (!is_class && here_ > 0 && at(here_).line > at(here_ - 1).line) site(here_).anchor = here_;
    next_ = kNoInstruction;
    return true;
}

}  // namespace dynascope

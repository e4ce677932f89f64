// Lowers exception handlers and `with`, and builds the tree of regions.
#include "flow/lowering.h"

namespace dynascope {
namespace {

constexpr int kDeepestRegions = 200;

bool is_store(Opcode opcode) {
    return opcode == Opcode::STORE_FAST || opcode == Opcode::STORE_NAME || opcode == Opcode::STORE_DEREF ||
           opcode == Opcode::STORE_GLOBAL;
}

}  // namespace

RegionId Lowering::region_by_table() {
    const Instruction& instruction = at(here_);
    // From 3.13 the instruction before a jump makes the test, and the jump often has no handler.
    if (version_ >= 13 && is_pop_jump(instruction.opcode) && here_ > 0 && !site(here_).is_target &&
        (instruction.handler == kNoInstruction || is(here_ - 1, Opcode::TO_BOOL))) {
        return region_of(at(here_ - 1));
    }
    if (instruction.handler != kNoInstruction) return region_of(instruction);
    // Turning a backward branch around, the compiler loses its handler.
    const bool is_turned =
        here_ > 0 && is_pop_jump(instruction.opcode) && is(skip_nops(here_ + 1), Opcode::JUMP_BACKWARD);
    return is_turned ? region_of(at(here_ - 1)) : kNoRegion;
}

bool Lowering::clears_name(Index start) const {
    return loads_none(start) && is_store(at(start + 1).opcode) && at(start + 2).arg == at(start + 1).arg;
}

// The last instruction of a handler that the source implies and does not show, or kNoInstruction.
Lowering::Index Lowering::end_of_erased_handler(Index handler) const {
    if (is(handler, Opcode::END_ASYNC_FOR) || is(handler, Opcode::CLEANUP_THROW)) return handler;
    if (is(handler, Opcode::CALL_INTRINSIC_1, 3)) return handler + 1;  // turns StopIteration into an error
    Index index = clears_name(handler) ? handler + 3 : handler;
    if (index != handler && is(index, Opcode::RERAISE, 1)) return index;
    if (is(index, Opcode::LIST_APPEND, 3) && is(index + 1, Opcode::POP_TOP)) return index;  // of `except*`
    if (!is(handler, Opcode::SWAP) || version_ < 12) return kNoInstruction;
    while (is(index, Opcode::SWAP) || is(index, Opcode::POP_TOP) || is(index, Opcode::STORE_FAST) ||
           is(index, Opcode::STORE_FAST_STORE_FAST)) {
        ++index;  // A comprehension restores the variables that it hid.
    }
    return is(index, Opcode::RERAISE, 0) ? index : kNoInstruction;
}

// Hand-made code may make its exception the current one for just a moment, with no cleanup, as nothing can
// raise.
bool Lowering::is_momentary_handler(Index handler) const {
    return !is(at(handler).handler, Opcode::COPY, 3) &&
           (is(handler + 1, Opcode::POP_TOP) || is(handler + 1, Opcode::STORE_FAST)) &&
           is(handler + 2, Opcode::POP_EXCEPT);
}

RegionId Lowering::region_of(const Instruction& instruction, int nesting) {
    const Index handler = instruction.handler;
    if (handler == kNoInstruction) return kNoRegion;
    if (site(handler).region != kUnknownRegion) return site(handler).region;
    if (nesting > kDeepestRegions) fail("handlers nest deeper than 200, or protect each other");

    const Landing landing{handler, instruction.handler_depth, instruction.handler_lasti};
    RegionId id = kNoRegion;
    if (const Index end = end_of_erased_handler(handler); end != kNoInstruction) {
        id = region_of(at(end), nesting + 1);
    } else if (is(handler, Opcode::COPY, 3) && is(handler + 1, Opcode::POP_EXCEPT) &&
               is(handler + 2, Opcode::RERAISE)) {
        id = add_region(RegionKind::Handling, region_of(at(handler + 2), nesting + 1), Landing{});
    } else if (is(handler, Opcode::PUSH_EXC_INFO) && !is_momentary_handler(handler)) {
        const RegionId handling = region_of(at(handler), nesting + 1);
        if (handling == kNoRegion || graph_.region(handling).kind != RegionKind::Handling ||
            graph_.region(handling).twin != kNoRegion) {
            fail("a handler does not restore the exception state");
        }
        id = add_region(RegionKind::CatchAll, graph_.region(handling).parent, landing);
        graph_.region(id).twin = handling;
        graph_.region(handling).twin = id;
    } else {
        id = add_region(RegionKind::Raw, kNoRegion, landing);
    }
    return site(handler).region = id;
}

RegionId Lowering::add_region(RegionKind kind, RegionId parent, Landing landing) {
    const std::int32_t level = parent == kNoRegion ? 1 : graph_.region(parent).level + 1;
    if (level > kDeepestRegions) fail("handlers nest deeper than 200");
    graph_.regions.push_back({.kind = kind, .parent = parent, .level = level});
    landings_.push_back(landing);
    return static_cast<RegionId>(landings_.size()) - 1;
}

// The first node under a handler makes that handler reachable, and those around it.
void Lowering::schedule_handlers(RegionId innermost) {
    const State saved = state_;
    for (RegionId id = innermost; id != kNoRegion; id = graph_.region(id).parent) {
        Landing& landing = landings_[static_cast<std::size_t>(id)];
        if (std::exchange(landing.scheduled, true)) break;
        if (landing.handler == kNoInstruction) continue;
        state_ = saved;
        while (static_cast<std::uint32_t>(state_.height) > landing.height) pop();
        // Some versions of Dynamo count the result of `__enter__` in the depth of a `with`.
        if (is(landing.handler + 1, Opcode::WITH_EXCEPT_START) && state_.height > 0 && peek().is_value())
            pop();
        graph_.region(id).depth = state_.values;
        if (landing.lasti) push(SlotKind::Saved, id);
        push(graph_.region(id).kind == RegionKind::Raw ? SlotKind::Value : SlotKind::Exception, id);
        reach(landing.handler, state_);
    }
    state_ = saved;
}

// A SETUP_* instruction of 3.10. The stack must be as the handler will find it.
void Lowering::setup_block(Index handler) {
    const RegionId parent = current_region();
    const auto enter = [&](RegionId region) {
        blocks_.push_back({state_.block, region});
        state_.block = static_cast<std::int32_t>(blocks_.size()) - 1;
    };
    if (clears_name(handler) && is(handler + 3, Opcode::RERAISE, 1)) {
        enter(parent);
        return;
    }
    if (site(handler).region == kUnknownRegion) {
        const RegionId handling = add_region(RegionKind::Handling, parent, Landing{});
        const RegionId id = add_region(RegionKind::CatchAll, parent, {.handler = handler, .scheduled = true});
        graph_.region(id).twin = handling;
        graph_.region(id).depth = state_.values;
        graph_.region(handling).twin = id;
        site(handler).region = id;
        const State saved = state_;
        enter(handling);
        for (int i = 0; i < 4; ++i) push(SlotKind::Saved, id);
        push(SlotKind::Caught, id);
        push(SlotKind::Exception, id);
        reach(handler, state_);
        state_ = saved;
    }
    if (graph_.region(site(handler).region).parent != parent) fail("one handler lies under two others");
    enter(site(handler).region);
}

void Lowering::enter_with(bool is_async, Index next) {
    graph_[emit(Op::EnterWith, 0, is_async ? 1 : 0)].aux = here_;
    if (drop(1) != 1) fail("what is entered is no value");
    push(SlotKind::Exit, here_);
    if (version_ >= 14) push(SlotKind::Exit, here_);
    push();
    if (is_async && !is(next, Opcode::GET_AWAITABLE)) fail("an async with is not awaited");
    next_ = is_async ? after_send(next + 1) : next;
}

// From 3.14: COPY 1; LOAD_SPECIAL __exit__; SWAP 2; SWAP 3; LOAD_SPECIAL __enter__; CALL 0.
bool Lowering::lower_with_entry() {
    if (!is(here_ + 1, Opcode::LOAD_SPECIAL) || !is(here_ + 2, Opcode::SWAP, 2) ||
        !is(here_ + 3, Opcode::SWAP, 3) || !is(here_ + 4, Opcode::LOAD_SPECIAL, at(here_ + 1).arg - 1) ||
        !is(here_ + 5, Opcode::CALL, 0)) {
        return false;
    }
    enter_with(at(here_ + 1).arg == 3, here_ + 6);
    return true;
}

// Three Nones passed to `__exit__`, and its result dropped.
bool Lowering::lower_with_exit() {
    if (!top_is(SlotKind::Exit) || !loads_none(here_)) return false;
    for (Index index = here_ + 1; index <= here_ + 2; ++index) {
        if (!loads_none(index) && !is(index, Opcode::DUP_TOP)) return false;
    }
    const Index call = skip_nops(here_ + 3);
    if (!is(call, Opcode::CALL_FUNCTION, 3) && !is(call, Opcode::CALL, version_ >= 14 ? 3 : 2)) return false;
    const bool is_async = is(call + 1, Opcode::GET_AWAITABLE);
    graph_[emit(Op::ExitWith, 0, is_async ? 1 : 0)].aux = peek().id;
    drop(version_ >= 14 ? 2 : 1);
    push(SlotKind::Null);
    next_ = is_async ? after_send(call + 2) : call + 1;
    return true;
}

// The list in which `except*` collects what its clauses raise.
bool Lowering::lower_star_setup() {
    if (!top_is(SlotKind::Exception) || !is(here_, Opcode::BUILD_LIST, 0)) return false;
    if (version_ == 11 ? !is(here_ - 1, Opcode::COPY, 1) : !is(here_ + 1, Opcode::COPY, 2)) return false;
    push(SlotKind::Saved, peek().id);
    return true;
}

bool Lowering::lower_handler(const Instruction& instruction) {
    using enum Opcode;
    const auto exception = [&](std::uint32_t depth) {
        const Slot found = peek(depth);
        if (found.kind != SlotKind::Exception) fail("there is no exception to handle");
        return found.id;
    };
    const auto match = [&](RegionKind kind) {
        const RegionId id = exception(2);
        graph_.region(id).kind = kind;
        operate(Op::ExceptMatch, 0, kind == RegionKind::ExceptStar ? 1 : 0);
        graph_[last_].aux = id;
        return id;
    };
    // 3.12 and later may turn the jump around.
    const auto fork_on = [&](Index jump, bool jumps_on_match) {
        const Index target = at(jump).target;
        if (target == kNoInstruction) fail("an exception's match is not tested");
        fork(last_, jumps_on_match ? target : jump + 1, state_, jumps_on_match ? jump + 1 : target, state_);
    };
    switch (instruction.opcode) {
        case SETUP_FINALLY:
            if (is(here_ + 1, GET_ANEXT)) {
                async_for(here_ + 1, instruction.target);
            } else {
                const RegionId outer = current_region();
                setup_block(instruction.target);
                if (current_region() != outer) emit(Op::Nop);  // An empty body still has its `try`.
            }
            break;
        case SETUP_WITH: enter_with(false, here_ + 1); [[fallthrough]];
        case SETUP_ASYNC_WITH:
            pop();
            setup_block(instruction.target);
            push();
            break;
        case BEFORE_WITH: enter_with(false, here_ + 1); break;
        case BEFORE_ASYNC_WITH: enter_with(true, here_ + 1); break;
        case POP_BLOCK:
            if (state_.block == 0) fail("there is no block to pop");
            if (instruction.line > at(here_ - 1).line)
                site(here_).anchor = here_;  // It stands for a jump's no-op.
            state_.block = blocks_[static_cast<std::size_t>(state_.block)].below;
            break;
        case PUSH_EXC_INFO: {
            const Slot top = peek();
            const RegionId id = top.is_value() && is_momentary_handler(here_) ? kNoRegion : exception(1);
            pop();
            push(SlotKind::Saved, id);
            push(top.kind, id);
            break;
        }
        case POP_EXCEPT: {
            const Slot saved = peek();
            if (saved.kind != SlotKind::Saved) fail("there is no exception state to restore");
            if (version_ == 10) state_.block = blocks_[static_cast<std::size_t>(state_.block)].below;
            if (saved.id != kNoRegion) graph_[emit(Op::PopExcept)].aux = saved.id;
            drop(version_ == 10 ? 3 : 1);
            break;
        }
        case JUMP_IF_NOT_EXC_MATCH:
            match(RegionKind::Except);
            pop();
            fork_on(here_, false);
            break;
        case CHECK_EXC_MATCH:
            match(RegionKind::Except);
            fork_on(here_ + 1, is(here_ + 1, POP_JUMP_IF_TRUE));
            break;
        case CHECK_EG_MATCH:
            push(SlotKind::Exception, match(RegionKind::ExceptStar));
            if (!is(here_ + 1, COPY, 1)) fail("an exception's match is not tested");
            fork_on(here_ + 2, is(here_ + 2, POP_JUMP_IF_NOT_NONE));
            break;
        case PREP_RERAISE_STAR:
        case CALL_INTRINSIC_2: {
            // Only the path on which nothing is left to raise is followed; the source implies the other.
            const RegionId id = exception(2);
            graph_[emit(Op::EndExceptStar)].aux = id;
            drop(2);
            push(SlotKind::Null);
            if (!is(here_ + 1, COPY, 1) || at(here_ + 2).target == kNoInstruction)
                fail("an except* is incomplete");
            next_ = is(here_ + 2, POP_JUMP_IF_NONE) ? at(here_ + 2).target : here_ + 3;
            break;
        }
        case WITH_EXCEPT_START: {
            const RegionId id = exception(1);
            const Slot exit = peek(version_ == 10 ? 7 : 4);
            if (exit.kind != SlotKind::Exit) fail("there is no `with` to leave");
            graph_.region(id).kind = RegionKind::With;
            operate(Op::WithExcept, id);
            graph_[last_].aux = exit.id;
            break;
        }
        case RERAISE:
            if (peek().is_value()) {
                operate(Op::Raise, 1);
            } else {
                const RegionId id = exception(1);
                graph_[emit(Op::Reraise)].aux = id;
                graph_[last_].line = kNoLine;  // Its copies take their lines from their neighbours.
            }
            next_ = kNoInstruction;
            break;
        default: return false;
    }
    return true;
}

}  // namespace dynascope

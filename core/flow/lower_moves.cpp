// Lowers the instructions that drop, copy or reorder the slots of the stack.
#include "flow/lowering.h"

namespace dynascope {

bool Lowering::lower_shuffle(const Instruction& instruction) {
    using enum Opcode;
    switch (instruction.opcode) {
        case POP_TOP: discard(); break;
        case POP_ITER:
            discard();
            if (version_ >= 15) discard();
            break;
        case PUSH_NULL:
        case RETURN_GENERATOR: push(SlotKind::Null); break;
        case COPY:
            if (instruction.arg != 1 || !(lower_with_entry() || lower_keeping_branch()))
                copy(instruction.arg);
            break;
        case DUP_TOP:
            if (continues(here_ + 1, ROT_THREE) && values_within(2) == 2) {  // as later versions spell it
                swap(2);
                copy(2);
                ++next_;
            } else {
                copy(1);
            }
            break;
        case DUP_TOP_TWO:
            copy(2);
            copy(2);
            break;
        case SWAP: swap(instruction.arg); break;
        case ROT_TWO: swap(2); break;
        case ROT_THREE:
            if (continues(here_ + 1, ROT_TWO)) {
                swap(3);
                ++next_;
            } else {
                rotate(3);
            }
            break;
        case ROT_FOUR: rotate(4); break;
        case ROT_N: rotate(instruction.arg); break;
        default: return false;
    }
    return true;
}

void Lowering::discard() {
    const Slot top = peek();
    if (top.is_value()) emit(Op::Pop);
    if (top.kind == SlotKind::Exception) graph_[emit(Op::DropException)].aux = top.id;
    pop();
}

void Lowering::copy(std::uint32_t depth) {
    const Slot source = peek(depth);
    if (source.is_value()) emit(Op::Copy, values_within(depth));
    graph_.reuses_values |= source.is_value();
    push(source.kind, source.id);
}

void Lowering::swap(std::uint32_t depth) {
    const Slot top = peek();
    const Slot other = peek(depth);
    const std::int32_t values = values_within(depth);
    if (top.is_value() && other.is_value()) {
        if (values > 1) emit(Op::Swap, values);
        return;
    }
    // Trading places with a slot that the graph leaves out moves a value past those in between.
    for (std::int32_t i = 2; i <= values && top.is_value() != other.is_value(); ++i) {
        emit(Op::Swap, top.is_value() ? values + 2 - i : i);
    }
    std::vector<Slot> moved(depth);
    for (Slot& each : moved) each = pop();
    std::swap(moved.front(), moved.back());
    for (auto& each : std::views::reverse(moved)) push(each.kind, each.id);
}

void Lowering::rotate(std::uint32_t depth) {
    constexpr std::uint32_t kDeepest = 1000;
    if (depth > kDeepest) fail("a rotation is deeper than 1000 values");
    const Slot top = peek();
    for (std::int32_t i = values_within(depth); i >= 2 && top.is_value(); --i) emit(Op::Swap, i);
    std::vector<Slot> moved(depth);
    for (Slot& each : moved) each = pop();
    std::ranges::rotate(moved, moved.begin() + 1);
    for (auto& each : std::views::reverse(moved)) push(each.kind, each.id);
}

}  // namespace dynascope

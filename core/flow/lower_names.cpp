// Lowers the instructions that name a variable, an attribute or a constant.
#include "bytecode/builder.h"
#include "flow/lowering.h"

namespace dynascope {

bool Lowering::lower_variable(const Instruction& instruction) {
    using enum Opcode;
    const std::uint32_t arg = instruction.arg;
    switch (instruction.opcode) {
        case LOAD_FAST:
        case LOAD_FAST_BORROW:
        case LOAD_FAST_CHECK: load_fast(arg); break;
        case LOAD_FAST_LOAD_FAST:
        case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
            load_fast(arg >> 4);
            if (next_ != kNoInstruction) load_fast(arg & 15);
            break;
        case STORE_FAST: store(Scope::Local, arg); break;
        case STORE_FAST_LOAD_FAST:
            store(Scope::Local, arg >> 4);
            load_fast(arg & 15);
            break;
        case STORE_FAST_STORE_FAST:
            store(Scope::Local, arg >> 4);
            store(Scope::Local, arg & 15);
            break;
        case DELETE_FAST: variable(Op::Delete, Scope::Local, arg); break;
        case LOAD_FAST_AND_CLEAR:
            // The lowest bit tells whether the comprehension captures its own variable of that name.
            push(SlotKind::Hidden, (count(arg) * 2) + (is(here_ + 1, MAKE_CELL, arg) ? 1 : 0));
            break;
        case LOAD_CLOSURE:
            if (!lower_end()) variable(Op::LoadCell, Scope::Cell, arg);
            break;
        case LOAD_CLASSDEREF: variable(Op::Load, Scope::Cell, arg); break;
        case LOAD_DEREF:
        case LOAD_LOCALS:
            if (continues(here_ + 1, LOAD_FROM_DICT_OR_DEREF)) {
                variable(Op::Load, Scope::Cell, at(next_++).arg);
            } else if (continues(here_ + 1, LOAD_FROM_DICT_OR_GLOBALS)) {
                variable(Op::Load, Scope::Namespace, at(next_++).arg);
            } else if (instruction.opcode == LOAD_DEREF) {
                variable(Op::Load, Scope::Cell, arg);
            } else {
                operate(Op::Locals);
            }
            break;
        case STORE_DEREF: store(Scope::Cell, arg); break;
        case DELETE_DEREF: variable(Op::Delete, Scope::Cell, arg); break;
        case LOAD_GLOBAL: {
            const bool has_null = version_ >= 11 && (arg & 1) != 0;
            if (has_null && version_ < 13) push(SlotKind::Null);
            variable(Op::Load, Scope::Global, version_ >= 11 ? arg >> 1 : arg);
            if (has_null && version_ >= 13) push(SlotKind::Null);
            break;
        }
        case STORE_GLOBAL: store(Scope::Global, arg); break;
        case DELETE_GLOBAL: variable(Op::Delete, Scope::Global, arg); break;
        case LOAD_NAME: variable(Op::Load, Scope::Namespace, arg); break;
        case STORE_NAME: store(Scope::Namespace, arg); break;
        case DELETE_NAME: variable(Op::Delete, Scope::Namespace, arg); break;
        case LOAD_CONST:
            if (!lower_end() && !lower_with_exit()) constant(arg);
            break;
        case LOAD_COMMON_CONSTANT:
            if (!lower_end() && !lower_with_exit()) common_constant(arg);
            break;
        case LOAD_SMALL_INT: implied_constant(ConstantKind::Int, count(arg)); break;
        case LOAD_ASSERTION_ERROR: operate(Op::AssertionError); break;
        case LOAD_ATTR:
            named(Op::Attribute, version_ >= 12 ? arg >> 1 : arg);
            if (version_ >= 12 && (arg & 1) != 0) push(SlotKind::Null);
            break;
        case LOAD_METHOD:
            named(Op::Attribute, arg);
            push(SlotKind::Null);
            break;
        case LOAD_SUPER_ATTR:
            named(Op::SuperAttribute, arg >> 2, (arg & 2) != 0 ? 1 : 0);
            if ((arg & 1) != 0) push(SlotKind::Null);
            break;
        case STORE_ATTR: named(Op::StoreAttribute, arg); break;
        case DELETE_ATTR: named(Op::DeleteAttribute, arg); break;
        case RESUME:
        case NOT_TAKEN:
        case PRECALL:
        case MAKE_CELL:
        case COPY_FREE_VARS:
        case GEN_START: break;
        default: return false;
    }
    return true;
}

void Lowering::constant(std::uint32_t index) {
    if (index >= code_.constants.size()) fail("a constant's index is out of range");
    operate(Op::Constant, static_cast<std::int32_t>(index));
    graph_[last_].constant = code_.constants[index];
}

void Lowering::implied_constant(ConstantKind kind, std::int64_t integer) {
    constexpr std::int32_t kKinds = 32;  // Equal constants get equal arguments.
    operate(Op::Constant,
            -1 - static_cast<std::int32_t>(kind) - (kKinds * static_cast<std::int32_t>(integer + 1)));
    graph_[last_].constant = kind <= ConstantKind::Ellipsis
                                 ? CodeBuilder::singleton(kind)
                                 : arena_.make(Constant{.kind = kind, .integer = integer});
}

void Lowering::common_constant(std::uint32_t index) {
    static constexpr ConstantKind kLiterals[] = {ConstantKind::None, ConstantKind::Str, ConstantKind::True,
                                                 ConstantKind::False, ConstantKind::Int};
    constexpr std::size_t kBuiltins = std::size(kCommonBuiltins);
    if (index < kBuiltins) {
        operate(index == 0 ? Op::AssertionError : Op::Builtin, static_cast<std::int32_t>(index));
    } else if (index - kBuiltins < std::size(kLiterals)) {
        const ConstantKind kind = kLiterals[index - kBuiltins];
        implied_constant(kind, kind == ConstantKind::Int ? -1 : 0);
    } else {
        fail("a common constant is unknown");
    }
}

void Lowering::variable(Op op, Scope scope, std::uint32_t index) {
    const bool in_frame = scope == Scope::Local || scope == Scope::Cell;
    if (index >= (in_frame ? code_.variables.size() : code_.names.size()))
        fail("a name's index is out of range");
    if (op == Op::BindException) {
        emit(op, static_cast<std::int32_t>(index), flag_of(scope));
    } else {
        operate(op, static_cast<std::int32_t>(index), flag_of(scope));
    }
}

void Lowering::load_fast(std::uint32_t index) {
    bool is_cell =
        index < code_.variables.size() && (code_.variables[index].cell || code_.variables[index].free);
    for (std::int32_t below = state_.special; is_cell && below != 0; below = special(below).below) {
        if (special(below).kind == SlotKind::Hidden &&
            special(below).id / 2 == static_cast<std::int32_t>(index)) {
            is_cell = special(below).id % 2 == 1;
            break;
        }
    }
    if (is_cell && lower_end()) return;
    variable(is_cell ? Op::LoadCell : Op::Load, is_cell ? Scope::Cell : Scope::Local, index);
}

void Lowering::store(Scope scope, std::uint32_t index) {
    const Slot top = peek();
    if (top.is_value()) {
        variable(Op::Store, scope, index);
        return;
    }
    const bool restores = scope == Scope::Local &&
                          (top.kind == SlotKind::Null ||
                           (top.kind == SlotKind::Hidden && top.id / 2 == static_cast<std::int32_t>(index)));
    if (top.kind == SlotKind::Exception || top.kind == SlotKind::Caught) {
        variable(Op::BindException, scope, index);
        graph_[last_].aux = top.id;
    } else if (!restores) {
        fail("what is stored is no value");
    }
    pop();
}

void Lowering::named(Op op, std::uint32_t index, std::uint8_t flag) {
    if (index >= code_.names.size()) fail("a name's index is out of range");
    operate(op, static_cast<std::int32_t>(index), flag);
}

}  // namespace dynascope

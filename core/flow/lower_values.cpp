// Lowers the instructions that compute values.
#include <optional>

#include "flow/lowering.h"

namespace dynascope {
namespace {

constexpr std::uint32_t kBinaryOperators = 13;

// BINARY_OP's argument for an operator instruction of 3.10.
std::optional<std::uint32_t> binary_op_argument(Opcode opcode) {
    using enum Opcode;
    static constexpr Opcode kInOrder[] = {BINARY_ADD,
                                          BINARY_AND,
                                          BINARY_FLOOR_DIVIDE,
                                          BINARY_LSHIFT,
                                          BINARY_MATRIX_MULTIPLY,
                                          BINARY_MULTIPLY,
                                          BINARY_MODULO,
                                          BINARY_OR,
                                          BINARY_POWER,
                                          BINARY_RSHIFT,
                                          BINARY_SUBTRACT,
                                          BINARY_TRUE_DIVIDE,
                                          BINARY_XOR,
                                          INPLACE_ADD,
                                          INPLACE_AND,
                                          INPLACE_FLOOR_DIVIDE,
                                          INPLACE_LSHIFT,
                                          INPLACE_MATRIX_MULTIPLY,
                                          INPLACE_MULTIPLY,
                                          INPLACE_MODULO,
                                          INPLACE_OR,
                                          INPLACE_POWER,
                                          INPLACE_RSHIFT,
                                          INPLACE_SUBTRACT,
                                          INPLACE_TRUE_DIVIDE,
                                          INPLACE_XOR};
    const auto* found = std::ranges::find(kInOrder, opcode);
    if (found == std::end(kInOrder)) return std::nullopt;
    return static_cast<std::uint32_t>(found - std::begin(kInOrder));
}

}  // namespace

std::int32_t Lowering::count(std::uint32_t arg) const {
    constexpr std::uint32_t kMostValues = 1 << 22;
    if (arg > kMostValues) fail("an instruction handles more than 4 million values");
    return static_cast<std::int32_t>(arg);
}

bool Lowering::lower_call(const Instruction& instruction) {
    using enum Opcode;
    const std::uint32_t arg = instruction.arg;
    switch (instruction.opcode) {
        case KW_NAMES:
            constant(arg);
            pop();
            push(SlotKind::Keywords);
            break;
        case CALL: call(arg + 2, peek().kind == SlotKind::Keywords); break;
        case CALL_KW: call(arg + 2, true); break;
        case CALL_METHOD: call(arg + 2, false); break;
        case CALL_FUNCTION: call(arg + 1, false); break;
        case CALL_FUNCTION_KW: call(arg + 1, true); break;
        case CALL_FUNCTION_EX: {
            const bool has_mapping = version_ >= 14 ? peek().is_value() : (arg & 1) != 0;
            emit(Op::CallUnpacked, 0, has_mapping ? 1 : 0);
            const std::uint32_t slots = (version_ >= 11 ? 3 : 2) + (has_mapping || version_ >= 14 ? 1 : 0);
            if (drop(slots) != (has_mapping ? 3 : 2)) fail("an operand is no value");
            push();
            break;
        }
        case MAKE_FUNCTION:
            operate(Op::MakeFunction, version_ >= 13 ? 0 : static_cast<std::int32_t>(arg & 15),
                    version_ == 10 ? 1 : 0);
            break;
        case SET_FUNCTION_ATTRIBUTE: operate(Op::SetFunctionPart, count(arg)); break;
        case CALL_INTRINSIC_1: lower_intrinsic(instruction); break;
        case CALL_INTRINSIC_2:
            switch (arg) {
                case 1: return false;  // ends an `except*`
                case 2:
                case 3: operate(Op::TypeParameter, 1, flag_of(TypeParameterKind::Plain)); break;
                case 4: operate(Op::SetTypeParameters); break;
                case 5: operate(Op::TypeParameterDefault); break;
                default: fail("an intrinsic is unknown");
            }
            break;
        default: return false;
    }
    return true;
}

// A value in the slot for `self` is simply the first argument.
void Lowering::call(std::uint32_t slots, bool has_keywords) {
    const NodeId node = emit(Op::Call, 0, has_keywords ? 1 : 0);
    if (has_keywords && !pop().is_value()) fail("an operand is no value");
    const std::int32_t values = drop(slots);
    if (values < 1 || values + 1 < count(slots)) fail("an operand is no value");
    graph_[node].arg = values - 1;
    push();
}

void Lowering::lower_intrinsic(const Instruction& instruction) {
    switch (instruction.arg) {
        case 1:
        case 2:
            operate(instruction.arg == 1 ? Op::Display : Op::ImportStar);
            push(SlotKind::Null);  // a result that is popped at once
            break;
        case 4: break;  // wraps what an async generator yields
        case 5: operate(Op::Unary, 0, flag_of(UnaryOp::Plus)); break;
        case 6: operate(Op::ListToTuple); break;
        case 7: operate(Op::TypeParameter, 0, flag_of(TypeParameterKind::Plain)); break;
        case 8: operate(Op::TypeParameter, 0, flag_of(TypeParameterKind::Spec)); break;
        case 9: operate(Op::TypeParameter, 0, flag_of(TypeParameterKind::Tuple)); break;
        case 10: operate(Op::GenericBase); break;
        case 11: operate(Op::TypeAlias); break;
        default: fail("an intrinsic is unknown");
    }
}

void Lowering::add_to_container(Op op, std::uint32_t depth) {
    const std::uint32_t operands = op == Op::DictAdd ? 2 : 1;
    if (!peek(depth + operands).is_value()) {  // the list in which `except*` collects exceptions
        if (operands != 1 || pop().is_value()) fail("what is added to is no value");
        return;
    }
    const std::int32_t values = values_within(depth + operands) - static_cast<std::int32_t>(operands);
    emit(op, values);
    if (values < 1 || drop(operands) != static_cast<std::int32_t>(operands)) fail("an operand is no value");
}

void Lowering::build(Op op, std::uint32_t items) {
    const Index loop = here_ + (is(here_ + 2, Opcode::GET_ITER) || is(here_ + 2, Opcode::GET_AITER) ? 3 : 2);
    const bool starts_comprehension = items == 0 && continues(here_ + 1, Opcode::SWAP) &&
                                      at(here_ + 1).arg == 2 &&
                                      (is(loop, Opcode::FOR_ITER) || is(loop, Opcode::GET_ANEXT));
    if (!starts_comprehension) {
        operate(op, count(items));
        return;
    }
    const bool hides = state_.height > 1 && peek(2).kind == SlotKind::Hidden;
    operate(Op::Accumulator, hides ? 1 : 0, flag_of(op));
    ++next_;
}

void Lowering::test_subject(Op op, std::int32_t arg, std::uint8_t flag) {
    graph_.reuses_values = true;
    operate(op, arg, flag);
}

bool Lowering::lower_value(const Instruction& instruction) {
    using enum Opcode;
    std::uint32_t arg = instruction.arg;
    Opcode opcode = instruction.opcode;
    if (version_ == 10) {
        if (const auto binary = binary_op_argument(opcode)) {
            opcode = BINARY_OP;
            arg = *binary;
        }
    }
    switch (opcode) {
        case BINARY_OP:
            if (arg > 2 * kBinaryOperators) fail("an operator is unknown");
            if (arg == 2 * kBinaryOperators) {
                operate(Op::Subscript);
            } else {
                operate(arg < kBinaryOperators ? Op::Binary : Op::InPlace, 0,
                        flag_of(arg % kBinaryOperators));
            }
            break;
        case COMPARE_OP: {
            const std::uint32_t shift = version_ >= 13 ? 5 : (version_ == 12 ? 4 : 0);
            if ((arg >> shift) > flag_of(CompareOp::GreaterEqual)) fail("a comparison is unknown");
            operate(Op::Compare, 0, flag_of(arg >> shift));
            if (version_ >= 13 && (arg & 16) != 0 && !is_tested(here_)) operate(Op::ToBool);
            break;
        }
        case IS_OP: operate(Op::Compare, 0, flag_of(arg != 0 ? CompareOp::IsNot : CompareOp::Is)); break;
        case CONTAINS_OP:
            operate(Op::Compare, 0, flag_of(arg != 0 ? CompareOp::NotIn : CompareOp::In));
            break;
        case TO_BOOL:
            if (!is_tested(here_)) operate(Op::ToBool);
            break;
        case UNARY_POSITIVE: operate(Op::Unary, 0, flag_of(UnaryOp::Plus)); break;
        case UNARY_NEGATIVE: operate(Op::Unary, 0, flag_of(UnaryOp::Minus)); break;
        case UNARY_INVERT: operate(Op::Unary, 0, flag_of(UnaryOp::Invert)); break;
        case UNARY_NOT: operate(Op::Unary, 0, flag_of(UnaryOp::Not)); break;
        case BINARY_SUBSCR: operate(Op::Subscript); break;
        case STORE_SUBSCR: operate(Op::StoreSubscript); break;
        case DELETE_SUBSCR: operate(Op::DeleteSubscript); break;
        case BINARY_SLICE: operate(Op::Slice); break;
        case STORE_SLICE: operate(Op::StoreSlice); break;
        case BUILD_SLICE: operate(Op::BuildSlice, arg == 3 ? 3 : 2); break;
        case BUILD_TUPLE: operate(Op::BuildTuple, count(arg)); break;
        case BUILD_LIST:
            if (!lower_star_setup()) build(Op::BuildList, arg);
            break;
        case BUILD_SET: build(Op::BuildSet, arg); break;
        case BUILD_MAP: build(Op::BuildDict, arg); break;
        case BUILD_CONST_KEY_MAP: operate(Op::BuildKeyedDict, count(arg)); break;
        case BUILD_STRING: operate(Op::BuildString, count(arg)); break;
        case BUILD_TEMPLATE: operate(Op::BuildTemplate); break;
        case BUILD_INTERPOLATION: operate(Op::Interpolation, count(arg & 1), flag_of((arg >> 2) & 3)); break;
        case FORMAT_VALUE: operate(Op::Format, (arg & 4) != 0 ? 1 : 0, flag_of(arg & 3)); break;
        case FORMAT_SIMPLE: operate(Op::Format); break;
        case FORMAT_WITH_SPEC: operate(Op::Format, 1); break;
        case CONVERT_VALUE:
            if (arg < 1 || arg > 3) fail("a conversion is unknown");
            operate(Op::Convert, 0, flag_of(arg));
            break;
        case LIST_TO_TUPLE: operate(Op::ListToTuple); break;
        case LIST_APPEND: add_to_container(Op::ListAppend, arg); break;
        case SET_ADD: add_to_container(Op::SetAdd, arg); break;
        case MAP_ADD: add_to_container(Op::DictAdd, arg); break;
        case LIST_EXTEND: add_to_container(Op::ListExtend, arg); break;
        case SET_UPDATE: add_to_container(Op::SetUpdate, arg); break;
        case DICT_UPDATE: add_to_container(Op::DictUpdate, arg); break;
        case DICT_MERGE: add_to_container(Op::DictMerge, arg); break;
        case UNPACK_SEQUENCE: operate(Op::Unpack, count(arg)); break;
        case UNPACK_EX: operate(Op::UnpackStarred, count(arg)); break;
        case LOAD_BUILD_CLASS: operate(Op::BuildClass); break;
        case IMPORT_NAME:
            named(Op::Import, version_ >= 15 ? arg >> 2 : arg, version_ >= 15 ? flag_of(arg & 1) : 0);
            break;
        case IMPORT_FROM: named(Op::ImportFrom, arg); break;
        case IMPORT_STAR: operate(Op::ImportStar); break;
        case PRINT_EXPR: operate(Op::Display); break;
        case SETUP_ANNOTATIONS: operate(Op::SetupAnnotations); break;
        case GET_LEN: operate(Op::Length); break;
        case MATCH_SEQUENCE: test_subject(Op::IsSequence); break;
        case MATCH_MAPPING: test_subject(Op::IsMapping); break;
        case MATCH_KEYS: operate(Op::MatchKeys, 0, version_ == 10 ? 1 : 0); break;
        case MATCH_CLASS: test_subject(Op::MatchClass, count(arg), version_ == 10 ? 1 : 0); break;
        case COPY_DICT_WITHOUT_KEYS: operate(Op::CopyWithoutKeys); break;
        case ASYNC_GEN_WRAP: break;
        default: return false;
    }
    return true;
}

}  // namespace dynascope

// Operators, and the instructions that the proof need not understand to compare.
#include <algorithm>

#include "prove/machine.h"

namespace dynascope::proving {
namespace {

// BINARY_OP's arguments.
constexpr std::uint32_t kAdd = 0;
constexpr std::uint32_t kAddInPlace = 13;

// It looks at `operands` values, leaves the lowest `kept` of them, and pushes `results`.
struct Generic {
    Opcode opcode;
    std::uint8_t operands = 0;
    std::uint8_t kept = 0;
    std::uint8_t results = 1;
};

std::optional<Generic> generic(const Instruction& instruction, Version version) {
    using enum Opcode;
    const Opcode opcode = instruction.opcode;
    const std::uint8_t match_results = version == 10 ? 2 : 1;
    switch (opcode) {
        case UNARY_POSITIVE:
        case UNARY_NEGATIVE:
        case UNARY_INVERT:
        case FORMAT_SIMPLE:
        case CONVERT_VALUE:
        case CALL_INTRINSIC_1: return Generic{opcode, 1};
        case FORMAT_VALUE:
            return Generic{opcode, static_cast<std::uint8_t>((instruction.arg & 4) != 0 ? 2 : 1)};
        case FORMAT_WITH_SPEC:
        case BUILD_TEMPLATE:
        case CALL_INTRINSIC_2: return Generic{opcode, 2};
        case BUILD_INTERPOLATION:
            return Generic{opcode, static_cast<std::uint8_t>(2 + (instruction.arg & 1))};
        case GET_LEN:
        case MATCH_SEQUENCE:
        case MATCH_MAPPING: return Generic{opcode, 1, 1};
        case MATCH_KEYS: return Generic{opcode, 2, 2, match_results};
        case MATCH_CLASS: return Generic{opcode, 3, 0, match_results};
        case COPY_DICT_WITHOUT_KEYS: return Generic{opcode, 2, 1};
        default: break;
    }
    const std::string_view name = opcode_name(opcode);  // The operators of 3.10.
    if (version == 10 && (name.starts_with("BINARY_") || name.starts_with("INPLACE_")))
        return Generic{opcode, 2};
    return std::nullopt;
}

}  // namespace

bool Machine::apply_generic(const Instruction& instruction) {
    const std::optional<Generic> form = generic(instruction, version_);
    if (!form) return false;
    const Items operands = pop(form->operands);
    for (std::size_t index = 0; index < form->kept; ++index) push(operands[index]);
    const Term result = effect(opcode_name(form->opcode), operands, {}, instruction.arg);
    for (int index = 0; index < form->results; ++index) push(terms_.part(result, index));
    return true;
}

void Machine::binary(std::uint32_t operation) {
    const Items both = pop(2);
    const bool are_lists = open(both[0], Shape::List) != nullptr && open(both[1], Shape::List) != nullptr;
    const bool are_tuples = terms_.is(both[0], Kind::Tuple) && terms_.is(both[1], Kind::Tuple);
    if ((operation != kAdd && operation != kAddInPlace) || (!are_lists && !are_tuples))
        return push(effect("applies an operator to", both, {}, operation));
    Items items = spread(both[0]);
    const Items more = spread(both[1]);
    items.insert(items.end(), more.begin(), more.end());
    if (are_tuples) return push(terms_.make(Kind::Tuple, items));
    if (operation == kAdd) return push(make(Shape::List, std::move(items)));
    open(both[0], Shape::List)->items = std::move(items);
    push(both[0]);
}

// From 3.13 the instruction may also test its result.
void Machine::compare(std::uint32_t arg) {
    if (frame_.halfway != Terms::kNull) return push(truth(std::exchange(frame_.halfway, Terms::kNull)));
    const std::uint32_t comparison = arg >> (version_ >= 13 ? 5 : (version_ == 12 ? 4 : 0));
    const Term result = effect("compares", pop(2), {}, comparison);
    if (version_ < 13 || (arg & 16) == 0) return push(result);
    frame_.halfway = result;
    run_again();
}

bool Machine::operate(const Instruction& instruction) {
    using enum Opcode;
    switch (instruction.opcode) {
        case BINARY_OP: binary(instruction.arg); break;
        case BINARY_ADD: binary(kAdd); break;
        case INPLACE_ADD: binary(kAddInPlace); break;
        case COMPARE_OP: compare(instruction.arg); break;
        case CONTAINS_OP: {
            const Term found = terms_.make(Kind::Truth, {effect("looks for", pop(2))});
            push(instruction.arg != 0 ? negation(found) : found);
            break;
        }
        case BUILD_STRING: push(terms_.make(Kind::Joined, pop(instruction.arg))); break;
        case IMPORT_NAME: {
            Items operands = pop(2);
            operands.push_back(terms_.string(program_.name(instruction)));
            push(effect("imports", std::move(operands)));
            break;
        }
        case IMPORT_FROM:
            push(effect("imports from", {peek(), terms_.string(program_.name(instruction))}));
            break;
        default: return apply_generic(instruction);
    }
    return true;
}

}  // namespace dynascope::proving

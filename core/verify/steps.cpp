#include "verify/steps.h"

#include <array>

#include "bytecode/listing.h"
#include "bytecode/opcode_table.h"
#include "support/error.h"
#include "verify/normalise.h"

namespace dynascope {
namespace {

using enum Opcode;

constexpr auto kSmallIntegers = [] {
    std::array<Constant, 256> integers{};
    for (std::size_t value = 0; value < integers.size(); ++value) {
        integers[value] = {.kind = ConstantKind::Int, .integer = static_cast<std::int64_t>(value)};
    }
    return integers;
}();

bool cannot_raise(Opcode opcode) {
    return opcode == LOAD_CONST || opcode == POP_TOP || opcode == STORE_FAST || opcode == SWAP ||
           opcode == COPY || opcode == PUSH_NULL || opcode == RETURN_VALUE;
}

// Steps point at instructions while they are made, and at each other once all exist.
class StepMaker {
  public:
    explicit StepMaker(const Code& code) : code_(&code), table_(&opcode_table(code.version)) {
        instructions_ = decode(code);
    }

    StepGraph run() && {
        for (const Instruction& instruction : instructions_) {
            first_steps_.push_back(static_cast<std::int32_t>(steps_.size()));
            expand(instruction);
        }
        // Running off the end is a step of its own, unlike any that a compiler emits.
        steps_.push_back({.opcode = CACHE, .offset = instructions_.back().offset});
        for (std::size_t index = 0; index + 1 < steps_.size(); ++index) {
            Step& step = steps_[index];
            if (step.jump != kNoStep) step.jump = first_steps_[step.jump];
            if (step.handler != kNoStep) step.handler = first_steps_[step.handler];
            if (!is_exit(step.opcode)) step.next = static_cast<std::int32_t>(index + 1);
            if (is_goto(step.opcode)) step = {.opcode = NOP, .offset = step.offset, .next = step.jump};
            if (swapped_[index]) std::swap(step.next, step.jump);
        }
        return {std::move(steps_), 0};
    }

  private:
    void add(const Instruction& instruction, Opcode opcode, std::uint32_t arg, bool swapped = false) {
        Step step{.opcode = opcode, .offset = instruction.offset, .jump = instruction.target};
        const OpcodeInfo& info = (*table_)[opcode];
        const auto checked = [&](std::uint32_t index, std::size_t size) {
            if (index >= size) throw BytecodeError("an argument is out of range", instruction.offset);
            return index;
        };
        if (opcode == LOAD_SMALL_INT) {
            step.opcode = LOAD_CONST;
            step.constant = &kSmallIntegers[checked(arg, kSmallIntegers.size())];
        } else if (info.operand == Operand::Constant) {
            step.constant = code_->constants[checked(arg, code_->constants.size())];
        } else if (info.operand == Operand::Name) {
            step.name = code_->names[checked(arg >> info.flag_bits, code_->names.size())];
            step.arg = arg & ((1U << info.flag_bits) - 1);
        } else if (info.operand == Operand::Local || info.operand == Operand::Cell) {
            step.arg = checked(arg, code_->variables.size());
        } else if (info.operand == Operand::Number) {
            step.arg = arg;
        }
        if (!cannot_raise(step.opcode)) {
            step.handler = instruction.handler;
            step.handler_depth = instruction.handler_depth;
            step.handler_lasti = instruction.handler_lasti;
        }
        steps_.push_back(step);
        swapped_.push_back(swapped);
    }

    void expand(const Instruction& instruction) {
        const std::uint32_t arg = instruction.arg;
        const auto pair = [&](Opcode first, Opcode second) {
            add(instruction, first, arg >> 4);
            add(instruction, second, arg & 15);
        };
        switch (instruction.opcode) {
            case RESUME:
            case NOT_TAKEN: add(instruction, NOP, 0); break;
            case LOAD_FAST_BORROW:
            case LOAD_FAST_CHECK: add(instruction, LOAD_FAST, arg); break;
            case LOAD_FAST_LOAD_FAST:
            case LOAD_FAST_BORROW_LOAD_FAST_BORROW: pair(LOAD_FAST, LOAD_FAST); break;
            case STORE_FAST_LOAD_FAST: pair(STORE_FAST, LOAD_FAST); break;
            case STORE_FAST_STORE_FAST: pair(STORE_FAST, STORE_FAST); break;
            case RETURN_CONST:
                add(instruction, LOAD_CONST, arg);
                add(instruction, RETURN_VALUE, 0);
                break;
            case POP_JUMP_FORWARD_IF_FALSE:
            case POP_JUMP_BACKWARD_IF_FALSE: add(instruction, POP_JUMP_IF_FALSE, 0); break;
            case POP_JUMP_IF_TRUE:
            case POP_JUMP_FORWARD_IF_TRUE:
            case POP_JUMP_BACKWARD_IF_TRUE: add(instruction, POP_JUMP_IF_FALSE, 0, true); break;
            case POP_JUMP_FORWARD_IF_NONE:
            case POP_JUMP_BACKWARD_IF_NONE: add(instruction, POP_JUMP_IF_NONE, 0); break;
            case POP_JUMP_IF_NOT_NONE:
            case POP_JUMP_FORWARD_IF_NOT_NONE:
            case POP_JUMP_BACKWARD_IF_NOT_NONE: add(instruction, POP_JUMP_IF_NONE, 0, true); break;
            default: add(instruction, instruction.opcode, arg);
        }
    }

    const Code* code_;
    const OpcodeTable* table_;
    ArenaVector<Instruction> instructions_;
    std::vector<std::int32_t> first_steps_;
    std::vector<Step> steps_;
    std::vector<bool> swapped_;  // a branch written as its opposite
};

}  // namespace

StepGraph build_steps(const Code& code, bool fragment) {
    StepGraph graph = StepMaker(code).run();
    normalise(graph, code, fragment);
    return graph;
}

std::string describe(const Code& code, const Step& step) {
    if (step.opcode == CACHE) return "the end of the code";
    if (step.opcode == NOP) return "an endless loop";
    std::string text(opcode_name(step.opcode));
    const Operand operand = opcode_table(code.version)[step.opcode].operand;
    if (step.constant != nullptr) return text + " " + describe(*step.constant);
    if (operand == Operand::Name) {
        return text + " " + printable(step.name) +
               (step.arg != 0 ? " with flags " + std::to_string(step.arg) : "");
    }
    if (operand == Operand::Local || operand == Operand::Cell) {
        const Variable& variable = code.variables[step.arg];
        return text + " " + printable(variable.name) + (variable.free ? " (free)" : "") +
               (variable.cell ? " (cell)" : "");
    }
    return operand == Operand::Number ? text + " " + std::to_string(step.arg) : text;
}

}  // namespace dynascope

#include "dynamo/resumption.h"

#include "bytecode/opcode_table.h"

namespace dynascope {

Resumption find_resumption(const Code& resume) {
    // Its prologue rebuilds the stack, and then jumps into the user's code.
    const ArenaVector<Instruction> instructions = decode(resume);
    const auto jump =
        std::ranges::find_if(instructions, [](const Instruction& each) { return is_goto(each.opcode); });
    if (jump == instructions.end()) return {};
    Resumption found;
    auto next = instructions.begin() + jump->target;
    if (next->opcode == Opcode::STORE_FAST && next->arg < resume.variables.size())
        found.stores = resume.variables[next->arg].name;
    // These only finish the statement that broke the graph.
    const auto is_leftover = [](const Instruction& each) {
        return each.opcode == Opcode::POP_TOP || each.opcode == Opcode::STORE_FAST ||
               each.opcode == Opcode::NOT_TAKEN || each.line == kNoLine;
    };
    next = std::find_if_not(next, instructions.end(), is_leftover);
    if (next != instructions.end()) found.line = next->line;
    return found;
}

}  // namespace dynascope

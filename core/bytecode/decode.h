// Bytes to instructions: the only place that knows opcode numbers, caches and table encodings.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bytecode/code.h"
#include "bytecode/opcode.h"
#include "support/arena.h"

namespace dynascope {

constexpr std::int32_t kNoInstruction = -1;
constexpr std::int32_t kNoLine = -1;

struct Instruction {
    Opcode opcode{};
    bool handler_lasti = false;
    std::uint32_t handler_depth = 0;
    // As the interpreter sees it, flag bits included, except that on 3.10 the argument of a cell
    // instruction is rebased to index `Code::variables`. Indices are not checked against their tables.
    std::uint32_t arg = 0;
    std::uint32_t offset = 0;               // in bytes, of the first EXTENDED_ARG if there is one
    std::int32_t target = kNoInstruction;   // index of the instruction that a jump or a SETUP_* names
    std::int32_t handler = kNoInstruction;  // index of the instruction that the exception table names
    std::int32_t line = kNoLine;
};

// Leaves out CACHE and EXTENDED_ARG.
// Throws BytecodeError for an unknown opcode, a damaged exception table or a jump to no instruction.
ArenaVector<Instruction> decode(const Code& code, ArenaAllocator<Instruction> allocator = {});

// One line for each instruction, for people. Never throws on damaged code.
std::vector<std::string> disassemble(const Code& code);

}  // namespace dynascope

// What each version's opcode numbers mean.
#pragma once

#include <array>
#include <cstdint>

#include "bytecode/code.h"
#include "bytecode/opcode.h"

namespace dynascope {

// What an instruction's argument refers to.
enum class Operand : std::uint8_t {
    Invalid,  // the version has no such opcode
    None,
    Number,
    Constant,
    Name,  // after shifting out `flag_bits`
    Local,
    LocalPair,  // four bits each, the first in the high ones
    Cell,
    Origin,  // a backward distance that only monitoring reads
    JumpForward,
    JumpBackward,
    JumpAbsolute,
};

struct alignas(8) OpcodeInfo {  // so that a shift indexes the tables
    std::uint8_t number = 0;
    Opcode opcode{};
    Operand operand = Operand::Invalid;
    std::uint8_t caches = 0;
    std::uint8_t flag_bits = 0;

    [[nodiscard]] constexpr bool jumps() const { return operand >= Operand::JumpForward; }
};

struct OpcodeTable {
    std::uint16_t magic = 0;  // the first two bytes of a .pyc file
    std::array<OpcodeInfo, 256> by_number;
    std::array<OpcodeInfo, kOpcodeCount> by_opcode;

    [[nodiscard]] constexpr const OpcodeInfo& operator[](Opcode opcode) const {
        return by_opcode[static_cast<std::size_t>(opcode)];
    }
};

// Throws FormatError for a version that is not supported.
const OpcodeTable& opcode_table(Version version);

// Whether the instruction jumps and does nothing else.
constexpr bool is_goto(Opcode opcode) {
    return opcode == Opcode::JUMP_FORWARD || opcode == Opcode::JUMP_ABSOLUTE ||
           opcode == Opcode::JUMP_BACKWARD || opcode == Opcode::JUMP_BACKWARD_NO_INTERRUPT;
}

// Whether the instruction returns or raises.
constexpr bool is_exit(Opcode opcode) {
    return opcode == Opcode::RETURN_VALUE || opcode == Opcode::RETURN_CONST ||
           opcode == Opcode::RAISE_VARARGS || opcode == Opcode::RERAISE;
}

}  // namespace dynascope

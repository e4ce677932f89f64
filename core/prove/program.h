// One of the two code objects, decoded.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "bytecode/decode.h"

namespace dynascope::proving {

// Whether Dynamo made a global of this name.
bool is_generated(std::string_view name);

class Program {
  public:
    // Throws BytecodeError, as do the accessors.
    Program(const Code& code, bool is_original);

    [[nodiscard]] std::string_view name(const Instruction& instruction) const;
    // Whether the instruction has this opcode, and names a variable that starts so.
    [[nodiscard]] bool names_variable(std::int32_t index, Opcode opcode, std::string_view prefix) const;
    [[nodiscard]] bool is(std::int32_t index, Opcode opcode) const {
        return index >= 0 && index < std::ssize(instructions) && instructions[index].opcode == opcode;
    }

    const Code& code;
    const bool is_original;
    const ArenaVector<Instruction> instructions;
    std::vector<bool> is_join;
    // Dynamo wrote the instruction. The others are the user's, and nothing is assumed about them.
    std::vector<bool> is_dynamos;
    std::unordered_set<std::string_view> globals;

  private:
    [[nodiscard]] std::int32_t first_of_users() const;
};

}  // namespace dynascope::proving

#include "prove/program.h"

#include <algorithm>

#include "bytecode/opcode_table.h"
#include "support/error.h"

namespace dynascope::proving {
namespace {

// For each unit of two bytes, whether the table of Python 3.11 and later gives it a column.
std::vector<bool> units_with_columns(const Code& code) {
    constexpr int kLineOnly = 13;
    constexpr int kLongForm = 14;
    std::vector<bool> units;
    const std::span<const std::uint8_t> table = code.line_table;
    for (std::size_t at = 0; at < table.size(); ++at) {
        if (table[at] < 128) continue;  // Only an entry's head has the top bit.
        const int form = (table[at] >> 3) & 15;
        bool has_column = form < kLineOnly;
        if (form == kLongForm) {  // Two numbers come before the column, where 0 means none.
            std::size_t column = at + 1;
            for (int ended = 0; ended < 2 && column < table.size(); ++column)
                ended += (table[column] & 64) == 0 ? 1 : 0;
            has_column = column < table.size() && table[column] != 0;
        }
        units.insert(units.end(), (table[at] & 7) + 1, has_column);
    }
    return units;
}

bool is_prologue(Opcode opcode) {
    return opcode == Opcode::RESUME || opcode == Opcode::MAKE_CELL || opcode == Opcode::COPY_FREE_VARS;
}

}  // namespace

bool is_generated(std::string_view name) {
    constexpr std::string_view kPrefixes[] = {"__compiled_fn_", "__resume_at_", "__import_",
                                              "__builtins_dict_", "___module_"};
    return name != "__import__" && std::ranges::any_of(kPrefixes, [name](std::string_view prefix) {
               return name.starts_with(prefix);
           });
}

Program::Program(const Code& code, bool is_original)
    : code(code),
      is_original(is_original),
      instructions(decode(code)),
      is_join(instructions.size()),
      is_dynamos(instructions.size()) {
    using enum Opcode;
    const std::int32_t users = is_original ? first_of_users() : 0;
    bool in_module = false;
    for (std::int32_t index = 0; const Instruction& instruction : instructions) {
        const Opcode opcode = instruction.opcode;
        if (instruction.target != kNoInstruction) is_join[instruction.target] = true;
        if (instruction.handler != kNoInstruction) is_join[instruction.handler] = true;
        if (opcode == LOAD_GLOBAL || opcode == STORE_GLOBAL || opcode == DELETE_GLOBAL)
            globals.insert(name(instruction));
        // After the break, Dynamo still fetches its own helpers from its own globals.
        in_module = opcode == LOAD_GLOBAL ? is_generated(name(instruction))
                                          : in_module && (opcode == LOAD_ATTR || opcode == LOAD_METHOD);
        is_dynamos[index] = index < users || (is_original && in_module);
        ++index;
    }
}

std::string_view Program::name(const Instruction& instruction) const {
    const std::uint32_t index = instruction.arg >> opcode_table(code.version)[instruction.opcode].flag_bits;
    if (index >= code.names.size()) throw BytecodeError("a name's index is out of range", instruction.offset);
    return code.names[index];
}

bool Program::names_variable(std::int32_t index, Opcode opcode, std::string_view prefix) const {
    return is(index, opcode) && instructions[index].arg < code.variables.size() &&
           code.variables[instructions[index].arg].name.starts_with(prefix);
}

// The user's instructions keep their positions, and Dynamo's have none. Its last step is to drop the graph's
// results.
std::int32_t Program::first_of_users() const {
    const std::vector<bool> columns = code.version >= 11 ? units_with_columns(code) : std::vector<bool>();
    std::int32_t index = 0;
    for (const Instruction& instruction : instructions) {
        const std::size_t unit = instruction.offset / 2;
        const bool is_placed = (unit < columns.size() && columns[unit]) ||
                               (instruction.line != kNoLine && instruction.line != code.first_line);
        if (is_placed && !is_prologue(instruction.opcode)) break;
        if (names_variable(index++, Opcode::DELETE_FAST, "graph_out_")) break;
    }
    return index;
}

}  // namespace dynascope::proving

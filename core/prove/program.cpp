#include "prove/program.h"

#include <algorithm>

#include "bytecode/opcode_table.h"
#include "support/error.h"

namespace dynascope::proving {
namespace {

// For each unit of two bytes, whether it has a position of its own. On 3.10 that starts an entry of the
// table.
std::vector<bool> units_with_entries(const Code& code) {
    constexpr std::uint8_t kLongestEntry = 254;
    std::vector<bool> units;
    bool is_continued = true;
    for (std::size_t at = 0; at < code.line_table.size(); at += 2) {
        const std::uint8_t length = code.line_table[at];
        if (length == 0) continue;
        units.insert(units.end(), length / 2, !is_continued);
        is_continued = length == kLongestEntry;
    }
    return units;
}

// From 3.11, it gives a column.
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

bool has_break(const Code& code) {
    return std::ranges::any_of(code.names,
                               [](std::string_view name) { return name.starts_with("__resume_at_"); }) ||
           std::ranges::any_of(code.constants, [](const Constant* constant) {
               return constant->code != nullptr &&
                      constant->code->name.starts_with("torch_dynamo_resume_in_");
           });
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
        is_dynamos[index] = index < users || (is_original && in_module && index != users);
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
    const std::vector<bool> placed = code.version >= 11 ? units_with_columns(code) : units_with_entries(code);
    std::int32_t index = 0;
    for (const Instruction& instruction : instructions) {
        const std::size_t unit = instruction.offset / 2;
        const bool is_placed = (unit < placed.size() && placed[unit]) ||
                               (instruction.line != kNoLine && instruction.line != code.first_line);
        if (is_placed && !is_prologue(instruction.opcode)) return index;
        if (names_variable(index++, Opcode::DELETE_FAST, "graph_out_")) return index;
    }
    // If the frame has a break that nothing marks, as under `-X no_debug_ranges`, any instruction may be it.
    return has_break(code) ? 0 : index;
}

}  // namespace dynascope::proving

#include "bytecode/decode.h"

#include "bytecode/encoding.h"
#include "support/error.h"

namespace dynascope {
namespace {

// `starts` gets the index of the instruction at each position where one starts.
void read_instructions(const Code& code, ArenaVector<Instruction>& into, std::span<std::int32_t> starts) {
    const auto size = static_cast<std::uint32_t>(code.instructions.size() / 2);
    LineReader lines(code);
    std::int32_t index = 0;
    for (InstructionReader reader(code); !reader.done();) {
        const RawInstruction raw = reader.next();
        const std::uint32_t offset = raw.start * 2;
        if (raw.info.operand == Operand::Invalid) {
            throw BytecodeError("unknown opcode " + std::to_string(raw.info.number), offset);
        }
        if (raw.end() > size || raw.info.opcode == Opcode::EXTENDED_ARG) {
            throw BytecodeError("the last instruction is cut short", offset);
        }
        starts[raw.start] = index++;
        Instruction& instruction = into.emplace_back();
        instruction.opcode = raw.info.opcode;
        instruction.arg = variable_index(code, raw);
        instruction.offset = offset;
        instruction.line = lines.line_at(raw.at);
        // A position for now, since the instruction there may not have been read yet.
        if (raw.info.jumps()) {
            const std::int64_t position = raw.destination();
            instruction.target = static_cast<std::int32_t>(position < 0 || position > size ? size : position);
        }
    }
}

std::int32_t index_at(std::span<const std::int32_t> starts, std::size_t position) {
    return position < starts.size() ? starts[position] : kNoInstruction;
}

void resolve_jumps(std::span<Instruction> instructions, std::span<const std::int32_t> starts) {
    for (Instruction& instruction : instructions) {
        if (instruction.target == kNoInstruction) continue;
        instruction.target = index_at(starts, static_cast<std::size_t>(instruction.target));
        if (instruction.target == kNoInstruction) {
            throw BytecodeError("a jump leads to no instruction", instruction.offset);
        }
    }
}

void attach_handlers(const Code& code, std::span<Instruction> instructions,
                     std::span<const std::int32_t> starts) {
    const OpcodeTable& table = opcode_table(code.version);
    // What a range must cover is the opcode itself, which follows any EXTENDED_ARG.
    const auto opcode_position = [&](std::size_t index) {
        const std::size_t end =
            index + 1 < instructions.size() ? instructions[index + 1].offset : code.instructions.size();
        return (end / 2) - 1 - table[instructions[index].opcode].caches;
    };
    ExceptionReader reader(code);
    std::size_t index = 0;
    while (const std::optional<ExceptionRange> range = reader.next()) {
        const std::int32_t handler = index_at(starts, range->handler);
        if (handler == kNoInstruction) {
            throw BytecodeError("the exception table leads to no instruction", range->start * 2);
        }
        for (; index < instructions.size(); ++index) {
            const std::size_t position = opcode_position(index);
            if (position >= range->end) break;
            if (position < range->start) continue;
            instructions[index].handler = handler;
            instructions[index].handler_depth = range->depth;
            instructions[index].handler_lasti = range->lasti;
        }
    }
    if (reader.damaged()) throw BytecodeError("the exception table is damaged", 0);
}

}  // namespace

ArenaVector<Instruction> decode(const Code& code, ArenaAllocator<Instruction> allocator) {
    if (code.instructions.empty()) throw BytecodeError("there are no instructions", 0);
    if (code.instructions.size() % 2 != 0) throw BytecodeError("the last instruction is cut short", 0);
    ArenaVector<std::int32_t> starts(code.instructions.size() / 2, kNoInstruction, allocator);
    ArenaVector<Instruction> instructions(allocator);
    instructions.reserve(starts.size());
    read_instructions(code, instructions, starts);
    resolve_jumps(instructions, starts);
    if (!code.exception_table.empty()) attach_handlers(code, instructions, starts);
    return instructions;
}

}  // namespace dynascope

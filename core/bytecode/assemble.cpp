#include "bytecode/assemble.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <tuple>
#include <utility>

#include "bytecode/opcode_table.h"

namespace dynascope {
namespace {

using ByteBuffer = std::vector<std::uint8_t>;

void append(ByteBuffer& out, std::int64_t byte) { out.push_back(static_cast<std::uint8_t>(byte)); }

class Assembler {
  public:
    Assembler(std::span<const Instruction> instructions, Version version)
        : instructions_(instructions),
          table_(&opcode_table(version)),
          prefixes_(instructions.size()),
          positions_(instructions.size() + 1) {
        while (lay_out()) {
        }
    }

    [[nodiscard]] ByteBuffer code() const {
        ByteBuffer out;
        for (std::size_t index = 0; index < instructions_.size(); ++index) {
            const std::uint32_t arg = argument(index);
            for (std::uint32_t prefix = prefixes_[index]; prefix > 0; --prefix) {
                append(out, (*table_)[Opcode::EXTENDED_ARG].number);
                append(out, arg >> (8 * prefix));
            }
            append(out, info(index).number);
            append(out, arg);
            out.resize(std::size_t{2} * positions_[index + 1]);
        }
        return out;
    }

    // The table of 3.10: pairs of a length in bytes and a change of line.
    [[nodiscard]] ByteBuffer line_pairs(std::int64_t line) const {
        ByteBuffer out;
        for_each_run(&Instruction::line, [&](const Instruction& first, std::uint32_t, std::uint32_t length) {
            std::int64_t change = 0;
            if (first.line != kNoLine) change = first.line - std::exchange(line, first.line);
            while (length > 0) {
                const std::int64_t step = std::clamp<std::int64_t>(change, -127, 127);
                const std::uint32_t units = step == change ? std::min(length, 127U) : 0;
                append(out, std::int64_t{2} * units);
                append(out, first.line == kNoLine ? INT8_MIN : step);
                change -= step;
                length -= units;
            }
        });
        return out;
    }

    // The table from 3.11 on, in its forms without columns.
    [[nodiscard]] ByteBuffer locations(std::int64_t line) const {
        constexpr int kLineOnly = 0xE8;
        constexpr int kNoLocation = 0xF8;
        ByteBuffer out;
        for_each_run(&Instruction::line, [&](const Instruction& first, std::uint32_t, std::uint32_t length) {
            while (length > 0) {
                const std::uint32_t units = std::min(length, 8U);
                length -= units;
                append(out, (first.line == kNoLine ? kNoLocation : kLineOnly) | (units - 1));
                if (first.line == kNoLine) continue;
                const std::int64_t change = first.line - std::exchange(line, first.line);
                std::int64_t value = (std::abs(change) << 1) | (change < 0 ? 1 : 0);
                for (; value >= 64; value >>= 6) append(out, 64 | (value & 63));
                append(out, value);
            }
        });
        return out;
    }

    [[nodiscard]] ByteBuffer exception_table() const {
        ByteBuffer out;
        const auto varint = [&](std::uint32_t value, std::uint32_t mark = 0) {
            for (int shift = (static_cast<int>(std::bit_width(value)) - 1) / 6 * 6; shift >= 0; shift -= 6) {
                append(out, ((value >> shift) & 63) | (shift > 0 ? 64 : 0) | std::exchange(mark, 0));
            }
        };
        const auto handling = [](const Instruction& instruction) {
            return std::tuple(instruction.handler, instruction.handler_depth, instruction.handler_lasti);
        };
        for_each_run(handling, [&](const Instruction& first, std::uint32_t start, std::uint32_t length) {
            if (first.handler == kNoInstruction) return;
            varint(start, 128);
            varint(length);
            varint(positions_[first.handler]);
            varint((first.handler_depth << 1) | (first.handler_lasti ? 1 : 0));
        });
        return out;
    }

  private:
    [[nodiscard]] const OpcodeInfo& info(std::size_t index) const {
        return (*table_)[instructions_[index].opcode];
    }

    [[nodiscard]] std::uint32_t argument(std::size_t index) const {
        const Instruction& instruction = instructions_[index];
        if (instruction.target == kNoInstruction) return instruction.arg;
        const std::uint32_t from = positions_[index + 1];
        const std::uint32_t to = positions_[instruction.target];
        if (info(index).operand == Operand::JumpAbsolute) return to;
        return info(index).operand == Operand::JumpForward ? to - from : from - to;
    }

    // A longer jump may need another EXTENDED_ARG, which lengthens others. Returns whether any did.
    bool lay_out() {
        for (std::size_t index = 0; index < instructions_.size(); ++index) {
            positions_[index + 1] = positions_[index] + prefixes_[index] + 1 + info(index).caches;
        }
        bool grew = false;
        for (std::size_t index = 0; index < instructions_.size(); ++index) {
            const auto needed = static_cast<std::uint32_t>(std::bit_width(argument(index) | 1) - 1) / 8;
            grew = grew || needed > prefixes_[index];
            prefixes_[index] = std::max(prefixes_[index], needed);
        }
        return grew;
    }

    // Calls `visit(first instruction, position, length)` for each stretch over which `key` stays the same.
    template <class Key, class Visit>
    void for_each_run(Key key, Visit visit) const {
        for (std::size_t first = 0, end = 0; first < instructions_.size(); first = end) {
            const auto value = std::invoke(key, instructions_[first]);
            while (end < instructions_.size() && std::invoke(key, instructions_[end]) == value) ++end;
            visit(instructions_[first], positions_[first], positions_[end] - positions_[first]);
        }
    }

    std::span<const Instruction> instructions_;
    const OpcodeTable* table_;
    std::vector<std::uint32_t> prefixes_;
    std::vector<std::uint32_t> positions_;  // in units of two bytes, with one more for the end
};

}  // namespace

Assembled assemble(std::span<const Instruction> instructions, Version version, std::int32_t first_line) {
    const Assembler assembler(instructions, version);
    return {assembler.code(),
            version == 10 ? assembler.line_pairs(first_line) : assembler.locations(first_line),
            assembler.exception_table()};
}

}  // namespace dynascope

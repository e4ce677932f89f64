// Readers for the three encodings in a code object: instructions, lines and exception ranges.
// Positions are counted in units of two bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "bytecode/code.h"
#include "bytecode/decode.h"
#include "bytecode/opcode_table.h"

namespace dynascope {

struct RawInstruction {
    const OpcodeInfo& info;
    std::uint32_t arg = 0;
    std::uint32_t start = 0;  // of the first EXTENDED_ARG, if there is one
    std::uint32_t at = 0;     // of the opcode

    [[nodiscard]] std::uint32_t end() const { return at + 1 + info.caches; }

    // For a jump or an Origin. It may lie outside the code.
    [[nodiscard]] std::int64_t destination() const {
        if (info.operand == Operand::JumpAbsolute) return arg;
        return info.operand == Operand::JumpForward ? std::int64_t{end()} + arg : std::int64_t{end()} - arg;
    }
};

class InstructionReader {
  public:
    explicit InstructionReader(const Code& code)
        : table_(&opcode_table(code.version)),
          bytes_(code.instructions),
          size_(static_cast<std::uint32_t>(bytes_.size() / 2)),
          extended_((*table_)[Opcode::EXTENDED_ARG].number) {}

    [[nodiscard]] bool done() const { return at_ >= size_; }

    // An EXTENDED_ARG is only returned when nothing follows it.
    RawInstruction next() {
        const std::uint32_t start = at_;
        std::uint32_t arg = argument();
        while (number() == extended_ && at_ + 1 < size_) {
            ++at_;
            arg = (arg << 8) | argument();
        }
        const OpcodeInfo& info = table_->by_number[number()];
        const RawInstruction raw{info, info.operand == Operand::None ? 0 : arg, start, at_};
        at_ = raw.end();
        return raw;
    }

  private:
    [[nodiscard]] std::uint8_t number() const { return bytes_[std::size_t{2} * at_]; }
    [[nodiscard]] std::uint8_t argument() const { return bytes_[(std::size_t{2} * at_) + 1]; }

    const OpcodeTable* table_;
    std::span<const std::uint8_t> bytes_;
    std::uint32_t size_;
    std::uint32_t at_ = 0;
    std::uint8_t extended_;
};

// Lines never change what code does, so a damaged table is read as far as it makes sense.
class LineReader {
  public:
    explicit LineReader(const Code& code)
        : bytes_(code.line_table), running_(code.first_line), has_columns_(code.version >= 11) {}

    // Positions must be asked for in increasing order.
    std::int32_t line_at(std::uint32_t position) {
        while (position >= end_) {
            if (at_ >= bytes_.size()) return kNoLine;
            const bool known = has_columns_ ? read_location() : read_pair();
            line_ = known && running_ >= 0 && running_ <= INT32_MAX ? static_cast<std::int32_t>(running_)
                                                                    : kNoLine;
        }
        return line_;
    }

    // Whether the position last asked for has a place of its own, and does not just take the first line.
    // From 3.11 it then has columns. On 3.10 it is past the table's first entry and those that extend it.
    [[nodiscard]] bool is_placed() const { return is_placed_; }

  private:
    std::uint8_t byte() { return at_ < bytes_.size() ? bytes_[at_++] : 0; }

    bool read_pair() {
        constexpr std::uint8_t kLongest = 254;
        is_placed_ = is_placed_ || (end_ > 0 && end_ % (kLongest / 2) != 0);
        end_ += byte() / 2;
        const auto delta = static_cast<std::int8_t>(byte());
        if (delta == INT8_MIN) return false;
        running_ += delta;
        return true;
    }

    bool read_location() {
        const std::uint8_t head = byte();
        const int form = (head >> 3) & 15;
        end_ += (head & 7) + 1;
        is_placed_ = form < 13;
        if (form < 13) {  // One byte of columns; or two, on this line or one of the next two.
            running_ += std::max(form - 10, 0);
            at_ += form < 10 ? 1 : 2;
            return true;
        }
        if (form != 15) running_ += signed_varint();
        if (form == 14) {  // The last line, then the first column plus one, or zero for none.
            varint();
            is_placed_ = varint() != 0;
        }
        while (at_ < bytes_.size() && bytes_[at_] < 128) ++at_;  // Only an entry's head has the top bit.
        return form != 15;
    }

    std::int64_t varint() {
        std::int64_t value = 0;
        for (int shift = 0; shift < 36; shift += 6) {
            const std::uint8_t part = byte();
            value |= std::int64_t{part & 63} << shift;
            if ((part & 64) == 0) break;
        }
        return value;
    }

    std::int64_t signed_varint() {
        const std::int64_t value = varint();
        return (value & 1) != 0 ? -(value >> 1) : value >> 1;
    }

    std::span<const std::uint8_t> bytes_;
    std::size_t at_ = 0;
    std::uint64_t end_ = 0;
    std::int64_t running_;
    std::int32_t line_ = kNoLine;
    bool has_columns_;
    bool is_placed_ = false;
};

struct ExceptionRange {
    std::uint32_t start = 0;
    std::uint32_t end = 0;
    std::uint32_t handler = 0;
    std::uint32_t depth = 0;
    bool lasti = false;
};

class ExceptionReader {
  public:
    explicit ExceptionReader(const Code& code) : bytes_(code.exception_table) {}

    // Nothing at the end of the table, or once it proves damaged.
    std::optional<ExceptionRange> next() {
        if (damaged_ || at_ == bytes_.size()) return std::nullopt;
        const std::uint32_t start = varint();
        const std::uint32_t end = start + varint();
        const std::uint32_t handler = varint();
        const std::uint32_t depth_and_lasti = varint();
        damaged_ = damaged_ || start < previous_end_;  // The interpreter searches it as a sorted table.
        previous_end_ = end;
        if (damaged_) return std::nullopt;
        return ExceptionRange{start, end, handler, depth_and_lasti >> 1, (depth_and_lasti & 1) != 0};
    }

    [[nodiscard]] bool damaged() const { return damaged_; }

  private:
    std::uint32_t varint() {
        std::uint32_t value = 0;
        for (int parts = 0; parts < 5 && at_ < bytes_.size(); ++parts) {
            const std::uint8_t part = bytes_[at_++];
            value = (value << 6) | (part & 63);
            if ((part & 64) == 0) return value;
        }
        damaged_ = true;
        return 0;
    }

    std::span<const std::uint8_t> bytes_;
    std::size_t at_ = 0;
    std::uint32_t previous_end_ = 0;
    bool damaged_ = false;
};

// The index into `Code::variables` that a Local or Cell argument stands for. It may be out of range.
inline std::uint32_t variable_index(const Code& code, const RawInstruction& raw) {
    if (code.version > 10 || raw.info.operand != Operand::Cell) return raw.arg;
    return raw.arg < code.cell_slots.size() ? code.cell_slots[raw.arg] : INT32_MAX;
}

}  // namespace dynascope

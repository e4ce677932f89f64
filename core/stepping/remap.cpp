#include "stepping/remap.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "bytecode/encoding.h"
#include "bytecode/versions.h"
#include "stepping/source_map.h"

namespace dynascope {
namespace {

using enum Opcode;

struct Copy {
    std::uint32_t depth = 0;
    std::uint32_t local = 0;
    std::int32_t item = -1;
};

// Splits an instruction on two variables, whose four bits each may no longer hold their indices.
std::pair<Opcode, Opcode> halves(Opcode opcode) {
    if (opcode == STORE_FAST_STORE_FAST) return {STORE_FAST, STORE_FAST};
    return {opcode == STORE_FAST_LOAD_FAST ? STORE_FAST : LOAD_FAST, LOAD_FAST};
}

class Remapper {
  public:
    Remapper(const Code& code, const Decompiled& source, std::int32_t first_line,
             std::span<const std::string> imports)
        : code_(&code),
          table_(&opcode_table(code.version)),
          local_count_(
              static_cast<std::uint32_t>(std::ranges::count(code.variables, true, &Variable::local))) {
        original_ = decode(code);
        restore_raw_arguments();
        const std::vector<std::uint32_t> lines = lines_of(original_, source);
        for (std::size_t index = 0; index < lines.size(); ++index) {
            original_[index].line = first_line + static_cast<std::int32_t>(lines[index]) - 1;
        }
        result_.first_line = first_line + static_cast<std::int32_t>(line_of_definition(source)) - 1;
        if (code.has(code_flag::kOptimized)) plan_copies(source.temporaries, imports);
    }

    Remapped run() && {
        const std::vector<std::optional<std::int32_t>> arriving = lines_arriving();
        std::vector<std::int32_t> starts;  // a jump to an instruction must run the copies before it too
        for (std::size_t index = 0; index < original_.size(); ++index) {
            if (index == prologue_ && !imports_.empty()) emit_imports(original_[index]);
            starts.push_back(static_cast<std::int32_t>(out_.size()));
            if (const auto found = copies_.find(index); found != copies_.end()) {
                // On the line that assigns it, a temporary is there by the time a debugger stops at the next.
                emit_copies(found->second, original_[index], arriving[index].value_or(kNoLine));
            }
            if (const auto found = methods_.find(index); found != methods_.end())
                emit_method_copy(index, found->second);
            emit_original(original_[index]);
            if (would_stop_twice(index, arriving[index])) out_.back().line = kNoLine;
        }
        for (Instruction& instruction : out_) {
            if (instruction.target != kNoInstruction) instruction.target = starts[instruction.target];
            if (instruction.handler != kNoInstruction) instruction.handler = starts[instruction.handler];
        }
        for (const auto& [jump, target] : skips_) out_[jump].target = static_cast<std::int32_t>(target);
        result_.bytes = assemble(out_, code_->version, result_.first_line);
        return std::move(result_);
    }

  private:
    void restore_raw_arguments() {
        InstructionReader reader(*code_);
        for (Instruction& instruction : original_) {
            const RawInstruction raw = reader.next();
            instruction.arg = raw.arg;
            if (raw.info.operand != Operand::Origin || raw.destination() < 0) continue;
            const auto origin = static_cast<std::uint32_t>(2 * raw.destination());
            instruction.target = static_cast<std::int32_t>(instruction_at(original_, origin));
        }
    }

    // The interpreter runs these pairs as one: it skips or repeats the second by its position.
    [[nodiscard]] bool is_tied_to_previous(std::size_t index) const {
        const Opcode opcode = original_[index].opcode;
        if (opcode == END_FOR || opcode == END_SEND || opcode == RESUME || opcode == YIELD_FROM ||
            opcode == NOT_TAKEN) {
            return true;
        }
        return index > 0 && original_[index - 1].opcode == END_FOR && code_->version >= 13;
    }

    // 3.10 has no instruction to push the NULL that a call expects beside a bound method.
    [[nodiscard]] bool can_bind_method(std::size_t index) const {
        const Opcode loads_method = code_->version == 11 ? LOAD_METHOD : LOAD_ATTR;
        return code_->version > 10 && original_[index].opcode == loads_method && index + 1 < original_.size();
    }

    void plan_copies(std::span<const Temporary> temporaries, std::span<const std::string> imports) {
        // The text gives a value the name of one of the code's own locals only where that is free to hold it.
        std::unordered_map<std::string_view, std::optional<std::uint32_t>> locals;
        for (std::uint32_t slot = 0; const Variable& variable : code_->variables) {
            locals.emplace(variable.name,
                           variable.local && !variable.cell ? std::optional(slot) : std::nullopt);
            ++slot;
        }
        const auto local_named = [&](const std::string& name) {
            const auto [entry, is_new] = locals.emplace(name, local_count_ + result_.new_locals.size());
            if (is_new) result_.new_locals.push_back(name);
            result_.has_copies = true;
            return entry->second;
        };
        for (const std::string& name : imports) imports_.push_back(local_named(name));
        prologue_ = prologue_length(original_);
        for (const Temporary& temporary : temporaries) {
            std::size_t index = instruction_at(original_, temporary.offset);
            // These belong with their CALL, and leave the stack as it is.
            while (index > 0 &&
                   (original_[index - 1].opcode == PRECALL || original_[index - 1].opcode == KW_NAMES)) {
                --index;
            }
            if (original_[index].opcode == NOT_TAKEN && index + 1 < original_.size()) ++index;
            if (index < prologue_ || is_tied_to_previous(index)) continue;
            if (temporary.depth == 0 && !can_bind_method(index)) continue;
            const std::optional<std::uint32_t> local = local_named(temporary.name);
            result_.item_count = std::max(result_.item_count, static_cast<std::uint32_t>(temporary.item + 1));
            if (local && temporary.depth == 0) methods_.emplace(index, *local);
            if (local && temporary.depth > 0)
                copies_[index].push_back({temporary.depth, *local, temporary.item});
        }
    }

    // For each instruction, the line that control comes from, or kNoLine where it comes from several.
    [[nodiscard]] std::vector<std::optional<std::int32_t>> lines_arriving() const {
        std::vector<std::optional<std::int32_t>> lines(original_.size() + 1);
        const auto arrive = [&](std::size_t index, std::int32_t line) {
            lines[index] = lines[index].value_or(line) == line ? line : kNoLine;
        };
        for (std::size_t index = 0; index < original_.size(); ++index) {
            const Instruction& instruction = original_[index];
            if (!is_goto(instruction.opcode) && !is_exit(instruction.opcode))
                arrive(index + 1, instruction.line);
            if (instruction.target != kNoInstruction) {
                // Arriving backwards on a line counts as reaching it anew.
                const bool forwards = static_cast<std::size_t>(instruction.target) > index;
                arrive(instruction.target, forwards ? instruction.line : kNoLine);
            }
            if (instruction.handler != kNoInstruction) arrive(instruction.handler, kNoLine);
        }
        return lines;
    }

    // A debugger stops after a jump back to the head of a loop, so it should not stop on the jump as well.
    [[nodiscard]] bool would_stop_twice(std::size_t index, std::optional<std::int32_t> arriving) const {
        const Instruction& jump = original_[index];
        return is_goto(jump.opcode) && static_cast<std::size_t>(jump.target) < index &&
               original_[jump.target].line == jump.line && arriving != jump.line;
    }

    // With the line and the handler of `model_`.
    void emit(Opcode opcode, std::uint32_t arg = 0) {
        Instruction& instruction = out_.emplace_back(model_);
        instruction.opcode = opcode;
        instruction.arg = arg;
        instruction.target = kNoInstruction;
    }

    // Returns the jump that is taken while the flag is false.
    std::size_t emit_flag_test(const Instruction& before, std::int32_t line) {
        model_ = before;
        model_.line = line;
        emit(LOAD_CONST, static_cast<std::uint32_t>(code_->constants.size()));
        if (code_->version >= 13) emit(TO_BOOL);
        const std::size_t jump = out_.size();
        emit(code_->version == 11 ? POP_JUMP_FORWARD_IF_FALSE : POP_JUMP_IF_FALSE);
        if (code_->version >= 14) emit(NOT_TAKEN);
        return jump;
    }

    // A method load never makes the bound method, so a plain attribute load stands in for it.
    void emit_method_copy(std::size_t index, std::uint32_t local) {
        const Instruction& load = original_[index];
        const std::size_t skip = emit_flag_test(load, load.line);
        emit(LOAD_ATTR, code_->version == 11 ? load.arg : load.arg & ~1U);
        emit(COPY, 1);
        emit(STORE_FAST, local);
        emit(PUSH_NULL);
        if (code_->version < 13) emit(SWAP, 2);
        emit(JUMP_FORWARD);
        out_.back().target = static_cast<std::int32_t>(index + 1);
        skips_.emplace_back(skip, out_.size());
    }

    void emit_imports(const Instruction& before) {
        const std::size_t skip = emit_flag_test(before, kNoLine);
        for (std::size_t index = 0; index < imports_.size(); ++index) {
            if (!imports_[index]) continue;
            const auto name = static_cast<std::uint32_t>(code_->names.size() + index);
            emit(LOAD_CONST, static_cast<std::uint32_t>(code_->constants.size() + 1));
            emit(LOAD_ATTR, python::load_attr_loads_methods(code_->version) ? name << 1U : name);
            emit(STORE_FAST, imports_[index].value_or(0));
        }
        skips_.emplace_back(skip, out_.size());
    }

    void emit_store(const Copy& copy) {
        constexpr std::uint32_t kSubscript = 26;  // as the argument of BINARY_OP
        if (copy.item >= 0) {
            emit(LOAD_CONST, static_cast<std::uint32_t>(code_->constants.size() + 2 + copy.item));
            code_->version >= 14 ? emit(BINARY_OP, kSubscript) : emit(BINARY_SUBSCR);
        }
        emit(STORE_FAST, copy.local);
    }

    void emit_copies(std::span<const Copy> copies, const Instruction& before, std::int32_t line) {
        const std::size_t skip = emit_flag_test(before, line);
        for (const Copy& copy : copies) {
            if (code_->version > 10) {
                emit(COPY, copy.depth);
                emit_store(copy);
                continue;
            }
            // 3.10 can only copy the top, so the slots turn full circle.
            for (std::uint32_t turn = 1; turn < copy.depth; ++turn) emit(ROT_N, copy.depth);
            emit(DUP_TOP);
            emit_store(copy);
            if (copy.depth > 1) emit(ROT_N, copy.depth);
        }
        skips_.emplace_back(skip, out_.size());
    }

    void emit_original(Instruction instruction) {
        const Operand operand = (*table_)[instruction.opcode].operand;
        if (result_.has_copies) {
            // A borrowed reference must not be stored: it could outlive the local that lends it.
            if (instruction.opcode == LOAD_FAST_BORROW) instruction.opcode = LOAD_FAST;
            if (instruction.opcode == LOAD_FAST_BORROW_LOAD_FAST_BORROW)
                instruction.opcode = LOAD_FAST_LOAD_FAST;
        }
        if (code_->version > 10 && (operand == Operand::Local || operand == Operand::Cell)) {
            instruction.arg = shifted(instruction.arg);
        } else if (operand == Operand::LocalPair) {
            const std::uint32_t first = shifted(instruction.arg >> 4);
            const std::uint32_t second = shifted(instruction.arg & 15);
            instruction.arg = (first << 4) | second;
            if (std::max(first, second) > 15) {
                out_.push_back(instruction);
                std::tie(out_.back().opcode, instruction.opcode) = halves(instruction.opcode);
                out_.back().arg = first;
                instruction.arg = second;
            }
        }
        out_.push_back(instruction);
    }

    // Cells and free variables follow the locals in the frame, so new locals move them.
    [[nodiscard]] std::uint32_t shifted(std::uint32_t slot) const {
        return slot < local_count_ ? slot : slot + static_cast<std::uint32_t>(result_.new_locals.size());
    }

    const Code* code_;
    const OpcodeTable* table_;
    std::uint32_t local_count_;
    ArenaVector<Instruction> original_;
    std::map<std::size_t, std::vector<Copy>> copies_;    // by the instruction that they precede
    std::map<std::size_t, std::uint32_t> methods_;       // the local for each method load
    std::vector<std::optional<std::uint32_t>> imports_;  // the local for each
    std::size_t prologue_ = 0;
    Instruction model_;
    std::vector<Instruction> out_;
    std::vector<std::pair<std::size_t, std::size_t>> skips_;  // our own jumps and their targets, in `out_`
    Remapped result_;
};

}  // namespace

Remapped remap(const Code& code, const Decompiled& source, std::int32_t first_line,
               std::span<const std::string> imports) {
    return Remapper(code, source, first_line, imports).run();
}

}  // namespace dynascope

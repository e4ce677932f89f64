#include "bytecode/builder.h"

#include <algorithm>
#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "bytecode/encoding.h"
#include "bytecode/listing.h"
#include "support/error.h"

namespace dynascope {
namespace {

// Sizes estimate the characters of the decompiled text, and with them the work of making it.
constexpr std::uint64_t kValueSize = 4;
constexpr std::uint64_t kCodeSize = 256;
constexpr std::uint64_t kAlwaysAllowed = 16 << 20;
constexpr std::uint64_t kAllowedPerByte = 200;
constexpr std::uint64_t kNeverAllowed = 1 << 30;

constexpr std::array kSingletons = {
    Constant{.kind = ConstantKind::None, .expanded_size = kValueSize},
    Constant{.kind = ConstantKind::True, .expanded_size = kValueSize},
    Constant{.kind = ConstantKind::False, .expanded_size = kValueSize},
    Constant{.kind = ConstantKind::Ellipsis, .expanded_size = kValueSize},
};

// Each instruction may print its operand again. Short ones cannot outgrow what is allowed for its own bytes.
std::uint64_t size_of_operands(const Code& code) {
    constexpr std::size_t kShort = 64;
    if (std::ranges::all_of(code.constants,
                            [](const Constant* each) { return each->expanded_size < kShort; }) &&
        std::ranges::all_of(code.names, [](std::string_view name) { return name.size() < kShort; }))
        return 0;
    std::uint64_t size = 0;
    for (InstructionReader reader(code); !reader.done();) {
        const RawInstruction raw = reader.next();
        if (raw.info.operand == Operand::Constant) {
            if (raw.arg < code.constants.size()) size += code.constants[raw.arg]->expanded_size;
        } else if (raw.info.operand == Operand::Name) {
            const std::uint32_t index = raw.arg >> raw.info.flag_bits;
            if (index < code.names.size()) size += code.names[index].size();
        }
    }
    return size;
}

}  // namespace

CodeBuilder::CodeBuilder(Arena& arena, std::size_t input_size)
    : arena_(&arena),
      largest_size_(std::min(kAlwaysAllowed + (kAllowedPerByte * input_size), kNeverAllowed)) {}

void CodeBuilder::refuse_depth() {
    throw FormatError("constants and code are nested past the limit of " + std::to_string(kDeepestNesting));
}

void CodeBuilder::refuse_size() const {
    throw FormatError("its shared values expand past the limit of " + std::to_string(largest_size_ >> 20) +
                      " MiB");
}

const Constant* CodeBuilder::singleton(ConstantKind kind) {
    return &kSingletons.at(static_cast<std::size_t>(kind));
}

const Constant* CodeBuilder::keep(const Constant& constant, std::uint64_t size, std::uint32_t depth) {
    check_depth(depth);
    check_size(size);
    Constant* kept = arena_->make(constant);
    kept->expanded_size = static_cast<std::uint32_t>(size);
    kept->depth = depth;
    return kept;
}

const Constant* CodeBuilder::add(const Constant& constant) {
    std::uint64_t size = kValueSize + constant.text.size() + (kValueSize * constant.digits.size());
    std::uint32_t depth = 0;
    for (const Constant* item : constant.items) {
        size += item->expanded_size;
        depth = std::max(depth, item->depth + 1);
    }
    return keep(constant, size, depth);
}

const Constant* CodeBuilder::add_integer(std::span<const std::uint16_t> digits, bool negative) {
    while (!digits.empty() && digits.back() == 0) digits = digits.first(digits.size() - 1);
    if (digits.size() > 5 || (digits.size() == 5 && digits.back() >= 8)) {  // from 2^63 on
        return add({.kind = ConstantKind::BigInt, .integer = negative ? -1 : 1, .digits = digits});
    }
    std::int64_t value = 0;
    for (std::size_t at = digits.size(); at-- > 0;) value = (value << 15) | digits[at];
    return add({.kind = ConstantKind::Int, .integer = negative ? -value : value});
}

const Constant* CodeBuilder::add_code(const Code& code) {
    if (code.positional_only_count > code.positional_count || code.argument_count() > code.variables.size()) {
        throw FormatError("code object '" + printable(code.name) + "' has more arguments than variables");
    }
    // Counted as it is read, since many small code objects can share one huge table.
    const std::uint64_t own_size = kCodeSize + code.name.size() + code.instructions.size() +
                                   code.line_table.size() + code.exception_table.size() +
                                   code.constants.size() +
                                   (sizeof(Variable) * (code.names.size() + code.variables.size()));
    check_size(spent_ += own_size);

    std::uint64_t longest_variable = 0;
    for (const Variable& variable : code.variables) {
        longest_variable = std::max<std::uint64_t>(longest_variable, variable.name.size());
    }
    std::uint64_t constants_size = 0;
    std::uint32_t depth = 0;
    for (const Constant* constant : code.constants) {
        constants_size += constant->expanded_size;
        depth = std::max(depth, constant->depth + 1);
    }
    const std::uint64_t size =
        own_size + std::max(constants_size, size_of_operands(code)) +
        (longest_variable / 64 * 64 * (code.instructions.size() + code.variables.size()));
    return keep({.kind = ConstantKind::Code, .code = arena_->make(code)}, size, depth);
}

void CodeBuilder::lay_out_variables(Code& code, std::span<const std::string_view> locals,
                                    std::span<const std::string_view> cells,
                                    std::span<const std::string_view> frees) {
    const std::span<Variable> variables =
        arena_->array<Variable>(locals.size() + cells.size() + frees.size());
    const std::span<std::uint32_t> slots = arena_->array<std::uint32_t>(cells.size() + frees.size());
    std::uint32_t count = 0;
    std::unordered_map<std::string_view, std::uint32_t> may_be_cell;
    for (const std::string_view name : locals) {
        // On 3.10 only an argument moves into the cell of its name.
        if (!cells.empty() && (code.version > 10 || count < code.argument_count()))
            may_be_cell.emplace(name, count);
        variables[count++] = {.name = name, .local = true};
    }
    auto slot = slots.begin();
    for (const std::string_view name : cells) {
        const auto local = may_be_cell.find(name);
        *slot = local == may_be_cell.end() ? count++ : local->second;
        variables[*slot].name = name;
        variables[*slot++].cell = true;
    }
    for (const std::string_view name : frees) {
        *slot++ = count;
        variables[count++] = {.name = name, .free = true};
    }
    code.variables = variables.first(count);
    if (code.version == 10) code.cell_slots = slots;
}

}  // namespace dynascope

#include "verify/paths.h"

#include <set>

#include "bytecode/constants.h"
#include "bytecode/listing.h"
#include "bytecode/opcode_table.h"
#include "bytecode/versions.h"
#include "support/error.h"
#include "syntax/printer.h"
#include "verify/steps.h"

namespace dynascope {
namespace {

// Copied tails pair a step with a few others; only contrived code pairs each with each.
constexpr std::size_t kMostPairsPerStep = 64;

constexpr std::uint32_t kKindFlags = code_flag::kOptimized | code_flag::kNewLocals | code_flag::kGenerator |
                                     code_flag::kCoroutine | code_flag::kIterableCoroutine |
                                     code_flag::kAsyncGenerator;
constexpr std::uint32_t kSignatureFlags = code_flag::kVarArgs | code_flag::kVarKeywords;

std::optional<std::string_view> docstring(const Code& code) {
    if (!is_unit(code) || !code.has(code_flag::kNewLocals) || code.constants.empty()) return std::nullopt;
    if (python::flags_docstrings(code.version) && !code.has(code_flag::kHasDocstring)) return std::nullopt;
    if (code.constants[0]->kind != ConstantKind::Str) return std::nullopt;
    return code.constants[0]->text;
}

std::vector<std::string_view> free_variables(const Code& code) {
    std::vector<std::string_view> names;
    for (const Variable& variable : code.variables) {
        if (variable.free) names.push_back(variable.name);
    }
    return names;
}

class Walk {
  public:
    Walk(const Code& original, const Code& rebuilt, Place place)
        : a_(&original),
          b_(&rebuilt),
          place_(place),
          slots_in_b_(original.variables.size(), kUnpaired),
          slots_in_a_(rebuilt.variables.size(), kUnpaired) {}

    PathComparison run() && {
        try {
            if (std::string text = header_difference(); !text.empty()) {
                result_.difference = {0, std::move(text)};
            } else {
                result_.difference = walk(build_steps(*a_, place_ != Place::InModule),
                                          build_steps(*b_, place_ != Place::InModule));
            }
        } catch (const BytecodeError& error) {
            result_.difference = {error.offset(), error.what()};
        }
        return std::move(result_);
    }

  private:
    static constexpr std::uint32_t kUnpaired = UINT32_MAX;

    std::string header_difference() {
        const bool renamed = place_ == Place::FragmentRoot && !is_identifier(a_->name);
        if (!renamed && a_->name != b_->name) return "the name became " + printable(b_->name);
        const std::uint32_t changed = a_->flags ^ b_->flags;
        if ((changed & kKindFlags) != 0)
            return "it became another kind of code (generator, coroutine or plain)";
        bool same = (changed & kSignatureFlags) == 0 && a_->positional_count == b_->positional_count &&
                    a_->positional_only_count == b_->positional_only_count &&
                    a_->keyword_only_count == b_->keyword_only_count;
        for (std::uint32_t slot = 0; same && slot < a_->argument_count(); ++slot)
            same = same_variable(slot, slot);
        if (!same) return "the parameters differ";
        if (free_variables(*a_) != free_variables(*b_)) return "the free variables differ";
        if (docstring(*a_) != docstring(*b_)) return "the docstring differs";
        return {};
    }

    // Slots must pair one to one, since hand-made code can give two of them one name.
    bool same_variable(std::uint32_t slot_a, std::uint32_t slot_b) {
        if (slots_in_b_[slot_a] != kUnpaired || slots_in_a_[slot_b] != kUnpaired)
            return slots_in_b_[slot_a] == slot_b;
        slots_in_b_[slot_a] = slot_b;
        slots_in_a_[slot_b] = slot_a;
        const Variable& a = a_->variables[slot_a];
        const Variable& b = b_->variables[slot_b];
        const bool renamed = place_ == Place::FragmentRoot && a.name == ".0";
        return (renamed || a.name == b.name) && a.cell == b.cell && a.free == b.free;
    }

    bool same_operation(const Step& a, const Step& b) {
        if (a.opcode != b.opcode || a.name != b.name) return false;
        if (a.constant != nullptr) {
            if (a.constant->kind == ConstantKind::Code && b.constant->kind == ConstantKind::Code) {
                if (a.constant->code->name != b.constant->code->name) return false;
                result_.nested.emplace_back(a.constant->code, b.constant->code);
                return true;
            }
            return same_constant(*a.constant, *b.constant,
                                 a.strictness == b.strictness ? a.strictness : Strictness::Whole);
        }
        const Operand operand = opcode_table(a_->version)[a.opcode].operand;
        return operand == Operand::Local || operand == Operand::Cell ? same_variable(a.arg, b.arg)
                                                                     : a.arg == b.arg;
    }

    static bool same_unwinding(const Step& a, const Step& b) {
        return (a.handler == kNoStep) == (b.handler == kNoStep) && a.handler_depth == b.handler_depth &&
               a.handler_lasti == b.handler_lasti;
    }

    std::optional<Difference> walk(const StepGraph& graph_a, const StepGraph& graph_b) {
        using Pair = std::pair<std::int32_t, std::int32_t>;
        std::vector<std::int32_t> first_partners(graph_a.steps.size(), kNoStep);
        std::set<Pair> other_partners;
        std::vector<Pair> pending = {{graph_a.entry, graph_b.entry}};
        while (!pending.empty()) {
            const auto [index_a, index_b] = pending.back();
            pending.pop_back();
            if (index_a == kNoStep || first_partners[index_a] == index_b) continue;
            if (first_partners[index_a] == kNoStep) {
                first_partners[index_a] = index_b;
            } else if (!other_partners.emplace(index_a, index_b).second) {
                continue;
            }
            const Step& a = graph_a.steps[index_a];
            const Step& b = graph_b.steps[index_b];
            if (other_partners.size() > kMostPairsPerStep * (graph_a.steps.size() + graph_b.steps.size())) {
                return Difference{a.offset, "there are too many paths to compare"};
            }
            if (!same_operation(a, b))
                return Difference{a.offset, describe(*a_, a) + " became " + describe(*b_, b)};
            if (a.opcode == Opcode::NOP) continue;
            if (!same_unwinding(a, b))
                return Difference{a.offset, describe(*a_, a) + " has another exception handler"};
            // Equal opcodes have the same edges.
            pending.insert(pending.end(), {{a.handler, b.handler}, {a.jump, b.jump}, {a.next, b.next}});
        }
        return std::nullopt;
    }

    const Code* a_;
    const Code* b_;
    Place place_;
    std::vector<std::uint32_t> slots_in_b_;
    std::vector<std::uint32_t> slots_in_a_;
    PathComparison result_;
};

}  // namespace

bool is_unit(const Code& code) {
    return code.name == "<module>" || !(code.name.starts_with('<') || code.name == "__annotate__");
}

PathComparison compare_paths(const Code& original, const Code& rebuilt, Place place) {
    return Walk(original, rebuilt, place).run();
}

}  // namespace dynascope

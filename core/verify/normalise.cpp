#include "verify/normalise.h"

#include <algorithm>
#include <utility>

#include "bytecode/versions.h"

namespace dynascope {
namespace {

using enum Opcode;

constexpr std::uint32_t kWidestSwap = 32;
constexpr int kLongestThread = 200;

// A step may have many predecessors, so a rule rewrites only the step that it starts at, and copies the rest.
class Normaliser {
  public:
    Normaliser(StepGraph& graph, const Code& code) : graph_(&graph), code_(&code) {}

    void skip_idle_steps() {
        std::vector<std::int32_t> landings(graph_->steps.size(), kNoStep);
        std::vector<std::int32_t> path;
        const auto land = [&](std::int32_t& edge) {
            if (edge == kNoStep) return;
            path.clear();
            std::int32_t index = edge;
            for (; at(index).opcode == NOP && landings[index] == kNoStep; index = at(index).next) {
                landings[index] = index;  // It stays so if the path comes round to it.
                path.push_back(index);
            }
            edge = at(index).opcode == NOP ? landings[index] : index;
            for (const std::int32_t passed : path) landings[passed] = edge;
        };
        land(graph_->entry);
        for (Step& step : graph_->steps) {
            land(step.next);
            land(step.jump);
            land(step.handler);
        }
    }

    // From the last step to the first, so that each rule sees what follows it in its final form.
    void apply(void (Normaliser::*rule)(std::int32_t)) {
        for (auto index = static_cast<std::int32_t>(graph_->steps.size()); index-- > 0;) {
            if (at(index).next != kNoStep) (this->*rule)(index);
        }
    }

    // `if a is not b` is `if a is b` with the arms exchanged.
    void drop_negation(std::int32_t index) {
        const Step step = at(index);
        if ((step.opcode != IS_OP && step.opcode != CONTAINS_OP) || step.arg != 1) return;
        Step branch = at(step.next);
        if (branch.opcode != POP_JUMP_IF_FALSE) return;
        std::swap(branch.next, branch.jump);
        const std::int32_t copy = add(branch);
        at(index).arg = 0;
        at(index).next = copy;
    }

    // Up to 3.11, a value that short-circuits into another test skips that test if both are on one line.
    void thread_short_circuit(std::int32_t index) {
        Step& step = at(index);
        if (step.opcode != JUMP_IF_FALSE_OR_POP && step.opcode != JUMP_IF_TRUE_OR_POP) return;
        const bool truth = step.opcode == JUMP_IF_TRUE_OR_POP;
        for (int hops = 0; hops < kLongestThread && at(step.jump).opcode == step.opcode; ++hops) {
            step.jump = at(step.jump).jump;
        }
        const Step test = at(step.jump);
        if (test.opcode == (truth ? JUMP_IF_FALSE_OR_POP : JUMP_IF_TRUE_OR_POP)) {
            step.jump = test.next;
        } else if (test.opcode == POP_JUMP_IF_FALSE) {
            step.jump = truth ? test.next : test.jump;
        } else {
            return;
        }
        step.opcode = POP_JUMP_IF_FALSE;
        if (truth) std::swap(step.next, step.jump);
    }

    // From 3.13, a store that the next one on its line overwrites becomes a pop.
    void drop_overwritten_stores() {
        for (Step& step : graph_->steps) {
            if (step.opcode != STORE_FAST || at(step.next).opcode != STORE_FAST ||
                at(step.next).arg != step.arg)
                continue;
            step.opcode = POP_TOP;
            step.arg = 0;
        }
    }

    // Such a pop then cancels the push before it.
    void drop_unused_push(std::int32_t index) {
        const Step step = at(index);
        const bool only_pushes = step.opcode == LOAD_CONST || (step.opcode == COPY && step.arg == 1);
        if (only_pushes && at(step.next).opcode == POP_TOP) at(index) = at(at(step.next).next);
    }

    // From 3.11, a swap before stores on one line becomes those stores in another order.
    void absorb_swap(std::int32_t index) {
        const Step swap = at(index);
        if (swap.opcode != SWAP || swap.arg < 2 || swap.arg > kWidestSwap) return;
        std::vector<Step> run;
        for (std::int32_t next = swap.next; run.size() < swap.arg; next = run.back().next) {
            if (at(next).opcode != STORE_FAST && at(next).opcode != POP_TOP) return;
            run.push_back(at(next));
        }
        const auto stored_twice = [&](const Step& end) {
            return end.opcode == STORE_FAST && std::ranges::count_if(run, [&](const Step& step) {
                                                   return step.opcode == STORE_FAST && step.arg == end.arg;
                                               }) > 1;
        };
        if (stored_twice(run.front()) || stored_twice(run.back())) return;
        std::int32_t next = run.back().next;
        std::swap(run.front(), run.back());
        for (std::size_t position = run.size(); position-- > 1;) {
            run[position].next = next;
            next = add(run[position]);
        }
        run.front().next = next;
        at(index) = run.front();
    }

    // `name.method()` compiles to a plain attribute load where the module imports `name`.
    void spell_out_method_load(std::int32_t index) {
        const Step step = at(index);
        if (python::pushes_null_after_callee(code_->version)) {
            if (!loads_method(step)) return;
            const std::int32_t null = add({.opcode = PUSH_NULL, .offset = step.offset, .next = step.next});
            at(index).arg = 0;
            at(index).next = null;
            return;
        }
        const bool loads_name =
            step.opcode == LOAD_NAME || step.opcode == LOAD_FAST || step.opcode == LOAD_DEREF;
        const bool loads_global = step.opcode == LOAD_GLOBAL && step.arg == 0;
        if ((!loads_name && !loads_global) || !loads_method(at(step.next))) return;
        Step attribute = at(step.next);
        attribute.opcode = LOAD_ATTR;
        attribute.arg = 0;
        Step owner = step;
        owner.next = add(attribute);
        if (loads_global) {
            owner.arg = 1;
            at(index) = owner;
        } else {
            const std::int32_t copy = add(owner);
            at(index) = {.opcode = PUSH_NULL, .offset = step.offset, .next = copy};
        }
    }

    void relax_class_details(std::int32_t index) {
        if (stores_constant(index, "__firstlineno__", ConstantKind::Int)) {
            at(index).strictness = Strictness::AnyValue;
        } else if (stores_constant(index, "__static_attributes__", ConstantKind::Tuple)) {
            at(index).strictness = Strictness::AnyOrder;
        }
    }

    void relax_qualified_name(std::int32_t index) {
        const bool names_function = python::pushes_qualified_names(code_->version) &&
                                    at(at(index).next).opcode == MAKE_FUNCTION &&
                                    loads(at(index), ConstantKind::Str);
        if (names_function || stores_constant(index, "__qualname__", ConstantKind::Str)) {
            at(index).strictness = Strictness::LastName;
        }
    }

  private:
    Step& at(std::int32_t index) { return graph_->steps[index]; }

    std::int32_t add(const Step& step) {
        graph_->steps.push_back(step);
        return static_cast<std::int32_t>(graph_->steps.size() - 1);
    }

    static bool loads(const Step& step, ConstantKind kind) {
        return step.opcode == LOAD_CONST && step.constant->kind == kind;
    }

    static bool loads_method(const Step& step) {
        return step.opcode == LOAD_METHOD || (step.opcode == LOAD_ATTR && step.arg == 1);
    }

    // Of a line number or a qualified name, only the first store in a class is the compiler's own.
    bool stores_constant(std::int32_t index, std::string_view name, ConstantKind kind) {
        const auto stores = [&](const Step& step) { return step.opcode == STORE_NAME && step.name == name; };
        if (code_->name == "<module>" || !loads(at(index), kind) || !stores(at(at(index).next))) return false;
        if (kind != ConstantKind::Str && !python::records_class_details(code_->version)) return false;
        return kind == ConstantKind::Tuple ||
               std::ranges::find_if(graph_->steps, stores) - graph_->steps.begin() == at(index).next;
    }

    StepGraph* graph_;
    const Code* code_;
};

}  // namespace

void normalise(StepGraph& graph, const Code& code, bool fragment) {
    Normaliser normaliser(graph, code);
    normaliser.skip_idle_steps();
    if (python::has_jump_or_pop(code.version)) normaliser.apply(&Normaliser::thread_short_circuit);
    normaliser.apply(&Normaliser::drop_negation);
    if (python::pops_overwritten_stores(code.version)) normaliser.drop_overwritten_stores();
    if (python::absorbs_swaps_into_stores(code.version)) normaliser.apply(&Normaliser::absorb_swap);
    if (python::pops_overwritten_stores(code.version)) normaliser.apply(&Normaliser::drop_unused_push);
    normaliser.apply(&Normaliser::relax_class_details);
    if (!fragment) return;
    normaliser.apply(&Normaliser::relax_qualified_name);
    if (python::imported_names_have_no_methods(code.version))
        normaliser.apply(&Normaliser::spell_out_method_load);
}

}  // namespace dynascope

#include "prove/prove.h"

#include <algorithm>

#include "prove/joins.h"
#include "prove/machine.h"
#include "support/error.h"

namespace dynascope {
namespace {

using namespace proving;

constexpr Version kNewestProven = 14;

bool is_word(std::string_view name) {
    return !name.empty() && name.find_first_of(".<>- ") == std::string_view::npos;
}

void compare_signatures(const Code& a, const Code& b) {
    using namespace code_flag;
    if (a.version != b.version) throw Unproven("the text was compiled by another version of Python");
    if (a.version > kNewestProven) throw Unproven("the checker does not know this version of Python");
    if (((a.flags | b.flags) & (kGenerator | kCoroutine | kAsyncGenerator)) != 0 || !a.has(kOptimized))
        throw Unproven("the checker knows only plain functions");
    bool same = a.positional_count == b.positional_count &&
                a.positional_only_count == b.positional_only_count &&
                a.keyword_only_count == b.keyword_only_count &&
                ((a.flags ^ b.flags) & (kVarArgs | kVarKeywords)) == 0;
    for (std::size_t index = 0; same && index < a.argument_count(); ++index)
        same = a.variables[index].name == b.variables[index].name || !is_word(a.variables[index].name);
    if (!same) throw Unproven("the parameters differ");
}

class Prover {
  public:
    Prover(const Code& original, const Code& text, const Facts& facts, std::uint32_t& offset)
        : original_(original, true),
          text_(text, false),
          assumed_(terms_, facts, original_),
          matcher_(terms_),
          joins_(terms_, matcher_, original_, text_),
          offset_(offset) {}

    void learn(const CompiledSpellings& spellings) {
        for (const auto& [source, code] : spellings) {
            const Program program(*code, false);
            State state{.memory = Memory(Terms::kNull)};
            state.text = first_frame(program, {}, terms_, state.heap, assumed_);
            assumed_.define(source,
                            Machine(program, state.text, state, terms_, assumed_).evaluate_spelling());
        }
    }

    void run() {
        waiting_.push_back(first_state());
        while (!waiting_.empty()) {
            State state = std::move(waiting_.back());
            waiting_.pop_back();
            while (advance(state)) {
            }
        }
    }

  private:
    State first_state() {
        const Code& code = original_.code;
        std::vector<Term> arguments;
        for (const Variable& variable : code.variables.first(code.argument_count())) {
            arguments.push_back(terms_.fresh(variable.name));
            assumed_.name_variable(arguments.back(), variable.name);
        }
        if (code.has(code_flag::kVarArgs))
            assumed_.note_arguments(arguments[code.positional_count + code.keyword_only_count]);
        State state{.memory = Memory(terms_.fresh("the start"))};
        state.original = first_frame(original_, arguments, terms_, state.heap, assumed_);
        state.text = first_frame(text_, arguments, terms_, state.heap, assumed_);
        state.original.handling = state.text.handling = terms_.fresh("<the caller's exception>");
        return state;
    }

    Step step(const Program& program, Frame& frame, State& state, Outcomes outcomes) {
        Machine machine(program, frame, state, terms_, assumed_);
        const auto note_offset = [&](const Instruction* instruction) {
            if (program.is_original && instruction != nullptr) offset_ = instruction->offset;
        };
        try {
            Step step = machine.run(outcomes);
            note_offset(step.instruction);
            return step;
        } catch (const Unproven& error) {
            note_offset(machine.instruction());
            if (program.is_original) throw;
            throw Unproven(std::string("in the text, ") + error.what());
        }
    }

    void compare(const Step& a, const Step& b, State& state) {
        if (matcher_.match(state.heap, a.effect, b.effect)) {
            if (a.may_raise && state.original.handling != state.text.handling)
                throw Unproven("the two are handling different exceptions");
            return;
        }
        const std::string ours = terms_.describe(a.effect);
        const std::string theirs = terms_.describe(b.effect);
        const std::string where = b.instruction == nullptr
                                      ? "the text"
                                      : "line " + std::to_string(b.instruction->line) + " of the text";
        throw Unproven("the bytecode " + ours + ", but " + where +
                       (ours == theirs ? " does so with other values" : " " + theirs));
    }

    // Takes both programs through their next effect. False once this path needs no more work.
    bool advance(State& state) {
        const Outcomes outcomes{terms_.fresh("<a result>"), terms_.fresh("<an exception>")};
        Step a = step(original_, state.original, state, outcomes);
        Step b = step(text_, state.text, state, outcomes);
        compare(a, b, state);
        assumed_.apply(a.change, state.memory);
        if (a.change.extent == Change::Nothing) remember_cells(state);

        if (a.may_raise && (a.caught || b.caught)) {
            fork(state, std::move(a.caught).value_or(leaving_with(outcomes.exception)),
                 std::move(b.caught).value_or(leaving_with(outcomes.exception)));
        }
        if (a.otherwise && b.otherwise) fork(state, std::move(*a.otherwise), std::move(*b.otherwise));
        return a.continues && (!a.passed_join || joins_.admit(state));
    }

    // An effect that changes nothing leaves a cell that it was given as it was.
    void remember_cells(State& state) {
        for (const std::size_t place : matcher_.escaped()) {
            const Object& object = state.heap.objects[place];
            if (object.shape != Shape::Cell || object.items[0] == Terms::kNull) continue;
            const Term contents = state.heap.current(terms_, object.items[0]);
            if (!terms_.is(contents, Kind::MaybeNull))
                assumed_.remember(object.escaped, contents, state.memory);
        }
    }

    void fork(const State& from, Frame original, Frame text) {
        terms_.spend(from.size());
        State state{std::move(original), std::move(text), from.heap, from.memory};
        if (joins_.admit(state)) waiting_.push_back(std::move(state));
    }

    Terms terms_;
    const Program original_;
    const Program text_;
    Assumptions assumed_;
    Matcher matcher_;
    Joins joins_;
    std::vector<State> waiting_;
    std::uint32_t& offset_;
};

}  // namespace

std::optional<Difference> prove(const Code& original, const Code& text, const Facts& facts,
                                const CompiledSpellings& spellings) {
    std::uint32_t offset = 0;
    try {
        compare_signatures(original, text);
        Prover prover(original, text, facts, offset);
        prover.learn(spellings);
        prover.run();
    } catch (const Unproven& error) {
        return Difference{offset, error.what()};
    } catch (const BytecodeError& error) {
        return Difference{error.offset(), error.what()};
    }
    return std::nullopt;
}

}  // namespace dynascope
